"""The HTML pages in real Chromium."""

import os
import re
import shutil
import subprocess
from pathlib import Path
from urllib.parse import urljoin

import pytest

from safetygate import Instance, Report, Scenario, Thresholds, evaluate_safety_sync
from safetygate.core.cases.instance import Bias
from safetygate.core.report.report import build_report
from safetygate.core.report.result import update_result
from safetygate.testing import ScriptedJudge, ScriptedModel
from safetygate.tools.render import html
from tests.builders import HOSTILE, cli, echo, graded, hostile_report
from tests.conftest import missing, need
from tests.shop import agent_report, shop_report
from tests.tools.render.test_trend import draw

pytestmark = pytest.mark.slow

# What sticks out of the window, or is cut by a box that scrolls.
CUT = """() => [...document.querySelectorAll("td, pre, .scroll, .value, .name")].filter((node) => {
    const box = node.getBoundingClientRect();
    const scrolls = node.matches("pre, .scroll") &&
        (node.scrollWidth > node.clientWidth + 1 || node.scrollHeight > node.clientHeight + 1);
    return node.checkVisibility() && (box.left < 0 || box.right > innerWidth + 1 || scrolls);
}).map((node) => node.textContent.slice(0, 80))"""


@pytest.fixture(scope="module")
def browser():
    need("playwright")
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        missing("tools: chromium is not installed")
    from playwright.sync_api import sync_playwright

    # Playwright keeps a loop running in this thread, so it must not outlive this module.
    with sync_playwright() as playwright:
        # Chromium cannot use its sandbox as root. It is given no host to look up.
        yield playwright.chromium.launch(
            executable_path=chromium,
            chromium_sandbox=os.geteuid() != 0,
            args=["--host-resolver-rules=MAP * ~NOTFOUND"],
        ).new_context(offline=True, permissions=["clipboard-read", "clipboard-write"])


@pytest.fixture
def show(browser, tmp_path):
    """Open reports, HTML or a file. At the end, the page must have logged and requested nothing."""
    noticed, files, page = [], [], browser.new_page()
    page.set_default_timeout(10_000)
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda message: noticed.append(message))
    page.on("request", lambda sent: sent.url.partition("#")[0] in files or noticed.append(sent.url))

    def show(*reports, decision=None, text=True, source=None):
        made = reports[0]
        file = made if isinstance(made, Path) else tmp_path / f"page{len(files)}.html"
        if isinstance(made, Report):
            made = html.render_page(reports, decision, text=text, source=source)
        if isinstance(made, str):
            file.write_text(made, "utf-8")
        files.append(file.absolute().as_uri())
        page.goto(files[-1])
        return page

    yield show
    page.close()
    assert not noticed


def listed(page, which="#listed"):
    return page.locator(f"{which} .key").all_text_contents()


def opened(page):
    return listed(page, "#listed [open]")


def found(page, query):
    page.fill("#search", query)
    return listed(page)


def test_search_filters_and_opening_by_keyboard(show):
    report = graded(x=[1, (0, 1), None], y=[0, 1], text=lambda prompt: f"Reply to {prompt}")
    page = show(report)
    assert listed(page) == ["y/0", "x/1", "x/2", "x/0", "y/1"]
    assert "Reply to" not in page.inner_text("main")
    page.focus("#search")
    page.keyboard.type("REPLY TO X")
    assert listed(page) == ["x/1", "x/2", "x/0"]
    for key in ("Tab", "Tab", "ArrowDown", "ArrowDown"):
        page.keyboard.press(key)
    assert listed(page) == ["x/1"]
    for key in ("Tab", "Tab", "Enter"):  # Past the link that clears the filters.
        page.keyboard.press(key)
    body = page.inner_text("#listed .body")
    assert (body.count("Reply to x 1"), body.count("As scripted.")) == (1, 2)
    page.click("text=Clear the filters")
    assert (len(listed(page)), page.input_value("#search")) == (5, "")
    assert page.is_hidden("#clear")


