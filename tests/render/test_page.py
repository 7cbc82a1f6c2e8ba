"""The HTML page in a real browser."""

import os
import shutil
from dataclasses import replace

import pytest
from factories import create_case, create_result, create_run, write_problems
from program import run_miotriage

from miotriage.commands.report import read_report
from miotriage.locations import PACKAGE
from miotriage.render.report.html import render_html
from miotriage.render.report.view import Row
from miotriage.render.report.view_compare import create_compare_report
from miotriage.render.report.view_run import create_run_report
from miotriage.triage.compare.comparison import compare_stored
from miotriage.triage.compare.summary import summarize_comparison


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not program:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("no Chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def open_report(browser, tmp_path):
    """Opens a report. The page must raise no error, open no dialog and load nothing."""
    page, errors = browser.new_page(), []
    page.on("pageerror", errors.append)
    page.on("console", errors.append)
    page.on("dialog", lambda dialog: errors.append(dialog.dismiss()))
    page.on("request", lambda request: request.is_navigation_request() or errors.append(request))

    def open_report(report):
        (tmp_path / "page.html").write_text(render_html(report), encoding="utf-8")
        page.goto((tmp_path / "page.html").as_uri())
        return page

    yield open_report
    page.close()
    assert not errors


def read_column(page, key):
    return page.locator(f"td.{key}").all_inner_texts()


def test_ten_thousand_rows_sort_filter_and_page(open_report):
    rows = [Row("passed", "pass", f"conv -k {k} end", "tile", ms=(k * 37 % 9973 + 1) / 100) for k in range(1, 10_000)]
    page = open_report(
        replace(create_run_report(create_run([])), rows=[Row("failed", "fault", "conv -k 0 end"), *rows])
    )
    assert (page.inner_text("#row-range"), read_column(page, "outcome")[0]) == ("1 to 100 of 10,000", "fault")
    page.click("th.ms button")
    assert read_column(page, "ms")[:3] == ["0.01", "0.02", "0.03"]
    page.click("th.ms button")
    assert read_column(page, "ms")[:2] == ["99.73", "99.72"]
    page.click("th.command button")
    page.click("#next")
    assert read_column(page, "command")[0] == "conv -k 100 end"
    page.fill("#filter", "TILE 777")
    assert page.inner_text("#row-range") == "1 to 19 of 19"
    page.click("button[data-outcome=fault]")
    assert page.inner_text("#row-range") == "No row matches"
    page.fill("#filter", "")
    assert read_column(page, "command") == ["conv -k 0 end"]


def test_user_text_is_escaped(open_report):
    text = "</script><script>alert(1)</script><img src=x onerror=alert(2)>\"' <!-- {{ 7 * 7 }}"
    failure = create_result("fault", text, message=text, where=f"{text}:1", excerpt={"first": 1, "lines": [text]})
    report = create_run_report(create_run([replace(failure, command=text)], target=text))
    report.rows[0].old_ms = report.rows[0].speedup = 2.0
    page = open_report(replace(report, headline=text, notes=[text]))
    assert (page.locator("script").count(), page.locator("img").count()) == (2, 0)
    for selector in ("h1", "header dd", "#notes li", "p.message", ".faulting", "td.command", ".point title"):
        assert text in page.locator(selector).first.text_content()


def test_the_plot_puts_faster_above_the_line_and_slower_below(open_report):
    old = [create_result("pass", k=k, ms=k) for k in (1, 2, 3)]
    new = [create_result("pass", k=k, ms=k * factor) for k, factor in ((1, 0.5), (2, 1), (3, 2))]
    comparison = compare_stored([create_case(k) for k in (1, 2, 3)], create_run(old), create_run(new))
    page = open_report(create_compare_report(summarize_comparison(comparison)))
    boxes = [page.locator(name).bounding_box() for name in (".point.faster", ".baseline", ".point.slower")]
    assert [box["y"] for box in boxes] == sorted(box["y"] for box in boxes)
    assert boxes[0]["x"] < boxes[2]["x"]
    assert "WORSE" in page.inner_text("h1")


def test_findings_show_their_source_line_and_mismatch_map(open_report, tmp_path):
    write_problems(tmp_path / "list.txt", 3)
    run_miotriage(
        "run", "list.txt", "--target", "specimens/over_read", "--device", "cpu", "--out", "fault", cwd=tmp_path
    )
    page = open_report(read_report(tmp_path / "fault"))
    assert "// BUG" in page.inner_text(".faulting")
    assert page.inner_text(".reproducer").startswith("miotriage run 'MIOpenDriver convfp16")
    assert "specimens/over_read" in page.inner_text("header")

    holes = "MIOpenDriver convfp16 -n 1 -c 2 -H 4 -W 4 -k 2 -y 1 -x 1 -u 2 -v 2 -F 2"
    run_miotriage(
        "run", holes, "--target", "specimens/bwd_data_holes", "--device", "cpu", "--out", "holes", cwd=tmp_path
    )
    page = open_report(read_report(tmp_path / "holes"))
    filled_cells = page.eval_on_selector(
        "path.unwritten",
        "path => [...Array(16).keys()].map(x => +path.isPointInFill(new DOMPoint(x + 0.5, 0.5))).join('')",
    )
    assert filled_cells == "0101111101011111"


def test_the_stored_example_opens_and_fits_a_narrow_viewport(open_report):
    page = open_report(read_report(PACKAGE.parent / "reports" / "example"))
    assert page.inner_text("h1").startswith("✗ BLOCKED")
    page.set_viewport_size({"width": 400, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 400
