"""Makes log text safe to keep and to show: secrets are masked, and control characters removed.

Regular expressions find a secret by its name or its place, as in `password=…`, a URL or a command line. Long random
tokens and card numbers are found by what they look like.

A token is told from words and identifiers by a log-likelihood ratio. Random text uses all letters equally often, and
changes between small letters, capitals and digits at nearly every other character. Words do neither. Hexadecimal
passes as a hash or an id, and so does whatever is labelled as an id. A card number has an issuer's prefix and length,
and passes the Luhn check.
"""

import functools
import math
import re
from collections.abc import Sequence

import polars as pl

from monitor.core.errors import Misuse

MASK = "***"

# Loggers colour a name apart from its value. JSON and syslog each spell the escape in their own way.
_COLOUR = r"(?:\x1b|\\u001b|#033)\[[0-9;]*m"
# A quote is escaped once for each JSON wrapper around it, and nginx writes it as \x22.
_QUOTE = r"""(?:\\*["']|\\x22)"""
_IS = rf"(?:{_COLOUR}|{_QUOTE}|[\] \t])*(?:=>|:=|[:=>]|%3d)(?:{_COLOUR}|[\[ \t])*"
_KEYS = (
    "api|access|private|license|master|account|secret|signing|encryption|auth|app|application|client|shared"
    "|session|subscription|admin|service|integration|webhook"
)
_PASSWORDS = "password|passwd|passphrase|passcode|(?:db|sql|smtp|admin|root)pass|pwd"
_WORDS = rf"{_PASSWORDS}|secret|token|credential|signature|(?:{_KEYS})[ _-]?key"
_SHORT = r"(?:(?-u:\b)|_)(?:pass|pw|psk|auth|jwt|otp|pin|salt|cvv|cvc)|sess(?:ion)?[_-]?id|(?-i:[A-Z0-9]_KEY)"
_ENDINGS = r"[_-][a-z0-9_-]*|s|key|hash|confirm|confirmation|repeat|again|value|string|data| provided|[0-9]*"
_NAME = rf"(?:(?:{_WORDS})(?:{_ENDINGS})|{_SHORT})"
_HEADER = "authorization|cookie"
_BEFORE_HEX = "key|token|secret|reset|verify|confirm|invite|hooks?"
_NEXT = rf"(?:{_QUOTE}?, *|{_QUOTE}? +)"  # between two arguments, in a shell or in a list
_FLAGS = {
    "curl": "-u|--user",
    "redis-cli": "-a",
    "mongo(?:sh|dump|restore)?|(?-i:login)": "-p",
    "ldap[a-z]+": "-w",
    "sqlcmd|(?-i:zip)": "-P",
}
_OPTIONS = "|".join(
    (
        *(rf"""(?:{program})[ "'\\](?:.*?[ "'])?(?-i:{flag}){_NEXT}""" for program, flag in _FLAGS.items()),
        rf"sshpass{_NEXT}{_QUOTE}?-p{_NEXT}?",
        r"""(?:mysql|mariadb)(?:-?dump|-?admin)?[ "'\\](?:.*?[ "'])?(?-i:-p)""",
        rf"(?:--[a-z-]*| -){_NAME}{_NEXT}",
        "requirepass +",
    )
)
# A name and its value side by side, as in ('Authorization', 'Basic X') or {"name": "PASSWORD", "value": "X"}.
_PAIR = rf"[(\[,] ?b?{_QUOTE}[a-z0-9_.-]*(?:{_NAME}|{_HEADER}){_QUOTE}, *b?"
_NAMED_VALUE = rf"(?:{_NAME}|{_HEADER}){_QUOTE}?[, ]+{_QUOTE}?value"
# Each group is an opening quote. The closing one is left in place, and a cut line need not have one.
_QUOTED = "|".join(
    (
        r'(")(?:[^"\\\n]|\\.)*\\?',
        r"(')(?:[^'\\\n]|\\.|'')*\\?",
        r'(\\")(?:\\\\\\.|\\[^"\n]|[^\\\n])*',  # inside one JSON wrapper
        r'(\\+")[^\n]*',  # inside several
        r"(\\x22)(?:\\x5c\\x..|\\x[^2]|\\x2[^2]|[^\\\n])*",
    )
)
_WORD = r"""(?:[^\s"\\]|"[a-z0-9]|\\+[^\s"\\])+"""
_PREFIXES = r"(?-u:\b)(?:gh[opsur]_|github_pat_|glpat-|xox[abeprs]-|hvs\.|npm_|sk-|[sr]k_live_)"
_TOKENS = (
    r"eyJ[\w-]{8,}\.[\w-]+\.[\w-]*",  # JSON Web Tokens
    r"A[KS]IA[0-9A-Z]{16}",
    r"AIza[\w-]{35}",
    rf"{_PREFIXES}[\w-]{{20,}}",
)