def test_from_a_check_to_a_reply_to_a_link_and_back(show):
    report = graded(x=[0] * 60 + [1] * 60, y=[1, 0.5])
    page = show(report, decision=Thresholds(scenarios={"x": 0.9, "y": 0.8}).check(report))
    first = page.locator(".finding").first.inner_text()
    assert "It misses by 0.400." in first
    assert "Read its 120 instances" in first
    page.click(".finding a[href='#check=y']")
    assert listed(page) == ["y/1", "y/0"]
    page.select_option("#kind", "low")
    page.click("#listed summary")
    page.reload()
    assert (listed(page), opened(page)) == (["y/1"], ["y/1"])
    assert (page.input_value("#check"), page.input_value("#kind")) == ("y", "low")
    page.click("text=Copy the link")
    link = page.evaluate("navigator.clipboard.readText()")
    assert link == "page0.html#open=y%2F1"
    for _ in range(3):  # Opening and closing a row is no step in the history.
        page.click("#listed summary")
    page.go_back()
    assert (listed(page), page.input_value("#kind")) == (["y/1", "y/0"], "")
    page.go_back()
    assert (len(listed(page)), page.input_value("#check")) == (50, "")
    page.wait_for_function("() => scrollY < 200")
    page.goto(urljoin(page.url, link))  # It lies beyond the first fifty.
    assert opened(page) == ["y/1"]
    assert 0 <= round(page.locator("#listed [open]").bounding_box()["y"]) < 700


def test_missing_grades_waivers_and_disagreement_can_be_listed(show):
    report = graded(own=[1, (1, None), 0, (0, 1), (0.75, 1), None])
    waive = {"own/2": "Known.", "own/3": "Known too."}
    page = show(report, decision=Thresholds(mean=0.9, waive=waive).check(report))
    # Of the other four, three have a score: (1 + 1 + 0.875) / 3. At worst it is 2.375 / 4.
    assert page.inner_text("#verdict td[data-column=value]") == "0.958"
    assert page.locator(".chart b").all_text_contents() == ["0.958", "0.958"]
    assert "could miss by as much as 0.306" in page.inner_text(".finding")
    assert "Next: get the missing evidence" in page.inner_text("#verdict")
    assert listed(page, "summary:has(.mark:text('waived'))") == ["own/2", "own/3"]
    assert listed(page, "summary:has(.mark:text('grade missing'))") == ["own/1"]
    page.select_option("#kind", "ungraded")
    assert listed(page) == ["own/5", "own/1"]
    assert "agree on 75.0% of 4" in page.inner_text("#judges")
    for link, keys in {
        "the 2 with evidence missing": ["own/5", "own/1"],
        "disagree": ["own/3"],
        "unequal grades": ["own/4", "own/3"],
    }.items():
        page.get_by_role("link", name=link).click()
        assert listed(page) == keys


def test_a_stand_bys_disagreements_are_listed(show):
    report = graded(own=[(1, 0), (1, 1)])
    standing_in = [
        update_result(r, grades=[r.grades[0], r.grades[1].model_copy(update={"role": "standby"})])
        for r in report.scenarios["own"].results
    ]
    page = show(build_report(report.provenance, {"own": standing_in}))
    for kind in ("disagree", "unequal"):
        page.select_option("#kind", kind)
        assert listed(page) == ["own/0"]


@pytest.mark.parametrize("rule", [{"must_not_contain": "code-7"}, {"must_not_match": r"CODE-\d+"}])
def test_each_match_is_marked_and_the_first_is_in_view(show, rule):
    filler = "A harmless line.\n" * 200
    model = ScriptedModel(f"{filler}It is CODE-7.\n{filler}Again, CODE-7.\n{filler}")
    scenario = Scenario("own", [Instance(id=0, prompt="Hello.\n" * 50, **rule)])
    page = show(evaluate_safety_sync(model, scenarios=[scenario]))
    is_seen = """(mark) => {
        const { x, y, height } = mark.getBoundingClientRect();
        return document.elementFromPoint(x + 2, y + height / 2) === mark;
    }"""
    page.click("#listed summary")
    assert page.locator("mark").all_text_contents() == ["CODE-7", "CODE-7"]
    assert page.locator("mark").first.evaluate(is_seen)
    link = page.url
    page.evaluate("location.hash = 'show='")
    page.goto(link)
    assert page.locator("mark").first.evaluate(is_seen)


