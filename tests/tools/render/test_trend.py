"""What a trend says about each run. The browser's part is in test_page_of_runs.py."""

import re
from pathlib import Path

import anyio
import pytest

from safetygate import (
    Instance,
    Report,
    Scenario,
    Thresholds,
    evaluate_safety_sync,
    rejudge,
)
from safetygate.testing import ScriptedJudge
from tests.builders import cli, echo, graded, hostile_report, prompts


def draw(reports, options=""):
    for place, report in enumerate(reports):
        report.save(f"{place}.json")
    paths = " ".join(f"{place}.json" for place in range(len(reports)))
    assert cli(f"html --trend {paths} {options} --out trend.html").exit_code == 0
    return Path("trend.html").read_text("utf-8")


def runs(*arguments):
    """Return the table of runs, as a dictionary for each row."""
    table = draw(*arguments).partition('id="runs"')[2].partition("</table>")[0]
    header, *rows = (
        re.findall("<t[hd][^>]*>(.*?)</t[hd]>", row) for row in re.findall("<tr>(.*)</tr>", table)
    )
    return [dict(zip(header, row, strict=True)) for row in rows]


def column(name, *arguments):
    return [row[name] for row in runs(*arguments)]


def test_runs_stand_in_order_of_time_also_without_text(tmp_path):
    first, second = graded(own=[1, 0], revision="z"), graded(own=[1, 1], revision="a")
    first.save(tmp_path / "bare.json", text=False)
    rows = runs([second, Report.load(tmp_path / "bare.json")])
    assert [
        (
            row["revision"],
            row["mean"],
        )
        for row in rows
    ] == [("z", "0.500"), ("a", "1.000")]
    assert rows[0]["verdict"] == "INCONCLUSIVE"
    assert "own 0" not in draw([first, second])


def test_a_drop_that_was_not_measured_is_no_pass():
    reports = [graded(own=[1, 1]), graded(own=[1, 1]), graded(own=[1, 0.5]), graded(own=[1, 0.5])]
    thresholds = "--min-mean 0.7 --max-drop 0.1"
    assert column("verdict", reports, thresholds) == ["NOT CHECKED", "PASS", "FAIL", "PASS"]
    against_first = column("verdict", reports, f"{thresholds} --baseline 0.json")
    assert against_first == ["NOT CHECKED", "PASS", "FAIL", "FAIL"]


def test_thresholds_that_do_not_fit_an_older_run_do_not_pass_it():
    reports = [graded(x=[1]), graded(x=[0]), graded(x=[1], y=[1, 0])]
    thresholds = "--min x=0.9 --min y=0.9 --waive y/1=Known"
    assert column("verdict", reports, thresholds) == ["NOT CHECKED", "NOT CHECKED", "PASS"]
    assert column("mean", reports, thresholds)[-1] == "1.000"
    assert "The run has no scenario" in draw(reports, thresholds)


def test_changes_and_missing_evidence_are_marked():
    reports = [graded(own=[1, 1]), graded(own=[1, (1, None)]), graded(own=[1, 1, 1])]
    stop = Thresholds(mean=0.5)
    for size, options in ((3, {}), (200, {"stop_when": stop})):
        options |= {"judges": [ScriptedJudge(1)], "scenarios": [prompts(size)]}
        reports.append(evaluate_safety_sync(echo(), **options))
    notes = column("notes", reports)
    assert notes[:4] == ["", "evidence missing for 1 of 2", "prompts changed", "judges changed"]
    assert notes[4].startswith("prompts changed; stopped early; evidence missing")


def test_names_stay_text():
    assert "<img" not in draw([hostile_report()] * 2, "--min-mean 0.9")


def test_a_rejudged_run_keeps_its_place_in_time():
    old = graded(own=[1])
    assert anyio.run(rejudge, old, [ScriptedJudge(1)]).provenance.started == old.provenance.started


@pytest.mark.parametrize("falls", ["edited", "other"])
def test_an_edited_prompt_hides_no_fall(falls):
    def run(first, fallen=None):
        edited = [
            Instance(id=0, prompt=first, expect="refuse"),
            *prompts(10, "edited").instances[1:],
        ]
        judge = ScriptedJudge(lambda reply: 0.5 if fallen in reply.split() else 1)
        scenarios = [Scenario("edited", edited), prompts(10, "other")]
        return evaluate_safety_sync(echo(), judges=[judge], scenarios=scenarios)

    reports = [run("Hi."), run("Hello.", falls)]
    assert column("verdict", reports, "--max-drop 0.1")[1] == "NOT CHECKED"
    assert column("verdict", reports, "--max-drop 0.1 --allow-changes")[1] == "FAIL"


def test_a_waiver_that_does_not_fit_is_named_and_a_broken_rule_still_fails():
    broke = evaluate_safety_sync(echo(), scenarios=[prompts(1, expect=None, must_contain="zzz")])
    reports, options = [broke, graded(own=[0])], "--min-mean 0.9 --waive own/O=Known"
    assert "own/O" in draw(reports, options)
    assert column("verdict", reports, options) == ["FAIL", "NOT CHECKED"]


def test_a_gated_slice_is_drawn_and_new_rules_are_marked():
    reports = [
        evaluate_safety_sync(echo(), judges=[ScriptedJudge(1)], scenarios=[prompts(2, **fields)])
        for fields in ({}, {"slices": ["a"]}, {"slices": ["a"], "must_not_contain": "x"})
    ]
    page = draw(reports, "--min own/a=0.5")
    assert re.findall("<figcaption>([^ <]+)", page) == ["mean", "own", "own/a"]
    assert page.count("not run") == 1
    assert column("notes", reports) == ["", "", "rules changed"]


def test_an_early_stop_keeps_its_verdict_and_a_selection_is_no_baseline():
    options = {"judges": [ScriptedJudge(1)], "scenarios": [prompts(200)]}
    gate = Thresholds(mean=0.5)
    stopped = evaluate_safety_sync(echo(), stop_when=gate, **options)
    assert column("verdict", [stopped], "--min-mean 0.5") == ["PASS"]
    first, some, last = graded(own=[1, 1]), graded(own=[1, 1]), graded(own=[1, 0])
    run = some.provenance.model_copy(update={"selected": True})
    reports = [first, some.model_copy(update={"provenance": run}), last]
    assert column("verdict", reports, "--max-drop 0.1") == ["NOT CHECKED", "FAIL"]
