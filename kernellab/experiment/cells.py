"""Follows the cells of a notebook that is run by hand, where they are repeated and interrupted.

A cell that runs again withdraws what it recorded before, along with the tables and figures that
were made from that. Whatever is then missing is a reason to call the experiment partial.
"""

import sys
import weakref
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from kernellab.results.comparison import Comparison
from kernellab.results.recorder import Recorder

Kind = Literal["case", "claim", "figure", "table"]


class _Item(NamedTuple):
    kind: Kind
    key: Any


@dataclass(eq=False)
class _Run:
    """One execution of a cell."""

    info: Any = None
    """IPython's `ExecutionInfo`."""
    error: BaseException | None = None
    items: list[_Item] = field(default_factory=list)
    unfinished: set[str] = field(default_factory=set)
    """Cases that were interrupted, even if the code caught that and went on."""
    repeats: "_Run | None" = None
    """The first run whose case this one measured again."""
    displaced: "weakref.WeakSet[Comparison]" = field(default_factory=weakref.WeakSet)

    @property
    def cell_id(self) -> str | None:
        return getattr(self.info, "cell_id", None)  # Not every front end sends one.

    def has_text_of(self, other: "_Run") -> bool:
        return bool(self.info and other.info and self.info.raw_cell == other.info.raw_cell)

    def is_cell_of(self, other: "_Run") -> bool:
        if self.cell_id and other.cell_id:
            return self.cell_id == other.cell_id
        return self.has_text_of(other)

    def makes_up_for(self, broken: "_Run") -> bool:
        if self.is_cell_of(broken):  # Unless it was overwritten with something else.
            return self.has_text_of(broken) or bool(self.items) or not broken.items
        return not self.cell_id and bool(broken.items) and set(broken.items) <= set(self.items)


def running_shell() -> Any:
    return sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None


class Cells:
    """With no shell to follow, everything belongs to one run of one cell."""

    def __init__(self, recorder: Recorder, shell: Any) -> None:
        self._recorder, self._run = recorder, _Run()
        self._made_by: dict[_Item, _Run] = {}
        self._made_from: dict[_Item, set[str]] = {}
        self._missing: dict[_Item, _Run] = {}
        self._broken: dict[_Run, str] = {}
        self._latest_measuring = self._run
        self.abandoned: weakref.WeakSet[Comparison] = weakref.WeakSet()
        """Results of a cell that has since been run again, and not to its end."""
        if shell:
            _followers.add(self)
            for event, callback in (("pre_run_cell", _started), ("post_run_cell", _ended)):
                if callback not in shell.events.callbacks[event]:
                    shell.events.register(event, callback)

    def record(self, kind: Kind, key: Any, cases: Iterable[str] | None = ()) -> None:
        """`cases` are those that it is made from; with None, those of the last cell to measure."""
        item, run = _Item(kind, key), self._run
        earlier = self._made_by.pop(item, run)
        if earlier is not run and run.is_cell_of(earlier):
            stale = [each for each in self._items_of(earlier) if each.kind == kind]
            self._withdraw(stale)
        if kind == "case":
            if earlier is not run:
                run.repeats = run.repeats or earlier
                self._withdraw([item])
            run.unfinished.discard(key)
            self._latest_measuring = run
        if cases is None:
            cases = (each.key for each in self._latest_measuring.items if each.kind == "case")
        run.items.append(item)
        self._made_by[item], self._made_from[item] = run, set(cases)
        self._missing.pop(item, None)

    def interrupted(self, case: str) -> None:
        self._run.unfinished.add(case)
        self._withdraw([_Item("case", case)])

    def gaps(self) -> list[str]:
        found = [why for run, why in self._broken.items() if not self._run.makes_up_for(run)]
        found += [f"the case {case!r} was interrupted" for case in sorted(self._run.unfinished)]
        for kind, key in self._missing:
            name = key[0] if kind == "claim" else key
            found.append(f"the {kind} {name!r} is left out, as its cases were run again after it")
        return list(dict.fromkeys(found))

    def started(self, info: Any) -> None:
        if self._run.info is None:  # A magic such as %%capture runs a cell inside the cell.
            self._run.info = info

    def ended(self, result: Any) -> None:
        run = self._run
        run.error = run.error or result.error_before_exec or result.error_in_exec
        if run.info not in (None, result.info):
            return
        run.info = result.info
        run.error = run.error or (KeyboardInterrupt() if run.unfinished else None)
        if run.error:
            self._failed(run, result.execution_count)
        else:
            self._broken = {r: why for r, why in self._broken.items() if not run.makes_up_for(r)}
            self._missing = {i: r for i, r in self._missing.items() if not run.is_cell_of(r)}
        run.error, self._run = None, _Run()  # A traceback would keep the cell's arrays alive.

    def _failed(self, run: _Run, number: int | None) -> None:
        is_interrupt = isinstance(run.error, KeyboardInterrupt)
        earlier = [
            each
            for each in self._made_by.values()
            if each is not run and run.is_cell_of(each)
            if is_interrupt or run.has_text_of(each)
        ]
        if not (is_interrupt or earlier or run.items):
            return  # A slip in a cell that has no part in the experiment.
        if is_interrupt and run.repeats and not run.cell_id:  # Perhaps that cell, edited.
            earlier.append(run.repeats)
        if earlier:
            self._withdraw(self._items_of(earlier[-1]))
        self.abandoned |= run.displaced
        how = "was interrupted" if is_interrupt else f"raised {type(run.error).__name__}"
        cases = [each.key for each in run.items if each.kind == "case"]
        where = f"; the last case that it began is {cases[-1]!r}" if cases else ""
        self._broken[run] = f"cell [{number or ' '}] {how}{where}"

    def _items_of(self, run: _Run) -> list[_Item]:
        return [item for item, maker in self._made_by.items() if maker is run]

    def _withdraw(self, items: list[_Item]) -> None:
        cases = {item.key for item in items if item.kind == "case"}
        derived = [item for item in self._made_by if self._made_from[item] & cases]
        self._missing |= {item: self._made_by[item] for item in derived if item not in items}
        recorder = self._recorder
        stores: dict[Kind, dict[Any, Any]] = {
            "case": recorder.cases,
            "claim": recorder.judges,
            "figure": recorder.figures,
            "table": recorder.tables,
        }
        for item in (*items, *derived):
            self._made_by.pop(item, None)
            if isinstance(gone := stores[item.kind].pop(item.key, None), Comparison):
                self._run.displaced.add(gone)


_followers: "weakref.WeakSet[Cells]" = weakref.WeakSet()


def _started(info: Any) -> None:
    for cells in list(_followers):
        cells.started(info)


def _ended(result: Any) -> None:
    for cells in list(_followers):
        cells.ended(result)