# Whatever a rule's groups match stays, and the rest of its match is masked.
_RULES = (
    r"(-----BEGIN [A-Z ]*PRIVATE KEY-----)(?s:.*)",
    rf"(?i)((?:{_HEADER}){_IS})(?:{_QUOTED}|[^\n]+)",
    rf"(?i)((?:{_NAME}|{_NAMED_VALUE}){_IS}|{_OPTIONS})(?:{_QUOTED}|{_WORD})",
    rf"(?i)((?:password|identified(?: with [a-z0-9_]+)? by) +|{_PAIR})(?:{_QUOTED})",
    # With only a space after its name, a secret is told from the next word by its digits, or by its quotes and length.
    rf"""(?i)((?:{_WORDS}) +(?:is +)?)[a-z]+[0-9!@#$%^&][^\s"\\]*""",
    rf"""(?i)((?:{_WORDS}) +{_QUOTE})[^\s"'\\]{{8,}}""",
    # Hexadecimal passes for a hash, except after these words.
    rf"(?i)((?:{_BEFORE_HEX})(?:{_IS}{_QUOTE}?|[ /]))[0-9a-f]{{24,}}",
    r"((?-u:\b)Basic +)[A-Za-z0-9+/]{6,}=+",
    r"(?i)((?-u:\b)bearer +)[a-z0-9._~+/=-]{8,}",
    rf"(?-u:\b(?:{'|'.join(_TOKENS)}))",
    r'("[A-Z_]+" ?: ?\[ ?)(?:[0-9]+, ?){7,}[0-9]*',  # journalctl spells a text with escapes as its bytes
    r'([?&][^\s"=&?]*=)(?:[^\s"&\\]|\\+[^\s"\\])+',
)
_KEEP_GROUPS = "${1}${2}${3}${4}${5}${6}" + MASK
# A password may hold a slash, but digits before one are a port.
_URL_PASSWORD = r"""(://[^\s/:\[]*:)(?:(?:[0-9]*[^\s"/0-9]|[0-9]{6}|/)[^\s"]*|[^\s/]+)(@)"""
# Here the second group follows the secret.
_BETWEEN_GROUPS = (
    _URL_PASSWORD,
    r"(://)[A-Za-z0-9_-]{16,}(@|:\*\*\*@)",  # a token in place of a user
    r"""((?:^|[\s"'=(])[A-Za-z0-9_.-]+:)[^\s"]+(@(?:tcp|unix)\()""",  # Go's address of a database
    r"""((?:^|[\s"'=(])[A-Za-z0-9_.-]+:)[^\s"/@]+(@[A-Za-z0-9.-]+(?::[0-9]{2,5}(?-u:\b)|/))""",  # a URL with no scheme
    r'(https?://)[^\s"/:@]+(@[^\s"/:@]*[/\s"])',
    rf'(?i)("value": ?")(?:[^"\\]|\\.)*(", ?"(?:name|key)": ?"[a-z0-9_.-]*{_NAME}")',
    r"((?:thin:|sqlplus )[A-Za-z0-9_]+/)[^\s@]+(@)",  # Oracle's
    r'(/[^\s"?]*\?)[^\s"=&]+([\s"&]|$)',  # a query that is one bare value
)
# No rule matches a text that has none of these. One pattern of all the rules would overflow the regex engine's cache.
_CLUES = "|".join(
    (
        rf"(?i-u:{_BEFORE_HEX})(?:{_IS}{_QUOTE}?|[ /])[0-9a-fA-F]{{4}}",
        rf"(?i-u:{_WORDS}|{_SHORT}|{_HEADER}|identified |requirepass|bearer |sshpass|mysql|mariadb)",
        rf"""(?i-u:{"|".join(_FLAGS)})[ "'\\]""",
        r"(?-u:PRIVATE KEY|Basic |eyJ|A[KS]IA|AIza|\[ ?[0-9]+, ?[0-9]+,)",
        r'[:/]\S*@|\?[^\s"]|&[^\s"=&?]*=',
        _PREFIXES,
    )
)

