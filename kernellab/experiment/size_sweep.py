"""Speed-ups against the size of the problem: where a claim starts to hold."""

import itertools
import math
from collections.abc import Collection, Iterable, Mapping

from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from kernellab.results import drawing
from kernellab.results.comparison import Comparison
from kernellab.results.estimates import Speedup

Curve = dict[str, Speedup]
"""By the size's label, smallest first."""
_CHARACTERS_ACROSS = 70
_STYLES = ((drawing.BLUE, "o"), (drawing.ORANGE, "s"), (drawing.GREEN, "D"), (drawing.RED, "^"))


def curves_of(
    results: Mapping[str, Comparison], pairs: Iterable[tuple[str, str]], metric: str | None
) -> dict[str, Curve]:
    """For each (variant, over), its speed-up at the sizes where both were timed."""
    return {
        f"{variant} over {over}": {
            size: result.speedup(variant, over, metric=metric)
            for size, result in results.items()
            if result.row(variant).status == result.row(over).status == "ok"
        }
        for variant, over in pairs
    }


def where_faster(curve: Curve, all_sizes: Collection[str]) -> str:
    if not curve:
        return "not measurable on this device"
    sizes = list(curve)
    faster = [size for size in sizes if curve[size].verdict == "faster"]
    slower = [size for size in sizes if curve[size].verdict == "slower"]
    untimed = [size for size in all_sizes if size not in curve]
    if faster == sizes:
        text = "faster at every size" + " that was timed" * bool(untimed)
    elif not faster:
        text = "not shown to be faster at any size"
    elif faster == sizes[-len(faster) :]:
        text = f"faster from {faster[0]} up"
    else:
        text = f"faster only at {_spans(faster, all_sizes)}"
    others = {"slower": slower, "not timed": untimed}
    return text + "".join(f"; {how} at {_spans(at, all_sizes)}" for how, at in others.items() if at)


def _spans(some: list[str], all_sizes: Iterable[str]) -> str:
    """With no commas between them, since a size may be written 2,032."""
    runs = [[*run] for is_in, run in itertools.groupby(all_sizes, some.__contains__) if is_in]
    return " and ".join(" to ".join(dict.fromkeys((run[0], run[-1]))) for run in runs)


def plot_curves(curves: Mapping[str, Curve], sizes: list[str], axis: str, device: str) -> Figure:
    found = [each for curve in curves.values() for each in curve.values()]
    with drawing.styled():
        figure = Figure(figsize=(drawing.WIDTH_INCHES, 3.8), layout="constrained")
        axes = figure.add_subplot()
        edge = 1 + max(each.band for each in found)
        axes.axhspan(1 / edge, edge, color=drawing.BAND, lw=0, label="no difference")
        axes.axhline(1, color=drawing.GREY, linewidth=1)
        for number, (name, curve) in enumerate(curves.items()):
            if not curve:
                continue
            colour, marker = _STYLES[number % len(_STYLES)]
            shift = 0.05 * (number - (len(curves) - 1) / 2)  # So that no bar hides another.
            places = [sizes.index(size) + shift for size in curve]
            ratios = [each.ratio for each in curve.values()]
            axes.plot(places, ratios, marker=marker, color=colour, markersize=5, label=name)
            for place, each in zip(places, curve.values(), strict=True):
                if math.isinf(each.high):
                    axes.axvline(place, color=colour, linewidth=1)
                else:
                    axes.plot([place] * 2, [each.low, each.high], "_-", color=colour, linewidth=1)
        _scale_ratios(axes, [drawing.drawn_ends(each.ratio, each.low, each.high) for each in found])
        is_crowded = len(sizes) * max(map(len, sizes)) > _CHARACTERS_ACROSS
        slant = {"rotation": 30, "ha": "right", "rotation_mode": "anchor"} if is_crowded else {}
        axes.set_xticks(range(len(sizes)), sizes, minor=False, **slant)
        axes.set(xlabel=axis, xlim=(-0.4, len(sizes) - 0.6))
        figure.legend(loc="outside upper right", ncols=2)
        figure.supxlabel(f"{device}. Bars are 95% intervals.", size=8, color=drawing.GREY)
    return figure


def _scale_ratios(axes: Axes, ends: list[tuple[float, float]]) -> None:
    # At least a factor of two, so that a difference of no importance does not look large.
    low, high = min(0.7, *(0.9 * e[0] for e in ends)), max(1.55, *(1.1 * e[1] for e in ends))
    axes.set(yscale="log", ylim=(low, high), ylabel="speed-up (log scale)")
    steps = (1, 1.5, 2, 3, 5, 7) if high / low < 20 else (1, 2, 5)
    axes.yaxis.set_major_locator(ticker.LogLocator(subs=steps, numticks=12))
    axes.yaxis.set_major_formatter(ticker.StrMethodFormatter("{x:,.10g}×"))
    axes.yaxis.set_minor_locator(ticker.NullLocator())
    axes.grid(color="#EEEEEE")
    axes.set_axisbelow(True)
