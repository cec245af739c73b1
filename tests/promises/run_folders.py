"""Run folders as a user's script reads them, with none of kernellab's own readers."""

import csv
import json

OWN_RUN = ["mine.ipynb", "-p", "sizes", "4096"]
AWKWARD_RUN = ["awkward.ipynb", "-f", "parameters.yaml"]


def rows_of(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def outline(run):
    """What a run judged and timed, apart from the figures. It is the same without PyTorch."""
    runtime = json.loads((run / "run.json").read_bytes())["device"]["runtime"]
    timed = {}
    for row in rows_of(run / "results.csv"):
        if row["status"] == "ok" and "torch" not in row["variant"].lower():
            timed.setdefault(row["case"], []).append(row["variant"])
    claims = sorted({row["claim"] for row in rows_of(run / "claims.csv")})
    return {"runtime": runtime.partition(",")[0], "claims": claims, "timed": timed}