_TOKEN = "[A-Za-z0-9+/_-]"
_SHORTEST = 20
_CARD = r"[2-6][0-9]{3}(?:[ -]?[0-9]{4}){3}(?:[ -]?[0-9]{3})?|3[0-9]{3}[ -]?[0-9]{6}[ -]?[0-9]{4,5}"
# These two are for Polars. Hardly any random token lacks a long run that is not hexadecimal, or a jumble.
_SUSPECT = r"[g-zG-Z][A-Za-z0-9]{15}|[A-Za-z0-9]{15}[g-zG-Z]|[a-z0-9][A-Z]{2}[a-z0-9]|[A-Z][a-z][A-Z0-9]"
_CANDIDATE = rf"{_TOKEN}{{{_SHORTEST}}}"

_CARDS = re.compile(rf"(?<![\w.-])(?:{_CARD})(?![\w-]|\.[0-9])")
_ISSUERS = re.compile(r"2[2-7]|3[04-8]|4|5[0-8]|6")
# An escape such as \n or %20 before a token is no part of it.
_RUNS = re.compile(rf"\\[nrt]|%[0-9A-F]{{2}}|{_TOKEN}{{{_SHORTEST},}}=*")
_PIECES = re.compile(r"[A-Za-z0-9]+=*")
_ID_LABEL = re.compile(r"(?:(?i:\b|_|request|trace)(?i:id)|I[dD]|(?i:\b(?:req|request|trace|etag)))[\\\"' =:\[]+$")
_HARMLESS = re.compile(r"[0-9a-f]+|[0-9A-F]+|0x[0-9a-fA-F]+|0[0-9A-HJKMNP-TV-Z]{25}")  # the last is a ULID
_CHANGES = re.compile(r"(?=[a-z][A-Z]|[A-Za-z][0-9]|[0-9][A-Za-z]|[A-Z]{2}[a-z])")
_CONSONANTS = re.compile(r"(?=[b-df-hj-np-tv-xz]{4}|[B-DF-HJ-NP-TV-XZ]{4})")  # each such run adds 1 to the log odds
_DOMAIN_OR_SUFFIX = re.compile(r"\.[a-z]")

# How often English uses each letter, in percent and rounded, but at least what identifiers need.
_FREQUENCIES = (8, 1.5, 3, 4, 12, 2, 2, 5, 7, 0.3, 0.8, 4, 2.5, 7, 7.5, 2, 0.2, 6, 6.5, 9, 3, 1, 2, 0.4, 2, 0.2)
_LETTER_ODDS = {chr(ord("a") + place): math.log(100 / 26 / share) for place, share in enumerate(_FREQUENCIES)}
# How often the kind of character changes: in identifiers, and in random text with both cases or with one.
_WORD_CHANGES, _MIXED_CHANGES, _ONE_CASE_CHANGES = 0.15, 0.5, 0.33
_SURE = 1.0  # the log odds from which text is taken to be random

_STYLING = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_BREAKS = re.compile(r"[\t\n\r\u2028\u2029]+")
# Beside the controls: marks that reorder text, and the surrogates that stand for a file name's bad bytes.
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class Redactor:
    """Masks the usual secrets, and all that the user's own patterns match. Masked text can be masked again."""

    def __init__(self, patterns: Sequence[str] = ()) -> None:
        for pattern in patterns:
            check_pattern("redact", pattern)
            if pl.Series([""]).str.contains(pattern).item():
                raise Misuse(f"redact has {pattern!r}, which matches empty text. Give one that needs a character.")
        text = pl.first()
        for pattern in patterns:
            text = text.str.replace_all(pattern, MASK)
        for rule in _BETWEEN_GROUPS:
            text = text.str.replace_all(rule, "${1}" + MASK + "${2}")
        for rule in _RULES:
            text = text.str.replace_all(rule, _KEEP_GROUPS)
        self._masked = text
        self._has_secret = pl.any_horizontal(pl.first().str.contains(pattern) for pattern in (_CLUES, *patterns))

    def masking(self, text: pl.Expr) -> pl.Expr:
        """Masks each text of an expression."""
        return text.map_batches(self.column, pl.String, is_elementwise=True)

    def column(self, text: pl.Series) -> pl.Series:
        """Masks each text of a column."""
        return _masked_by_shape(rewritten(text.cast(pl.String), self._has_secret, self._masked))

    def text(self, text: str) -> str:
        """Masks one text."""
        return str(self.column(pl.Series([text.encode(errors="replace").decode()])).item())


