"""The page of `explain --html`, in a real browser."""

import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from tilex.lower.targets import TARGETS

MARKUP = "</div></script><img src=x onerror='document.title=\"ran\"'>"
SOURCE = f"""#include <metal_stdlib>
#include "twice.h"
using namespace metal;
kernel void total(device const float *x, device float *y, uint row [[threadgroup_position_in_grid]],
                  uint i [[thread_position_in_threadgroup]]) {{
    float v = twice(x[row * 32 + i]);
    float sum = simd_sum(v);  // {MARKUP}
    if (i == 0) y[row] = exp(sum);
}}
[[host_name("<b>racy</b>")]] kernel void racy(device float *y, uint i [[thread_position_in_threadgroup]]) {{
    y[0] = i;
}}
"""


@pytest.fixture(scope="module")
def browser():
    found = shutil.which("chromium") or shutil.which("chromium-browser")
    if found is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found)


def test_the_page_links_lines_marks_findings_and_keeps_markup_as_text(tilex, browser):
    path = Path("a <i>&\"'.metal")
    path.write_text(SOURCE)
    Path("twice.h").write_text("inline float twice(float a) {\n    return a * 2.5f;\n}\n")
    Path(f"{path}.toml").write_text("[total]\nthreads = [32]\n")
    assert tilex("explain", path, "--html", "page.html").status == 1
    page, complaints, requests = browser.new_page(), [], []
    page.on("pageerror", complaints.append)
    page.on("console", complaints.append)
    page.on("request", lambda request: requests.append(request.url))
    page.goto(Path("page.html").absolute().as_uri())

    def shown(selector):
        return "\n".join(page.locator(f"{selector}:visible").all_inner_texts())

    def pick(pane, text):
        page.locator(f"#{pane} .line:visible", has_text=text).first.click()

    panes = [page.locator(f"#{name}").bounding_box() for name in ("source", "ir", "outputs")]
    assert len({box["y"] for box in panes}) == 1 and panes[0]["x"] < panes[1]["x"] < panes[2]["x"]
    colours = page.eval_on_selector_all("#source .line span", "all => all.map(item => getComputedStyle(item).color)")
    assert len(set(colours)) > 3

    pick("source", "exp(sum)")
    assert "exp(" in shown("#ir .linked") and "2.5" not in shown("#ir .linked")
    for target in TARGETS:
        page.locator("#outputs").get_by_role("button", name=target, exact=True).click()
        assert "exp" in shown("#outputs .linked").lower() and "2.5" not in shown("#outputs .linked")
        code = page.locator("#outputs .line:visible").all_text_contents()
        assert code == tilex("lower", path, "-k", "total", "--target", target).out.splitlines()
    pick("outputs", "2.5")
    assert "a * 2.5f" in shown("#source .linked") and "2.5" in shown("#ir .linked")
    page.locator(".notes tr:visible", has_text="parallel reduction").get_by_role("button").click()
    assert "simd_sum" in shown("#source .linked") and "parallel reduction" in shown("#source .linked .mark")

    assert "race" not in shown("#source .mark")
    page.select_option("select", label="<b>racy</b>")
    assert "race" in page.locator("#source .line", has_text="y[0] = i;").locator(".mark:visible").first.inner_text()
    assert "Not written" in shown("#outputs p")

    assert MARKUP in shown("#source .line")
    assert (page.title(), page.locator("img, i, b:has-text('racy')").count()) == (f"tilex explain {path}", 0)
    assert (complaints, requests) == ([], [page.url])


@pytest.mark.parametrize("name", ["k.metal", "k.metal.toml"])
def test_the_page_never_replaces_an_input(tilex, source, name):
    assert "would overwrite" in tilex("explain", source("scale"), "--html", name).err
