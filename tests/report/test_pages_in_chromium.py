"""The pages as a browser shows them, on a desktop and on a phone."""

import json
import re
import shutil

import pytest

from kernellab.report.devices_page import render_devices
from kernellab.report.overview import Overview
from kernellab.report.render import render
from tests.report.browser import measure, needs_chromium
from tests.report.runs import RELEASED, published_runs, with_more_experiments

pytestmark = needs_chromium
DESKTOP, PHONE = (1280, 800), (390, 844)
SCREENS = pytest.mark.parametrize("screen", [DESKTOP, PHONE], ids=["desktop", "phone"])


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Two runs of one name, the second marked as quick, and their page of claims by devices."""
    home = tmp_path_factory.mktemp("pages")
    runs = [shutil.copytree(RELEASED, home / day / "run") for day in ("mon", "tue")]
    for path in runs[1].glob("*/experiment.json"):
        record = json.loads(path.read_bytes())
        record["parameters"]["size"] = "quick"
        path.write_text(json.dumps(record))
    render_devices({run: render(run) for run in runs}, home / "both.html")
    return home


def test_the_first_screen_has_the_answer(home):
    script = """return {
      text: shown("h1, h1 + p, body > nav, .answer .claim > summary").map((each) => each.innerText),
      bottoms: shown(".answer .claim, #published").map((each) => box(each).bottom),
      height: page.documentElement.scrollHeight}"""
    found = measure(home / "mon/run/index.html", script, *DESKTOP)
    heading, purpose, run, *claims = found["text"]
    assert heading.startswith("kernellab report: NVIDIA H100") and "“run”; full size" in run
    assert "other people's published claims" in purpose and "its own kernels" in purpose
    assert len(claims) == 20 and claims[0].startswith("The changes together are faster")
    assert len(found["bottoms"]) == 21 and max(found["bottoms"]) <= DESKTOP[1]
    assert found["height"] < 5 * DESKTOP[1]


_ANSWER = """return {
  bottom: Math.max(...shown(".answer .claim, #published").map((each) => box(each).bottom)),
  claims: all(".answer .claim > .trials").length,
  published: all("#published .interval").length,
  height: page.documentElement.scrollHeight}"""


@pytest.mark.parametrize("copies", [2, 4])
def test_so_it_has_with_many_more_experiments(tmp_path, copies):
    overview = Overview(render(with_more_experiments(tmp_path / "run", copies)))
    found = measure(tmp_path / "run/index.html", _ANSWER, *DESKTOP)
    assert found["bottom"] <= DESKTOP[1]
    assert (found["claims"], found["published"]) == (20 * copies, len(overview.published))


@pytest.mark.parametrize("run", published_runs(), ids=lambda run: run.name)
def test_and_in_each_reference_report(tmp_path, run):
    found = measure(shutil.copyfile(run / "index.html", tmp_path / "index.html"), _ANSWER, *DESKTOP)
    assert found["bottom"] <= DESKTOP[1] and found["height"] < 5 * DESKTOP[1]


@SCREENS
@pytest.mark.parametrize("page", ["mon/run/index.html", "both.html"])
def test_nothing_is_tiny_or_off_the_screen(home, page, screen):
    script = """all("details").forEach((each) => { each.open = true; });
    return {
      width: page.documentElement.scrollWidth,
      font: Math.min(...shown("body *").map((each) => parseFloat(style(each).fontSize))),
      edge: Math.max(...shown(".chart *, img, .verdict, [data-label='best peer']")
        .map((each) => box(each).right))}"""
    found = measure(home / page, script, *screen)
    assert found["width"] <= screen[0] and found["edge"] <= screen[0]
    assert found["font"] >= 12


@pytest.mark.parametrize("dark", [False, True])
def test_a_stored_figure_follows_the_mode_and_a_tap_enlarges_it(home, dark):
    script = """all("details").forEach((each) => { each.open = true; });
    const image = page.querySelector("img"), fitted = box(image).width;
    image.click();
    const canvas = page.createElement("canvas").getContext("2d");
    canvas.filter = style(image).filter;
    canvas.drawImage(image, 0, 0);
    return [fitted, box(image).width - image.naturalWidth, page.documentElement.scrollWidth,
      canvas.getImageData(2, 2, 1, 1).data[0]]"""
    fitted, lost, width, paper = measure(home / "mon/run/index.html", script, *PHONE, dark=dark)
    assert fitted < PHONE[0] == width and abs(lost) <= 1
    assert paper < 40 if dark else paper == 255


@SCREENS
def test_a_loss_is_drawn_left_of_one_and_a_win_right(home, screen):
    script = """const one = box(page.querySelector("#peers .one")).left;
    const sides = (kind) => shown(`#peers .${kind} circle`).map((dot) => box(dot).left + 2 - one);
    return [sides("slower"), sides("faster"), page.querySelector("#peers").innerText]"""
    losses, wins, text = measure(home / "mon/run/index.html", script, *screen)
    by_device, by_call = (
        sum(map(int, re.findall(rf"By {metric} time.* (\d+) slower", text)))
        for metric in ("device", "call")
    )
    assert by_device == 10 and len(losses) == by_device + by_call > 10
    assert max(losses) < 0 < min(wins)


def test_a_phone_shows_each_claims_ratio(home):
    script = """return shown(".answer .span").map((each) => each.innerText)"""
    spans = measure(home / "mon/run/index.html", script, *PHONE)
    assert len(spans) == 20 and spans[0].endswith("× as fast")


def luminance(colour):
    parts = [int(part) / 255 for part in colour[4:-1].split(",")]
    linear = [p / 12.92 if p <= 0.04045 else ((p + 0.055) / 1.055) ** 2.4 for p in parts]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


@pytest.mark.parametrize("dark", [False, True])
def test_text_stands_out_in_both_modes(home, dark):
    script = """const paper = (each) => style(each).backgroundColor.startsWith("rgba")
      ? paper(each.parentElement) : style(each).backgroundColor;
    return [page.body, ...shown("body *")].map((each) => [style(each).color, paper(each)])"""
    pairs = measure(home / "mon/run/index.html", script, *DESKTOP, dark=dark)
    assert (luminance(pairs[0][1]) < 0.1) == dark
    for pair in set(map(tuple, pairs)):
        darker, lighter = sorted(map(luminance, pair))
        assert (lighter + 0.05) / (darker + 0.05) >= 4.5, pair


def test_on_a_phone_each_verdict_has_its_runs_name_and_link(home):
    script = """return shown("td").map((cell) => [cell.innerText,
      [...cell.querySelectorAll("a")].find((a) => a.checkVisibility()).getAttribute("href")])"""
    cells = measure(home / "both.html", script, *PHONE)
    assert len(cells) == 50
    for number, (text, link) in enumerate(cells):
        name, size = [("mon/run", "full"), ("tue/run", "quick")][number % 2]
        assert text.startswith(f"{name} {size} size") and link == f"{name}/index.html"
    assert sum("OpenCL" in text for text, _ in cells) == 6
