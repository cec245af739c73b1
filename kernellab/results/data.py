"""The case lists and published figures in data/."""

import csv
from collections.abc import Sequence
from types import SimpleNamespace

from kernellab._files import bundled


def read_data(name: str) -> list[dict[str, str]]:
    with (bundled("data") / f"{name}.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def bundled_cases(experiment: str, size: str, use: str) -> dict[str, SimpleNamespace]:
    return {
        row["case"]: SimpleNamespace(**row)
        for row in read_data(f"{experiment}_cases")
        if row["size"] == size and use in row["use"].split()
    }


def chosen(
    cases: dict[str, SimpleNamespace], only: Sequence[str] | str
) -> dict[str, SimpleNamespace]:
    if isinstance(only, str):  # As plain papermill passes `-p only wide,odd`.
        only = [name.strip() for name in only.split(",") if name.strip()]
    if unknown := [name for name in only if name not in cases]:
        raise ValueError(f"only: there is no case {unknown[0]!r}; the cases are {', '.join(cases)}")
    return {name: cases[name] for name in only or cases}
