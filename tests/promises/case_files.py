"""`python case_files.py FILE ...` prints what a notebook gets from each EXPERIMENT-*.csv."""

import contextlib
import json
import sys
from pathlib import Path

import kernellab as kl


def understood(path):
    experiment = path.name.partition("-")[0]
    lab = kl.Experiment(experiment, case_file=path)
    if experiment == "mine":
        return {name: {"shape": list(shape)} for name, shape in lab.shapes([]).items()}
    return {
        # A case's floor is our own business, and never came from the file.
        name: {column: text for column, text in vars(case).items() if column != "floor"}
        for name, case in lab.cases("peers").items()
    }


if __name__ == "__main__":
    with contextlib.redirect_stdout(sys.stderr):
        found = {path.name: understood(path) for path in map(Path, sys.argv[1:])}
    print(json.dumps(found))