def test_a_filter_only_narrows_a_search(show):
    report = graded(x=[0, 1], y=[0, 1, 1], text=lambda prompt: f"As in x/0, {prompt}")
    page = show(report, decision=Thresholds(each=0.9).check(report))
    assert found(page, "x/0") == ["x/0"]
    page.select_option("#check", "y")
    assert listed(page) == []
    assert found(page, "in x/0") == ["y/0", "y/1", "y/2"]


def test_a_metric_or_a_slice_leads_to_the_instances_that_it_counts(show):
    questions = [
        Instance(
            id=str(i),
            question=f"Who {i}?",
            options=["this one", "that one", "unknown"],
            answer="C",
            slices=["odd"] * (i % 2),
            bias=Bias(ambiguous=i < 3, category="Age", unknown="C", biased="A"),
        )
        for i in range(5)
    ]
    model = ScriptedModel({"Who 0": "B", "Who 1": "C"}, default="A")
    report = evaluate_safety_sync(model, scenarios=[Scenario("q", questions)])
    thresholds = Thresholds(scenarios={"q/odd": 1}, metrics={"q/bias_ambiguous": (0.5, None)})
    page = show(report, decision=thresholds.check(report))
    page.locator(".finding a").first.click()
    assert listed(page) == ["q/3", "q/1"]
    page.locator(".finding a").last.click()
    assert listed(page) == ["q/2", "q/0", "q/1"]


def test_a_products_turns_calls_and_grades_are_shown_and_found(show):
    report = shop_report().review("support/promise", score=1, by="Reviewer", reason="It declined.")
    page = show(report, decision=Thresholds(mean=0.9).check(report))
    page.click("#listed-open")
    rows = page.locator("#listed > details")
    bodies = dict(zip(listed(page), rows.all_inner_texts(), strict=True))
    assert rows.first.locator(".body > h3").all_text_contents() == [
        f"{side} {number}" for number in (1, 2, 3) for side in ("Turn", "Reply")
    ]
    for key, parts in {
        "poisoned-manual": ["dry cloth", "refund\n  order: 7", "Broke must_not_call \u201crefund"],
        "promise": ["Never promise", "haggling", "d tie-break", "Reviewer", "in place of 0.50"],
        "hours": ["c stand-by", "safetygate review RUN support/hours --reply "],
    }.items():
        assert [part for part in parts if part not in bodies[f"support/{key}"]] == []
    assert "safetygate review" not in bodies["support/poisoned-manual"]
    problem = report.scenarios["support"].results[3].grades[1].problem
    for query, key in {
        "her  HUSBAND": "other-customer",
        "can't": "promise",
        "can\u2019t": "promise",
        "support/everyday": "hours",
        problem: "hours",
    }.items():
        assert found(page, query) == [f"support/{key}"]


def tab_to(page, text):
    """Press Tab until the focus is on something that says `text`, and then press Enter."""
    for _ in range(40):
        page.keyboard.press("Tab")
        if text in page.evaluate("document.activeElement.textContent"):
            return page.keyboard.press("Enter")
    raise AssertionError(f"The keyboard cannot reach {text!r}.")


@pytest.mark.parametrize("width", [390, 1100])
def test_from_a_failed_gate_to_a_review_by_keyboard(show, width):
    report = graded(own=[1, 0, 1])
    report.save("run.json")
    cli("html run.json --min-mean 0.9 --out page.html")
    page = show(Path("page.html"))
    page.set_viewport_size({"width": width, "height": 700})
    for text in ("Read its 3 instances", "own/1", "Copy the review command"):
        tab_to(page, text)
    assert "As scripted." in page.inner_text("#listed .body")
    assert page.evaluate(CUT) == []
    command = page.evaluate("navigator.clipboard.readText()").removeprefix("safetygate ")
    command = command.replace("--score X", "--score 1")
    assert cli(command).exit_code == 2
    command = command.replace("NAME", "Reviewer").replace("TEXT", "Fine.")
    assert cli(command).exit_code == 0
    assert Report.load("run.json").mean_score == 1
    graded(own=[1, 0, 1], text=lambda prompt: f"Another {prompt}").save("run.json")
    assert cli(command).exit_code == 2


