"""Makes log text safe to keep and to show: secrets are masked, and control characters removed."""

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
_WORDS = r"password|passwd|passphrase|pwd|secret|token|credential|signature|(?:api|access|private|license)[_-]?key"
_SHORT = r"(?:(?-u:\b)|_)(?:pass|pw|auth|jwt|otp)|sess(?:ion)?[_-]?id"
_NAME = rf"(?:(?:{_WORDS})(?:[_-][a-z0-9_-]*|s|key|hash|[0-9]*)|{_SHORT})"
_OPTIONS = r"curl .*?(?:-u|--user) +|sshpass +-p *|mysql(?:dump|admin)? (?:.*? )?(?-i:-p)"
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
_TOKENS = (
    r"eyJ[\w-]{8,}\.[\w-]+\.[\w-]*",  # JSON Web Tokens
    r"A[KS]IA[0-9A-Z]{16}",
    r"AIza[\w-]{35}",
    r"(?:gh[opsur]_|github_pat_|glpat-|xox[abeprs]-|hvs\.|npm_|sk-|[sr]k_live_)[\w-]{20,}",
)

# Whatever a rule's groups match stays, and the rest of its match is masked.
_RULES = (
    r"(-----BEGIN [A-Z ]*PRIVATE KEY-----)(?s:.*)",
    rf"(?i)((?:authorization|cookie){_IS})(?:{_QUOTED}|[^\n]+)",
    rf"(?i)({_NAME}{_IS}|--[a-z-]*{_NAME} +|{_OPTIONS})(?:{_QUOTED}|{_WORD})",
    rf"(?i)((?:password|identified by) +)(?:{_QUOTED})",
    r"(?i)((?-u:\b)bearer +)[a-z0-9._~+/=-]{8,}",
    rf"(?-u:\b(?:{'|'.join(_TOKENS)}))",
    r'("[A-Z_]+" ?: ?\[ ?)(?:[0-9]+, ?){7,}[0-9]*',  # journalctl spells a text with escapes as its bytes
    r'([?&][^\s"=&?]*=)(?:[^\s"&\\]|\\+[^\s"\\])+',
)
_KEEP_GROUPS = "${1}${2}${3}${4}${5}${6}" + MASK
# A password may hold a slash, but digits before one are a port.
_URL_PASSWORD = r"""(://[^\s/:@\[]*:)(?:(?:[0-9]*[^\s"/0-9]|[0-9]{6}|/)[^\s"]*|[^\s/]+)(@)"""
# Here the second group follows the secret: a password in a URL, and a query that is one bare value.
_BETWEEN_GROUPS = (_URL_PASSWORD, r'(/[^\s"?]*\?)[^\s"=&]+([\s"&]|$)')
_ANY_RULE = "|".join(f"(?:{rule})" for rule in (*_BETWEEN_GROUPS, *_RULES))

_STYLING = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_BREAKS = re.compile(r"[\t\n\r\u2028\u2029]+")
# Beside the controls: marks that reorder text, and the surrogates that stand for a file name's bad bytes.
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class Redactor:
    """Masks the usual secrets, and all that the user's own patterns match. Masked text can be masked again."""

    def __init__(self, patterns: Sequence[str] = ()) -> None:
        for pattern in patterns:
            check_pattern("redact", pattern)
            if pl.Series([""]).str.contains(pattern).item():
                raise Misuse(f"redact has {pattern!r}, which matches empty text. Give one that needs a character.")
        self._patterns = patterns
        self._masked = self.masking(pl.first())
        self._has_secret = pl.any_horizontal(pl.first().str.contains(pattern) for pattern in (_ANY_RULE, *patterns))

    def masking(self, text: pl.Expr) -> pl.Expr:
        for pattern in self._patterns:
            text = text.str.replace_all(pattern, MASK)
        for rule in _BETWEEN_GROUPS:
            text = text.str.replace_all(rule, "${1}" + MASK + "${2}")
        for rule in _RULES:
            text = text.str.replace_all(rule, _KEEP_GROUPS)
        return text

    def column(self, text: pl.Series) -> pl.Series:
        return rewritten(text.cast(pl.String), self._has_secret, self._masked)

    def text(self, text: str) -> str:
        return str(self.column(pl.Series([text.encode(errors="replace").decode()])).item())


def rewritten(texts: pl.Series, test: pl.Expr, rules: pl.Expr) -> pl.Series:
    """Many texts need no rule, and one pass that finds the rest costs a fraction of a pass for each rule."""
    rows = texts.to_frame().select(test).to_series()
    if not rows.any():
        return texts
    return texts.clone().scatter(rows.arg_true(), texts.filter(rows).to_frame().select(rules).to_series())


def check_pattern(setting: str, pattern: str) -> None:
    try:
        pl.Series([""]).str.contains(pattern)
    except pl.exceptions.PolarsError as error:
        cause = re.search(r"(?m)^error: (.*)", str(error))
        raise Misuse(
            f"{setting} has {pattern!r}: {cause[1] if cause else 'it cannot be compiled'}. "
            "Give a regular expression without look-around or back-references."
        ) from error


def printable(text: str) -> str:
    """One line with no control characters or escape sequences."""
    if text.isprintable():
        return text
    return _CONTROLS.sub("\ufffd", _BREAKS.sub(" ", _STYLING.sub("", text)))
