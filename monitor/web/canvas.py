"""The look of every plot, and its way into a page.

A plot is an SVG image in a data URL, so it can neither run nor fetch anything. It holds no text of the user's:
names stand in the page around it, where they are escaped, wrap, and can be searched for.
"""

import io
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from urllib.parse import quote

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator
from numpy.typing import ArrayLike

from monitor.core.arrays import Floats

BLUE, RED, AMBER, GREEN, GREY, INK = "#2563c9", "#d1242f", "#b7791f", "#1a8a55", "#59636e", "#1f2328"
LARGEST = 1e30  # matplotlib's arithmetic overflows well before a float does
_STYLE = {
    "svg.fonttype": "none",  # text stays text, in the browser's font
    "svg.hashsalt": "anomaly-monitor",  # equal plots give equal bytes
    "font.family": "sans-serif",
    "font.sans-serif": ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"],
    "font.size": 11.5,
    "text.color": GREY,
    "axes.labelcolor": GREY,
    "axes.edgecolor": "#b6bec7",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "axes.formatter.limits": (-4, 5),
    "grid.color": "#e4e8ec",
    "xtick.color": "#b6bec7",
    "xtick.labelcolor": GREY,
    "ytick.left": False,
    "ytick.labelcolor": GREY,
    "lines.linewidth": 1.5,
}


@dataclass(slots=True)
class Plot:
    width: int
    height: int
    url: str = ""


@dataclass(frozen=True, slots=True)
class Responsive:
    """The same plot twice, since a wide one shrunk to a phone cannot be read."""

    wide: Plot
    narrow: Plot


def responsive(draw: Callable[[Axes], None], height: int, **margins: int) -> Responsive:
    both = Responsive(Plot(920, height), Plot(340, height))
    for plot in both.wide, both.narrow:
        with drawing(plot, **margins) as axes:
            draw(axes)
    return both


@contextmanager
def drawing(plot: Plot, left: int = 48, bottom: int = 26, top: int = 16) -> Iterator[Axes]:
    """Sizes are CSS pixels. Fixed margins line up plots that stand above one another, and halve the time taken."""
    with matplotlib.style.context(["default", _STYLE]):
        figure = Figure(figsize=(plot.width / 72, plot.height / 72))
        figure.subplots_adjust(left / plot.width, bottom / plot.height, 1 - 16 / plot.width, 1 - top / plot.height)
        yield figure.subplots()
        text = io.StringIO()
        no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(text, format="svg", dpi=144, transparent=True, metadata=no_metadata)
    svg = re.sub(r"\s+", " ", text.getvalue()[text.getvalue().index("<svg") :])
    svg = re.sub(r'(?<=[ "])(\d+\.\d)\d{3,}(?=[ "])', r"\1", svg)  # a tenth of a pixel is fine enough
    plot.url = "data:image/svg+xml," + quote(svg, safe=" =:/;,()+")


def drawable(values: ArrayLike | Sequence[float | None]) -> Floats:
    """None becomes NaN, which is left out of a plot."""
    clipped: Floats = np.clip(np.array(values, dtype=float), -LARGEST, LARGEST)
    return clipped


def ticks_across(axes: Axes) -> int:
    return 5 if axes.bbox.width < 6 * axes.figure.dpi else 9


def number_ticks(axis: Axis) -> None:
    """A few round numbers, with large ones as 20k or 3M. Call it once the limits are set."""
    axis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10], min_n_ticks=3))
    ends = axis.get_view_interval()
    if (size := np.abs(ends).max()) >= 10_000:
        axis.set_major_formatter(EngFormatter(sep="", useOffset=np.ptp(ends) < size / 100))