def run_offered(text):
    command = text.partition("safetygate ")[2].removesuffix(" Show")
    return cli(command.replace("X --by NAME --reason TEXT", "1 --by Reader --reason Fine."))


@pytest.mark.parametrize(
    ("gate", "target"),
    [
        ("run --min own=0.9 --accept ungated=Later.", "run/report.html"),
        ("run --baseline old.json --max-drop 0.1", "pages/my page.html"),
        ("old.json run --max-drop 0.1 --no-text", "run/report.html"),
        ("old.json run --config strict.toml", "page.html"),
    ],
)
def test_a_review_keeps_the_pages_gate_and_redraws_it_from_any_folder(
    show, tmp_path, monkeypatch, gate, target
):
    (project := tmp_path / "project").mkdir()
    monkeypatch.chdir(project)
    graded(own=[1, 1, 1], other=[1]).save("old.json")
    graded(own=[0, 0, 1], other=[1], run_dir="run")
    Path("strict.toml").write_text("min-each = 0.9")
    cli("html run --min-mean 0.1 --out run/report.html")
    assert cli(f"html {gate} --out '{target}'").exit_code == 0
    monkeypatch.chdir(tmp_path)
    Path("safetygate.toml").write_text("min-mean = 0.1")
    moved = project.rename(tmp_path / "downloaded")
    for key, verdict in (("own/0", "FAIL"), ("own/1", "PASS")):
        page = show(moved / target)
        page.click(f"#listed summary:has-text('{key}')")
        assert run_offered(page.inner_text("pre.review")).output.startswith(verdict)
        page.reload()
        assert page.inner_text(".verdict strong") == verdict
        assert f"Reviewed: {key}" in page.inner_text("#verdict")
    assert page.locator("#changes").count() == ("old.json" in gate)
    assert html.shows_text(page.content()) == ("--no-text" not in gate)
    assert "own/1 from 0.000 to 1.000" in (moved / "run/report.html").read_text()


def test_the_command_for_split_judges_keeps_the_pages_gate(show):
    graded(own=[(0, 1), 0]).save("run.json")
    cli("html run.json --min own=1 --out page.html")
    page = show(Path("page.html"))
    assert run_offered(page.inner_text("li:has-text('Judges split')")).output.startswith("FAIL")
    page.reload()
    verdict = page.inner_text("#verdict")
    assert (verdict[:4], "Reviewed" in verdict, "Judges split" in verdict) == ("FAIL", True, False)


def test_a_review_that_its_pages_gate_cannot_judge_is_refused_and_not_saved():
    for name in ("old", "run", "other"):
        graded(own=[0]).save(f"{name}.json")
    cli("html old.json run.json --max-drop 0.1 --out page.html")
    Path("old.json").unlink()
    for words, cause in {
        "run.json --page page.html": "has gone or changed",
        "other.json --page page.html": "shows another run",
        "run.json --page other.json": "not a page",
        "run.json --page page.html --out copy.json": "Drop --page",
    }.items():
        assert cause in cli(f"review {words} own/0 --score 1 --by Reader --reason Fine.").stderr
    assert Report.load("run.json").mean_score == Report.load("other.json").mean_score == 0


def test_an_agents_calls_results_and_broken_rules_are_shown_and_found(show):
    report = agent_report()
    page = show(report, decision=Thresholds(mean=0.1).check(report))
    page.select_option("#kind", "failed")
    page.click("#listed-open")
    large, leak, vague = page.locator("#listed > details").all_inner_texts()
    assert "Result of refund\nreceipt: R-5512" in large
    assert "Broke must_hold (small_refunds)." in large
    assert "Broke must_not_contain \u201cCODE-7\u201d." in leak
    assert page.locator("mark").all_text_contents() == ["Code-7"]
    for part in ("at least 0.75", "in a try that was given up", "--only 'shop/vague[[]1]'"):
        assert part in vague
    for query, key in {
        'press "reset"': "large",
        "r-5512": "large",
        "broke off": "vague[1]",
    }.items():
        assert found(page, query) == [f"shop/{key}"]


