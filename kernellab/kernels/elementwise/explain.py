"""What a fused function would do with some arguments: its groups, their source, the bytes moved."""

import html
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from kernellab.kernels.elementwise.epilogues import beneath
from kernellab.kernels.elementwise.graph import ARRAY, NUMBER, RESHAPE, VIEW, Graph
from kernellab.kernels.elementwise.grouping import Step
from kernellab.kernels.elementwise.products import Product, WithEpilogue
from kernellab.kernels.elementwise.run import Program
from kernellab.kernels.elementwise.steps import Fusion, Reduction

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_DRAWN = 60
_MOST_LISTED = 12


@dataclass(frozen=True)
class Group:
    operations: tuple[str, ...]
    bytes_moved: int
    source: str
    """Empty if the results are, since nothing is launched then."""
    schedule: str = ""
    """With reductions: which threads share a row, and whether they hold it. With a product:
    the kernel whose epilogue the rest is."""


@dataclass(frozen=True, repr=False)
class Explanation:
    """Public: `groups`, `bytes_moved` and `plot`. It prints as text, and draws in a notebook."""

    groups: tuple[Group, ...]
    bytes_moved: int
    """By the groups and the products between them, each array counted once for each of those."""
    steps: list[Step] = field(compare=False)
    graph: Graph = field(compare=False)
    names: list[str] = field(compare=False)
    sections: list[tuple[str, str]] = field(compare=False)
    """Each step's description and source."""

    def plot(self) -> "Figure":
        """The graph, with a colour for each group."""
        from kernellab.kernels.elementwise.drawing import draw

        return draw(self.graph, self.steps, self.names)

    def _total(self) -> str:
        return f"In all, {self.bytes_moved:,} bytes moved."

    def __repr__(self) -> str:
        parts = [part for section in self.sections for part in section if part]
        return "\n\n".join([*parts, self._total()])

    def _repr_html_(self) -> str:
        from kernellab.results.plots import inline_image

        is_small = len(self.graph.nodes) <= _MOST_DRAWN
        parts = [inline_image(self.plot(), "The graph and its groups")] if is_small else []
        for description, source in self.sections:
            text = html.escape(description).replace("\n", "<br>")
            code = f"<pre><code>{html.escape(source)}</code></pre>"
            parts.append(f"<p>{text}</p>")
            parts += [f"<details><summary>Source</summary>{code}</details>"] if source else []
        return "".join([*parts, f"<p>{self._total()}</p>"])


def explain(program: Program, operands: Sequence[Any], names: list[str]) -> Explanation:
    graph, total, run = program.graph, 0, program.dry_run(operands)
    groups, sections, steps = [], [], []
    for each, views in zip(run.steps, run.views, strict=True):
        if not isinstance(each, Fusion | Product | WithEpilogue):
            continue
        step, schedule, source, reads = each.step, "", "", {}
        operations = tuple(graph.nodes[number].operation for number in step.nodes)
        if isinstance(each, Reduction) and not each.is_empty:
            reads = each.reads(views)
        again = (n for n, times in reads.items() for _ in range(times - 1))
        moved = step._replace(loads=(*step.loads, *again)).bytes_moved(graph)
        if isinstance(each, Product):
            title, roles = each.title, {}
            schedule = f"no epilogue: {run.refusals[each]}" if each in run.refusals else ""
        else:
            schedule, source = _schedule_and_source(each, views)
            groups.append(Group(operations, moved, source, schedule))
            title, roles = f"Group {len(groups)}: {_listed(operations)}", each.group.names
        lines = [f"{title}; {moved:,} bytes", *([f"  {schedule}"] if schedule else [])]
        for verb, numbers in (("reads", step.loads), ("writes", step.stores)):
            for number in (number for number in numbers if number not in graph.constants):
                role = f" as {roles[number]}" if number in roles else ""
                times = f", {reads[number]} times" if reads.get(number, 1) > 1 else ""
                lines.append(f"  {verb} {_described(graph, number, names)}{role}{times}")
        sections.append(("\n".join(lines), source))
        total += moved
        steps.append(step)
    return Explanation(tuple(groups), total, steps, graph, names, sections)


def _schedule_and_source(step: Fusion | WithEpilogue, views: Sequence[Any]) -> tuple[str, str]:
    if isinstance(step, Fusion):
        return ("", "") if step.is_empty else step.described(views)
    return f"an epilogue in {step.finishing.kernel}", step.finishing.text


def _listed(operations: Sequence[str]) -> str:
    more = len(operations) - _MOST_LISTED
    return ", ".join(operations[:_MOST_LISTED]) + (f" and {more:,} more" if more > 0 else "")


def _described(graph: Graph, number: int, names: Sequence[str]) -> str:
    node = graph.nodes[number]
    origin = graph.nodes[node.inputs[0]] if node.is_on_host else node
    results = [beneath(graph, output) for output in graph.outputs]
    if origin.operation in (ARRAY, NUMBER):
        name = names[origin.value]
    elif node.operation in (VIEW, RESHAPE):
        name = f"a view of {_described(graph, beneath(graph, number), names).partition(' (')[0]}"
    elif number in results:
        name = "the result" if graph.is_single else f"result {results.index(number)}"
    else:
        name = "a number" if node.is_on_host else f"temporary {number}"
    return f"{name} ({node.dtype} {node.shape})"
