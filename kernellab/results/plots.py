"""The standard figures. They use no pyplot, so they leave a user's matplotlib state alone."""

import base64
import html
import io
import itertools
import math
import re
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any

import matplotlib
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from kernellab._arithmetic import ceil_div
from kernellab.results.claims import VERDICTS
from kernellab.results.comparison import Comparison
from kernellab.results.estimates import CALL, DEVICE
from kernellab.results.tables import digits

# Okabe and Ito's palette, safe for colour-blind readers. Shapes repeat what the colours say.
_BLUE, _ORANGE, _GREEN, _RED, GREY = "#0072B2", "#E69F00", "#009E73", "#D55E00", "#666666"
BAND = "#E4E4E4"
_METRIC_STYLES = {DEVICE: (_BLUE, "o"), CALL: (_ORANGE, "D")}
VERDICT_STYLES = {
    "holds": (_GREEN, "o"),
    "reversed": (_RED, "X"),
    "no effect": (_BLUE, "s"),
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
_OFF_SCALE = 10
WIDTH_INCHES, LINE_INCHES = 8.0, 0.27


def styled() -> AbstractContextManager[None]:
    return matplotlib.rc_context(_STYLE)


def plot_times(results: Mapping[str, Comparison], metric: str | None = None) -> Figure:
    """A panel for each comparison: medians with their intervals, and the ceiling."""
    timed = {
        title: [row.variant for row in result.rows.values() if row.status == "ok"]
        for title, result in results.items()
    }
    columns = 2 if len(results) > 3 else 1
    rows = ceil_div(len(results), columns)
    lines = [max(len(variants), 2) for variants in timed.values()]
    heights = [max(lines[row * columns : (row + 1) * columns]) for row in range(rows)]
    with styled():
        size = (WIDTH_INCHES, LINE_INCHES * sum(heights) + 0.85 * rows + 0.55)
        figure = Figure(figsize=size, layout="constrained")
        grid = figure.add_gridspec(rows, columns, height_ratios=heights, hspace=0.06)
        legend: dict[str, Line2D] = {}
        for number, (title, result) in enumerate(results.items()):
            axes = figure.add_subplot(grid[number])
            axes.set_title(title)
            legend |= _draw_times(axes, result, timed[title], metric)
        if legend:
            figure.legend(legend.values(), legend, loc="outside upper right", ncols=4)
        conditions = next(iter(results.values())).conditions
        footer = f"{conditions.device}, {conditions.cache} cache. Bars are 95% intervals."
        figure.supxlabel(footer, fontsize=8, color=GREY)
    return figure


def _draw_times(
    axes: Axes, result: Comparison, variants: list[str], wanted: str | None
) -> dict[str, Line2D]:
    legend = {}
    reach: list[float] = []
    metrics = [CALL if wanted == CALL else result.metric_of(variant) for variant in variants]
    estimates = list(map(result.interval, variants, metrics))
    on_device = [
        each[0] for each, metric in zip(estimates, metrics, strict=True) if metric == DEVICE
    ]
    for line, ((median, low, high), metric) in enumerate(zip(estimates, metrics, strict=True)):
        if median > _OFF_SCALE * max(on_device, default=median):
            # On the scale, a host's time would squeeze all the others into one spot.
            text = f"{digits(median)} by call time, off the scale →"
            axes.text(
                1, line, text, transform=axes.get_yaxis_transform(), ha="right", va="center", size=8
            )
            continue
        legend[metric] = draw_estimate(axes, line, (median, low, high), _METRIC_STYLES[metric])
        reach += (ends := drawn_ends(median, low, high))
        label(axes, digits(median), ends[1], line)
    if result.ceiling:
        name, allowed_us = result.ceiling
        dashes = {"copy": "--", "empty launch": ":"}.get(name, "-.")
        legend[f"ceiling: {name}"] = axes.axvline(allowed_us, color=GREY, linestyle=dashes, lw=1)
        reach.append(allowed_us)
    finish_axes(axes, variants, reach or [1.0], "median time, µs (log scale; left is faster)")
    return legend


def plot_sweep(results: Mapping[str, Comparison], default: str, setting: str) -> Figure:
    """A panel for each comparison: every variant's speed-up over the default one."""
    with styled():
        figure = Figure(figsize=(WIDTH_INCHES, 1.6 * len(results) + 0.9), layout="constrained")
        legend: dict[str, Any] = {}
        for number, (title, result) in enumerate(results.items(), start=1):
            axes = figure.add_subplot(len(results), 1, number)
            others = [name for name in result.rows if name != default]
            speedups = result.speedups(over=default)
            edge = 1 + result.conditions.band
            legend["no difference"] = axes.axhspan(1 / edge, edge, color=BAND, lw=0)
            for x, name in enumerate(others):
                if found := speedups.get(name):
                    colour, marker = VERDICT_STYLES[VERDICTS[found.verdict]]
                    axes.plot([x, x], [found.low, found.high], color=colour)
                    (legend[found.verdict],) = axes.plot(x, found.ratio, marker, color=colour, ms=3)
                else:
                    (legend["no result"],) = axes.plot(x, 1, "x", color="black", ms=4)
            axes.set_xticks(range(len(others)), [name.split()[-1] for name in others], size=8)
            axes.tick_params(axis="x", labelrotation=90 if len(others) > 20 else 0)
            axes.set(title=title, ylabel="speed-up", xlim=(-1, len(others)))
            axes.margins(y=0.3)
        axes.set_xlabel(f"{setting}. The bars' 95% holds for a whole panel at once.", fontsize=8)
        figure.legend(legend.values(), legend, loc="outside upper right", ncols=6)
    return figure


def plot_speed_and_error(result: Comparison, errors: Mapping[str, float]) -> Figure:
    """Each variant's arithmetic rate, with its interval, against its error."""
    rows = result.frame[result.frame["variant"].isin(errors)].sort_values("gflops")
    with styled():
        figure = Figure(figsize=(WIDTH_INCHES, 4.2), layout="constrained")
        axes = figure.add_subplot()
        for row, marker, colour in zip(
            rows.to_dict("records"),
            itertools.cycle("osD^vP"),
            itertools.cycle((_BLUE, _ORANGE, _GREEN, _RED, GREY, "#CC79A7")),
        ):
            error, work = errors[row["variant"]], row["gflops"] * row["median_us"]
            axes.plot(
                [error] * 2, [work / row["high_us"], work / row["low_us"]], "_-", color=colour
            )
            axes.plot(error, row["gflops"], marker, color=colour, label=row["variant"])
        if result.ceiling and result.conditions.flops:
            name, allowed_us = result.ceiling
            rate = result.conditions.flops / allowed_us / 1e3
            axes.axhline(rate, color=GREY, linestyle="--", lw=1, label=f"ceiling: {name}")
        axes.set(xscale="log", xlabel="relative error from float64 (log scale)", ylabel="GFLOPS")
        axes.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:.0e}"))
        axes.xaxis.set_minor_locator(ticker.NullLocator())
        axes.yaxis.set_major_formatter(ticker.StrMethodFormatter("{x:,.10g}"))
        axes.set_ylim(bottom=0)
        axes.grid(color="#EEEEEE")
        figure.legend(loc="outside right upper", reverse=True)
        figure.supxlabel(f"{result.conditions.device}. Bars are 95% intervals.", size=8, color=GREY)
    return figure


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