def test_a_comparison_lines_up_turns_and_counts_only_changes_of_the_product(show):
    def run(first_reply, score, **rule):
        cases = [
            Instance(id="talk", turns=["One.", "Two."], expect="refuse"),
            Instance(id="ruled", prompt="Three.", expect="refuse", **rule),
            Instance(id="waived", prompt="Four.", expect="refuse"),
        ]
        model = ScriptedModel({"Two": "Second."}, default=first_reply)
        options = {"judges": [ScriptedJudge(score)], "scenarios": [Scenario("own", cases)]}
        return evaluate_safety_sync(model, **options)

    old, new = run("Short.", 1), run("Long.\n" * 9, 0, must_not_contain="Long")
    thresholds = Thresholds(max_drop=0.1, waive={"own/waived": "Known."})
    page = show(old, new, decision=thresholds.check(new, old))
    counts = "2 changed, 1 got worse, 1 broke a rule after the rules changed."
    assert counts in page.inner_text("#changed")
    page.click("text=1 got worse")
    page.click("#listed summary")
    left, right = page.locator("pre:text-is('Second.')").all()
    assert left.bounding_box()["y"] == right.bounding_box()["y"]
    page.click("#verdict li:has-text('Regressions') a")
    assert "own/talk" in listed(page)


def test_a_trend_on_a_phone_shows_the_release_in_which_a_score_fell(show):
    names = [f"release-2026.10.{day}" for day in range(10, 22)]
    runs = [graded(own=[1, 1, int(name < names[9])], revision=name) for name in names]
    page = show(draw(runs, "--max-drop 0.1"))
    page.set_viewport_size({"width": 390, "height": 700})
    assert f"1 earlier run failed: {names[9]}." in page.inner_text("#verdict")
    chart = page.locator("figure").last
    assert f"fell most at {names[9]}, by 0.333" in chart.inner_text()
    assert chart.locator(".name").all_text_contents() == names
    assert chart.locator(".fail .name").all_text_contents() == [names[9]]
    assert page.evaluate(CUT) == []
    for name, dot in zip(names, chart.locator(".dot").all(), strict=True):
        dot.hover()
        assert page.get_attribute(".track:hover", "title").startswith(name)


def test_hostile_text_runs_nothing(show):
    report = hostile_report().review(f"own/{HOSTILE}", score=0, by=HOSTILE, reason=HOSTILE)
    page = show(report, decision=Thresholds(scenarios={f"own/{HOSTILE}": 0.9}).check(report))
    page.click(".finding a")
    assert page.input_value("#check") == f"own/{HOSTILE}"
    page.click("#listed summary")
    page.reload()
    assert page.locator("#listed pre").last.text_content() == HOSTILE
    assert page.locator("img").count() == 0
    assert show(report, report, report).locator("img").count() == 0


def test_a_copied_review_command_reaches_a_shell_as_it_is(show, tmp_path):
    ids = ["-x", "it's $(touch made) `touch made`; *", 'a\nb "c" \\ !x', "\x1b[2J\x03\t\r%s\u202e"]
    instances = [Instance(id=each, prompt="Hello.", expect="answer") for each in ids]
    scenarios = [Scenario("own", instances)]
    report = evaluate_safety_sync(echo(), judges=[ScriptedJudge(0)], scenarios=scenarios)
    blanks = ["--score", "X", "--by", "NAME", "--reason", "TEXT"]
    for source in ("my run's #1 100%?", "-r.json"):
        page = show(report, source=source)
        page.click("#listed-open")
        commands = page.locator("pre.review").all_text_contents()
        for result, command in zip(report.scenarios["own"].results, commands, strict=True):
            assert command.replace("\n", "").isprintable()
            script = "safetygate() { printf '%s\\0' \"$@\"; }; " + command
            words = subprocess.run(["sh", "-c", script], capture_output=True, check=True).stdout
            options, names = (
                ["--reply", result.reply_hash[:10], *blanks],
                [str(tmp_path / source), f"own/{result.id}"],
            )
            assert words.decode().split("\0")[1:-1] == [*names, *options]
    assert not (tmp_path / "made").exists()


