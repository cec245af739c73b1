"""The figures' style and parts. No pyplot is used, so a user's matplotlib state is left alone."""

import base64
import html
import io
import math
import re
from contextlib import AbstractContextManager
from typing import Any

import matplotlib
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

# Okabe and Ito's palette, safe for colour-blind readers. Shapes repeat what the colours say.
BLUE, ORANGE, GREEN, RED, GREY = "#0072B2", "#E69F00", "#009E73", "#D55E00", "#666666"
BAND = "#E4E4E4"
VERDICT_STYLES = {
    "holds": (GREEN, "o"),
    "reversed": (RED, "X"),
    "no effect": (BLUE, "s"),
    "inconclusive": (GREY, "D"),
}
_STYLE: Any = {
    "text.parse_math": False,  # A dollar sign in a variant's name is a dollar sign.
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "legend.frameon": False,
    "font.sans-serif": ["DejaVu Sans", "Arial"],
    "svg.fonttype": "none",  # Text stays text, in any script, and the file is a quarter the size.
    "svg.hashsalt": "kernellab",
}
_TICK_STEPS = ((1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1, 3))  # Within a decade, densest first.
WIDTH_INCHES, LINE_INCHES = 8.0, 0.27


def styled() -> AbstractContextManager[None]:
    return matplotlib.rc_context(_STYLE)


def draw_estimate(
    axes: Axes, line: int, estimate: tuple[float, float, float], style: tuple[str, str]
) -> Line2D:
    (centre, low, high), (colour, marker) = estimate, style
    if math.isinf(high):
        axes.axhline(line, color=colour, linewidth=1)
    else:
        axes.plot([low, high], [line, line], color=colour, marker="|", markersize=9)
    return axes.plot(centre, line, marker, color=colour, markersize=5)[0]


def drawn_ends(centre: float, low: float, high: float) -> tuple[float, float]:
    """An unbounded interval runs from edge to edge, and needs room only for its centre."""
    return (centre, centre) if math.isinf(high) else (low, high)


def label(axes: Axes, text: str, x: float, line: int) -> None:
    clear = {"facecolor": "white", "edgecolor": "none", "pad": 0.5}
    axes.annotate(
        text, (x, line), (6, 0), textcoords="offset points", va="center", size=8, bbox=clear
    )


def finish_axes(axes: Axes, labels: list[str], reach: list[float], title: str) -> None:
    # At least a factor of two, so that a difference of no importance does not look large.
    span = max(max(reach) / min(reach), 2.0)
    left = min(reach) / span**0.07
    axes.set(xscale="log", xlim=(left, left * span**1.3), ylim=(max(len(labels), 1) - 0.4, -0.6))
    most_ticks = 8 if axes.get_position().width > 0.5 else 5
    steps = next((s for s in _TICK_STEPS if len(s) * 1.3 * math.log10(span) <= most_ticks), (1,))
    axes.xaxis.set_major_locator(ticker.LogLocator(subs=steps, numticks=12))
    axes.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:,.10g}"))
    axes.xaxis.set_minor_locator(ticker.NullLocator())
    axes.set_yticks(range(len(labels)), labels)
    axes.set_xlabel(title, fontsize=8)
    axes.grid(color="#EEEEEE")
    axes.set_axisbelow(True)


def as_svg(figure: Figure) -> bytes:
    svg = io.BytesIO()
    with styled():
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return re.sub(rb"[\x00-\x08\x0b\x0c\x0e-\x1f]", b" ", svg.getvalue())  # XML forbids them.


def svg_address(svg: bytes) -> str:
    """For an <img>, in which an SVG can run no script."""
    return f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}"


def inline_image(figure: Figure | bytes, description: str) -> str:
    svg = figure if isinstance(figure, bytes) else as_svg(figure)
    return f'<img src="{svg_address(svg)}" alt="{html.escape(description)}">'
