"""A case file that a release read still gives the same cases, in the same order."""

import pytest

from tests.promises.case_files import understood
from tests.promises.released import INPUTS, RELEASES, read_json

READ = [
    pytest.param(name, cases, id=f"{release.name}-{name}")
    for release in RELEASES
    for name, cases in read_json(release / "cases/understood.json").items()
]


@pytest.mark.parametrize(("name", "before"), READ)
def test_a_case_file_means_the_same(name, before):
    now = understood(INPUTS / "cases" / name)
    assert list(now) == list(before)
    for case, columns in before.items():
        assert columns.items() <= now[case].items(), case
