"""How often `kernellab diff` is wrong, from two or more runs of unchanged code.

    python tools/diff_rates.py RUN RUN [RUN ...]

Every ordered pair of runs is compared twice: as it is, and with the second run's times doubled.
"""

import dataclasses
import itertools
from collections import Counter
from pathlib import Path

import click
import pandas as pd

from kernellab.report.diff import Experiments, diff_experiments, read_threshold
from kernellab.results.comparison import TIME_COLUMNS, YARDSTICK_COLUMNS
from kernellab.results.folder import read_run

KEY = ["experiment", "case", "variant"]


def doubled(run: Experiments) -> Experiments:
    """Every row takes twice as long, and the yardstick as long as it did.

    No verdict depends on another row's time, so this stands for doubling one row at a time.
    """
    columns = [*TIME_COLUMNS, *YARDSTICK_COLUMNS, "call_us"]
    return {
        name: dataclasses.replace(
            stored, results=stored.results.assign(**{c: 2 * stored.results[c] for c in columns})
        )
        for name, stored in run.items()
    }


def verdicts(runs: list[Experiments], threshold: float | None) -> pd.DataFrame:
    """A line for each ordered pair and row, with its verdict as it is and when doubled."""
    tables = []
    for pair, (old, new) in enumerate(itertools.permutations(runs, 2)):
        rows = diff_experiments(old, new, threshold).rows
        planted = diff_experiments(old, doubled(new), threshold).rows
        results = pd.concat(stored.results for stored in new.values())
        table = rows.assign(pair=pair, doubled=planted["verdict"])
        tables.append(table.merge(results[[*KEY, "launches"]], on=KEY))
    return pd.concat(tables, ignore_index=True)


def share(found: "pd.Series[bool]") -> str:
    return (
        f"{found.sum():,} of {len(found):,} ({found.mean():.1%})" if len(found) else "no such row"
    )


@click.command(help=__doc__)
@click.argument("folders", nargs=-1, type=click.Path(path_type=Path), metavar="RUN RUN [RUN]...")
@click.option("--threshold", metavar="PERCENT", help="As for `kernellab diff`.")
def main(folders: tuple[Path, ...], threshold: str | None) -> None:
    if len(folders) < 2:
        raise click.UsageError("name two or more run folders")
    try:
        runs = [{stored.name: stored for stored in read_run(folder)} for folder in folders]
        table = verdicts(runs, read_threshold(threshold))
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    is_slower, is_caught = table["verdict"] == "slower", table["doubled"] == "slower"
    is_ours = table["launches"] > 0
    click.echo(f"Unchanged pairs that fail: {share(is_slower.groupby(table['pair']).any())}")
    click.echo(f"Unchanged rows called slower: {share(is_slower)}")
    click.echo(f"Doubled rows called slower: {share(is_caught)}")
    click.echo(f"  of those that launch through kernellab: {share(is_caught[is_ours])}")
    click.echo(f"  of the others: {share(is_caught[~is_ours])}")
    for what, rows in (("False alarms", table[is_slower]), ("Missed", table[~is_caught])):
        for name, count in Counter(map(", ".join, rows[KEY].to_numpy())).most_common(10):
            click.echo(f"{what}: {count} × {name}")


if __name__ == "__main__":
    main()
