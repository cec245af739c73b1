"""Figures with a line for each ratio: of the claims, and of an operator to its peers."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd
from matplotlib.figure import Figure

from kernellab.results import drawing
from kernellab.results.claims import VERDICTS
from kernellab.results.estimates import CALL, DEVICE, Speedup

_LABEL_COLUMNS = 62


class _Line(NamedTuple):
    label: str
    found: Speedup | None = None
    """None makes it a heading."""
    published: float | None = None


def plot_claims(claims: pd.DataFrame, device: str) -> Figure:
    """The claims about time: our ratio with its interval, beside the published one."""
    timed = claims[claims["metric"].isin([DEVICE, CALL]) & claims["ratio"].notna()]
    lines = []
    for text, group in timed.groupby("claim", sort=False):
        lines.append(_Line(str(text)))
        for claim in group.to_dict("records"):
            found = Speedup(*(claim[part] for part in ("ratio", "low", "high", "band", "metric")))
            label = f"{claim['case']}: {claim['over']} → {claim['variant']}"
            published = None if pd.isna(claim["published"]) else claim["published"]
            lines.append(_Line(label, found, published))
    return _plot(lines, VERDICTS, "speed-up", device)


def plot_standings(speedups: Mapping[str, Speedup], device: str) -> Figure:
    lines = [_Line(case, found) for case, found in speedups.items()]
    return _plot(lines, {each: each for each in VERDICTS}, "the best peer's time over ours", device)


def _label(line: _Line) -> str:
    text = line.label + (", by call time" if line.found and line.found.metric == CALL else "")
    if line.found and len(text) > _LABEL_COLUMNS and " → " in text:
        before, _, after = text.rpartition(" → ")
        return "\n".join(textwrap.shorten(part, _LABEL_COLUMNS) for part in (before, f"→ {after}"))
    return textwrap.fill(text, _LABEL_COLUMNS, max_lines=2)


def _plot(lines: Sequence[_Line], words: Mapping[str, str], title: str, device: str) -> Figure:
    labels = list(map(_label, lines))
    pitch = drawing.LINE_INCHES * (1.3 if any("\n" in label for label in labels) else 0.85)
    with drawing.styled():
        size = (drawing.WIDTH_INCHES, pitch * len(lines) + 1.2)
        figure = Figure(figsize=size, layout="constrained")
        axes = figure.add_subplot()
        axes.axvline(1, color=drawing.GREY, linewidth=1)
        legend: dict[str, Any] = {}
        reach = [1.0]
        for y, (_, found, published) in enumerate(lines):
            if found is None:
                continue
            edge = 1 + found.band
            band = axes.fill_betweenx([y - 0.5, y + 0.5], 1 / edge, edge, color=drawing.BAND, lw=0)
            legend.setdefault("no difference", band)
            estimate = (found.ratio, found.low, found.high)
            style = drawing.VERDICT_STYLES[VERDICTS[found.verdict]]
            legend[words[found.verdict]] = drawing.draw_estimate(axes, y, estimate, style)
            reach += found.ratio, *(ends := drawing.drawn_ends(*estimate))
            drawing.label(axes, f"{found.ratio:.2f}×", ends[1], y)
            if published:
                (legend["published"],) = axes.plot(published, y - 0.25, "v", color="black", ms=5)
                reach.append(published)
        drawing.finish_axes(axes, labels, reach, f"{title} (log scale)")
        axes.tick_params(axis="y", labelsize=8, length=0)
        for line, text in zip(lines, axes.get_yticklabels(), strict=True):
            text.set_fontweight("normal" if line.found else "bold")
        if legend:
            figure.legend(legend.values(), legend, loc="outside upper right", ncols=6)
        figure.supxlabel(f"{device}. Bars are 95% intervals.", size=8, color=drawing.GREY)
    return figure