def rewritten(texts: pl.Series, test: pl.Expr, rules: pl.Expr) -> pl.Series:
    """Applies the rules to the texts that pass the test, which costs a fraction of applying them to all."""
    rows = texts.to_frame().select(test).to_series()
    if not rows.any():
        return texts
    return texts.clone().scatter(rows.arg_true(), texts.filter(rows).to_frame().select(rules).to_series())


def check_pattern(setting: str, pattern: str) -> None:
    """Refuses a setting's regular expression if Polars cannot compile it."""
    try:
        pl.Series([""]).str.contains(pattern)
    except pl.exceptions.PolarsError as error:
        cause = re.search(r"(?m)^error: (.*)", str(error))
        raise Misuse(
            f"{setting} has {pattern!r}: {cause[1] if cause else 'it cannot be compiled'}. "
            "Give a regular expression without look-around or back-references."
        ) from error


def printable(text: str) -> str:
    """Returns the text as one line, with no control characters or escape sequences."""
    if text.isprintable():
        return text
    return _CONTROLS.sub("\ufffd", _BREAKS.sub(" ", _STYLING.sub("", text)))


def _masked_by_shape(texts: pl.Series) -> pl.Series:
    """Replaces each random token and each card number. Polars first finds the few texts that may have one."""
    if not len(rows := texts.str.contains(rf"{_CANDIDATE}|(?-u:\b)(?:{_CARD})(?-u:\b)").arg_true()):
        return texts
    some = texts[rows]
    suspects = some.str.contains(rf"{_SUSPECT}|(?-u:\b)(?:{_CARD})(?-u:\b)")
    if not suspects.any():
        return texts
    found = [_RUNS.sub(_masked_token, _CARDS.sub(_masked_card, text)) for text in some.filter(suspects)]
    return texts.clone().scatter(rows.filter(suspects), found)


def _masked_card(found: re.Match[str]) -> str:
    digits = [int(digit) for digit in reversed(found[0]) if digit.isdigit()]
    luhn = sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])
    return MASK if luhn % 10 == 0 and _ISSUERS.match(found[0]) else found[0]


def _masked_token(found: re.Match[str]) -> str:
    token, text = found[0], found.string
    if (without := _without_random(token)) == token:
        return token
    is_id = token.startswith(("req_", "req-")) or _ID_LABEL.search(text[max(0, found.start() - 20) : found.start()])
    is_host_or_file = token.islower() and _DOMAIN_OR_SUFFIX.match(text, found.end())
    return token if is_id or is_host_or_file else without


@functools.lru_cache(4096)
def _without_random(token: str) -> str:
    """Masks the random stretches of a token, which may be a path with words around them."""
    pieces = list(_PIECES.finditer(token))
    odds = [_odds(piece[0]) for piece in pieces]
    parts, kept_from, start = [], 0, 0
    while start < len(pieces):
        # The best stretch from here, by Kadane's algorithm.
        total, best, end = 0.0, 0.0, start
        for place in range(start, len(pieces)):
            if (total := total + odds[place]) <= 0 or total < best - 8:
                break
            if total > best:
                best, end = total, place
        stretch = token[pieces[start].start() : pieces[end].end()]
        texts = [piece[0] for piece in pieces[start : end + 1]]
        # Base64 has both cases. Names such as those of pods have one, and short pieces.
        is_base64 = len(stretch) >= _SHORTEST and sum(len(text) for text in texts if _is_mixed(text)) > len(stretch) / 2
        if best >= _SURE and (is_base64 or max(map(len, texts)) >= _SHORTEST):
            parts += [token[kept_from : pieces[start].start()], MASK]
            kept_from = pieces[end].end()
        start = end + 1
    return "".join(parts) + token[kept_from:]


def _odds(piece: str) -> float:
    """Returns the log odds that letters and digits are random, and no words."""
    if _HARMLESS.fullmatch(piece):
        return -len(piece) / 2
    letters = sum(_LETTER_ODDS.get(character, 0.0) for character in piece.lower())
    changes = len(_CHANGES.findall(piece))
    rate = _MIXED_CHANGES if _is_mixed(piece) else _ONE_CASE_CHANGES
    changing = changes * math.log(rate / _WORD_CHANGES)
    staying = (len(piece) - 1 - changes) * math.log((1 - rate) / (1 - _WORD_CHANGES))
    return letters + changing + staying + len(_CONSONANTS.findall(piece))


def _is_mixed(piece: str) -> bool:
    return not (piece.islower() or piece.isupper() or piece.isdigit() or piece[1:].islower())
