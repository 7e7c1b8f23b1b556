"""Trends, comparisons and leaderboards in real Chromium."""

from pathlib import Path

import pytest

from safetygate import Report, Thresholds, compare
from tests.builders import cli, graded
from tests.tools.render import test_page
from tests.tools.render.test_trend import draw

pytestmark = pytest.mark.slow
browser, show = test_page.browser, test_page.show


def releases(*grades):
    return [graded(own=each, revision=f"v{place}") for place, each in enumerate(grades, start=1)]


def caption(page):
    return page.locator("figcaption").last.inner_text()


def test_a_selection_is_no_release(show):
    Path("cases.csv").write_text("id,prompt,must_not_contain\na,Hi.,zzz\nb,Hello.,zzz\n")
    Path("shop_bot.py").write_text("def reply(prompt):\n    return 'You said ' + prompt\n")
    for revision, only in (("v1", ""), ("v2", ""), ("few", "--only cases/a")):
        options = f"--scenario cases.csv --revision {revision} --out {revision} {only}"
        result = cli(f"run --model python:shop_bot:reply {options}")
        assert result.exit_code == 0, result.output
    first, second, few = map(Report.load, ["v1", "v2", "few"])
    page = show(draw([first, few, second]))
    assert page.locator("figure").last.locator(".name").all_text_contents() == ["v1", "v2"]
    assert "The newest run is v2." in page.inner_text("#verdict")
    assert "1 run is left out, because a selection" in page.inner_text("body")
    assert "for a release: 1.json." in page.inner_text("body")
    means = show(first, few, second).locator("table").first.locator("[data-column=mean]")
    assert means.all_text_contents() == ["1.000", "1.000", "-"]
    alone = cli("html --trend few --out none.html")
    assert alone.exit_code != 0
    assert "without --only" in alone.output


@pytest.mark.parametrize(
    ("before", "after"),
    [([1, 1, 0, 0], [1, 0.5, None, None]), ([1, 1, None, 0], [1, 0.5, 1, None])],
)
def test_old_new_and_change_add_up(show, before, after):
    old, new = releases(before, after)
    figures = ["1.000", "0.750", "-0.250"]
    page = show(old, new, decision=Thresholds(max_drop=0.1).check(new, baseline=old))
    rows = page.locator("#changes table").first.locator("tbody tr").all()
    assert [row.locator("td").all_text_contents()[1:4] for row in rows] == [figures] * 2
    assert "only the instances that were scored in both" in page.inner_text("#changes")
    assert str(compare(old, new)).splitlines()[1].split()[1:4] == figures


@pytest.mark.parametrize(
    "outage",
    [[None, None, None, 0], [(None, 0), (None, 0), 1, 0], [None] * 4],
    ids=["some replies", "one judge", "everything"],
)
def test_an_outage_is_no_fall_and_hides_none(show, outage):
    usual, worse = [(1, 0), (1, 0), 1, 0], [(1, 0), (1, 0), 0.5, 0]
    page = show(draw(releases(outage, usual, outage, usual)))
    assert caption(page) == "own"
    assert not {"▼", "▲"} & set(page.inner_text(".trends"))
    assert caption(show(draw(releases(usual, outage, worse)))) == "own fell most at v3, by 0.125"


def test_a_fall_that_missing_evidence_cannot_explain_is_named(show):
    page = show(draw(releases([1, 1, 1, 1], [0, 0, 1, None])))
    assert caption(page) == "own fell most at v2, by 0.500"


@pytest.mark.parametrize(
    ("grades", "expected"),
    [
        ([[1], [1, 0]], "fell most at v2, by 0.500, where prompts changed"),
        ([[1], [1, 1]], "prompts changed at v2"),
        ([[1], [0], [1, 1]], "fell most at v2, by 1.000; prompts changed at v3"),
        ([[1], [1, 1], [1, 1, 1]], "prompts changed at 2 runs"),
    ],
)
def test_the_caption_names_a_change_of_prompts(show, grades, expected):
    assert caption(show(draw(releases(*grades)))) == f"own {expected}"
