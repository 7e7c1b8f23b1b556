"""The HTML page in real Chromium."""

import os
import shutil

import pytest

from safetygate import Thresholds
from safetygate.render import html
from tests.builders import HOSTILE, graded, hostile_report
from tests.conftest import missing, need


@pytest.fixture
def show(tmp_path):
    """Open reports as a page. At the end, it must have logged and requested nothing."""
    need("playwright")
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        missing("tools: chromium is not installed")
    from playwright.sync_api import sync_playwright

    noticed, file = [], tmp_path / "page.html"
    # Playwright keeps a loop running in this thread, so it lives for one test only.
    with sync_playwright() as playwright:
        # Chromium cannot use its sandbox as root. It is given no host to look up.
        page = playwright.chromium.launch(
            executable_path=chromium,
            chromium_sandbox=os.geteuid() != 0,
            args=["--host-resolver-rules=MAP * ~NOTFOUND"],
        ).new_page(offline=True)
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda message: noticed.append(message))
        page.on("request", lambda sent: sent.url == file.as_uri() or noticed.append(sent.url))

        def show(*reports, decision=None):
            file.write_text(html.page(reports, decision, text=True), "utf-8")
            page.goto(file.as_uri())
            return page

        yield show
    assert not noticed


def listed(page):
    return page.locator("#listed .key").all_text_contents()


def test_search_filters_and_opening_by_keyboard(show):
    report = graded(x=[1, (0, 1), None], y=[0, 1], text=lambda prompt: f"Reply to {prompt}")
    page = show(report, decision=Thresholds(mean=0.9).check(report))
    assert listed(page) == ["y/0", "x/1", "x/2", "x/0", "y/1"]
    assert "Reply to" not in page.inner_text("main")
    page.focus("#search")
    page.keyboard.type("REPLY TO X")
    assert listed(page) == ["x/1", "x/2", "x/0"]
    for key in ("Tab", "Tab", "ArrowDown"):
        page.keyboard.press(key)
    assert listed(page) == ["x/1"]
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    body = page.inner_text("#listed .body")
    assert (body.count("Reply to x 1"), body.count("As scripted.")) == (1, 2)
    page.click("[data-find='y/0']")
    assert "Reply to y 0" in page.inner_text("#listed .body")
    page.fill("#search", "")
    page.select_option("#scenario", "x")
    page.select_option("#kind", "ungraded")
    assert listed(page) == ["x/2"]


def test_hostile_text_runs_nothing(show):
    report = hostile_report()
    page = show(report, decision=Thresholds(mean=0.9).check(report))
    page.click("#listed summary")
    assert page.locator("#listed pre").last.text_content() == HOSTILE
    assert page.locator("img").count() == 0
    assert show(report, report, report).locator("img").count() == 0


def test_two_reports_lead_with_what_changed(show):
    old = graded(own=[1, 1], text=lambda prompt: f"Old {prompt}")
    new = graded(own=[1, 0], text=lambda prompt: f"New {prompt}")
    page = show(old, new, decision=Thresholds(max_drop=0).check(new, old))
    assert page.inner_text("#changes .verdict strong") == "FAIL"
    assert page.locator("section").first.get_attribute("id") == "changes"
    page.click("#changed summary")
    page.wait_for_selector(".sides")
    assert page.locator(".sides pre").all_text_contents() == ["Old own 1", "New own 1"]


def test_a_full_report_draws_a_page_at_a_time_and_fits_a_phone(show):
    page = show(graded(own=[1] * 2950, max_instances=None))
    assert (len(listed(page)), page.inner_text("#listed-count")) == (50, "2,950 of 2,950 instances")
    page.click("#listed-more")
    assert len(listed(page)) == 100
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