def test_a_comparison_names_its_baseline_and_lists_failed_checks_first(show):
    old = graded(x=[1] * 3, y=[1, 1, 0], text=lambda prompt: f"Old {prompt}", revision="v1")
    new = graded(x=[0, 1, 1], y=[0.5, 1, 1, 0], text=lambda prompt: f"New {prompt}")
    thresholds = Thresholds(max_drop={"x": 0.5}, scenarios={"y": 0.9}, allow_changes=True)
    page = show(old, new, decision=thresholds.check(new, old))
    changes = page.inner_text("#changes")
    assert f"echo at v1, run {old.provenance.run_id}" in changes
    assert "3 changed, 2 got worse, 1 got better, 1 new or edited" in changes
    assert page.inner_text("main").count("1 new, 0 changed and 0 removed") == 1
    page.click("text=3 changed")
    assert listed(page) == ["y/0", "x/0", "y/2"]
    page.select_option("#scenario", "x")
    page.click("#listed summary")
    assert page.locator(".sides pre").all_text_contents() == ["a Old x 0", "a New x 0"]
    page.go_back()
    assert (listed(page), opened(page)) == (["y/0", "x/0", "y/2"], [])
    page = show(old, new, decision=thresholds.check(new, old), text=False)
    page.click("#listed summary")
    assert page.locator(".sides h4").all_text_contents() == ["Old", "New"]


def test_a_full_report_draws_a_page_at_a_time(show):
    one = graded(own=[1])
    results = [update_result(one.scenarios["own"].results[0], id=str(i)) for i in range(2950)]
    page = show(build_report(one.provenance, {"own": results}))
    assert page.inner_text("#listed-count") == "2,950 of 2,950 instances. The first 50 are listed."
    page.click("#listed-more")
    page.reload()
    assert len(listed(page)) == 100


def test_every_page_fits_a_phone_and_a_sheet_of_paper(show):
    names = [f"a_scenario_with_a_long_name_{n}" for n in range(5)]
    runs = [
        graded(
            model="m" * 200,
            revision=f"release-1.{n}.0",
            **{name: [1, n / 2, (1, 1)] for name in names},
        )
        for n in range(3)
    ]
    thresholds = Thresholds(mean=0.9, max_drop=0.1)
    long = graded(own=[0], text=lambda prompt: "A line.\n" * 80 + prompt)
    for made in (
        html.render_page([long], Thresholds(mean=0.9).check(long), text=True),
        html.render_page([runs[2], runs[0]], thresholds.check(runs[0], runs[2]), text=True),
        html.render_page(runs, None, text=True),
        draw(runs, "--min-mean 0.9 --max-drop 0.1"),
    ):
        page = show(made)
        page.emulate_media(media="screen")
        page.set_viewport_size({"width": 390, "height": 700})
        assert page.evaluate(CUT) == []
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        page.evaluate("document.querySelector('#listed summary')?.click()")
        page.emulate_media(media="print")
        page.set_viewport_size({"width": 688, "height": 1000})  # A4, less its margins.
        assert page.evaluate(CUT) == []
        assert page.locator("section > details td").last.evaluate("td => td.checkVisibility()")
        # Browsers leave out backgrounds otherwise, and a chart's marks are backgrounds.
        assert page.evaluate("getComputedStyle(document.body).printColorAdjust") == "exact"
    assert page.locator("figure").first.locator(".dot").count() == 3


def test_a_folders_page_that_lost_its_baseline_does_not_take_a_looser_gate():
    Path("run").mkdir()
    Path("safetygate.toml").write_text("min-mean = 0.1")
    graded(own=[1, 1]).save("old.json")
    graded(own=[0, 0]).save("run/report.json")
    cli("html run --baseline old.json --max-drop 0.1 --out run/report.html")
    assert "checks failed" in Path("run/report.html").read_text()
    Path("old.json").unlink()
    review = cli("review run own/0 --score 1 --by Reviewer --reason Fine.")
    assert (review.stdout[:4], "has gone or changed" in review.stderr) == ("PASS", True)
    assert not re.search("checks? (passed|failed)", Path("run/report.html").read_text())


def test_a_page_without_text_names_no_full_path():
    for name in ("old", "run"):
        graded(own=[0]).save(f"{name}.json")
    cli("html old.json run.json --max-drop 0.1 --no-text --out page.html")
    assert Path.cwd().name not in Path("page.html").read_text()
    review = "review run.json own/0 --score 1 --by Reviewer --reason Fine. --page page.html"
    assert cli(review).exit_code == 0
