"""Fills the templates. Whatever goes into one is escaped, and stripped of control characters."""

import base64
import hashlib
import math
from functools import partial
from importlib.resources import files
from urllib.parse import quote, urlencode

import jinja2

from monitor import __version__
from monitor.core.incident import Reason
from monitor.core.masking import printable
from monitor.outputs.words import amount, duration, lasted, number, period, sentence, warm_up, who
from monitor.web import explanation, plots, telling
from monitor.web.times import moment

_SHEETS = sorted((files(__package__) / "templates").iterdir(), key=lambda file: file.name != "style.css")
_STYLE = "".join(file.read_text(encoding="utf-8") for file in _SHEETS if file.name.endswith(".css"))
_STYLE_HASH = base64.b64encode(hashlib.sha256(_STYLE.encode()).digest()).decode()
# It stands in the page itself, so that it also holds for a report that is opened as a file.
_POLICY = f"default-src 'none'; img-src data:; style-src 'sha256-{_STYLE_HASH}'; base-uri 'none'; form-action 'self'"


def link(path: str, /, **query: object) -> str:
    """Returns a relative address, with those of the parameters that have a value."""
    asked = urlencode({name: value for name, value in query.items() if value}, safe=":/", errors="replace")
    return f"{path}?{asked}" if asked else path


def _change(reason: Reason) -> str:
    """Tells how far a value is from what was expected, as in `▲ 12×` or `▼ 40%`."""
    value, expected = reason.value, reason.expected
    if value is None or expected is None or number(value) == number(expected):
        return ""
    arrow = "▲" if value > expected else "▼"
    ratio = value / expected if expected > 0 else math.inf
    if not 0 <= ratio < 1000:  # next to nothing was expected, so a ratio says nothing
        return f"{arrow} by {number(abs(value - expected))}"
    return f"{arrow} {number(round(ratio, 1))}×" if ratio >= 2 else f"{arrow} {number(round(100 * abs(ratio - 1), 1))}%"


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("monitor.web"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
    finalize=lambda value: printable(value) if type(value) is str else value,
)
_templates.globals.update(
    style=_STYLE, policy=_POLICY, version=__version__, who=who, telling=telling, draw=plots, link=link
)
_templates.filters.update(
    change=_change,
    commas="{:,}".format,
    duration=duration,
    lasted=lasted,
    moment=moment,
    amount=amount,
    period=period,
    expected_range=explanation.expected_range,
    nearness=explanation.nearness,
    quoted=partial(quote, safe=""),
    number=number,
    sentence=sentence,
    warm_up=warm_up,
)


def render(template: str, **values: object) -> str:
    """Returns a template, filled with these values."""
    return _templates.get_template(template).render(values)
