"""The Python in a release's manual runs unchanged. Much of it asserts its own answers."""

import runpy

import pytest

from tests.promises.released import RELEASES

PAGES = [page for release in RELEASES for page in sorted(release.glob("examples/*.py"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: f"{page.parents[1].name}-{page.stem}")
def test_a_page_of_the_manual(page, empty_cache):
    names = runpy.run_path(page)
    if "tuned" in names:
        assert names["tuned"].best["parts"] in (8, 1)
    else:
        assert set(names["result"].frame.status) == {"ok"}
