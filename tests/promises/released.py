"""Where each release's fixtures are."""

import json
from pathlib import Path

ROOT = Path(__file__).parents[2]
INPUTS = Path(__file__).with_name("inputs")
RELEASES = sorted(Path(__file__).with_name("releases").glob("[0-9]*"))
assert RELEASES, "with no fixtures, every test of the promises would be skipped"


def read_json(path):
    return json.loads(path.read_bytes())
