"""Measures a page as headless Chromium lays it out."""

import html
import json
import re
import shutil
import subprocess

import pytest

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "google-chrome"))), None)
needs_chromium = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")

# A frame, because Chromium's window cannot be as narrow as a phone.
FRAME = """<!doctype html><iframe src="%s" style="width: %dpx; height: %dpx; border: 0"></iframe>
<script>
onload = () => {
  const view = frames[0], page = view.document;
  const all = (selector) => [...page.querySelectorAll(selector)];
  const shown = (selector) => all(selector).filter((each) => each.checkVisibility());
  const box = (element) => element.getBoundingClientRect();
  const style = (element) => view.getComputedStyle(element);
  const found = (() => {%s})();
  document.body.appendChild(document.createElement("pre")).textContent = JSON.stringify(found);
};
</script>"""


def measure(page, script, width, height, *, dark=False):
    """What `script`, the body of a JavaScript function, returns."""
    frame = page.with_name("frame.html")
    frame.write_text(FRAME % (page.name, width, height, script), "utf-8")
    flags = ["--headless", "--no-sandbox", "--hide-scrollbars", "--allow-file-access-from-files"]
    flags += ["--disable-background-networking", f"--user-data-dir={page.with_name('profile')}"]
    flags += [f"--blink-settings=preferredColorScheme={int(not dark)}", "--dump-dom"]
    done = subprocess.run(
        [CHROMIUM, *flags, frame.as_uri()], capture_output=True, text=True, timeout=120, check=True
    )
    found = re.search(r"<pre>(.+)</pre>", done.stdout)
    assert found, done.stderr
    return json.loads(html.unescape(found[1]))
