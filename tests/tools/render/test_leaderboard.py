"""Which runs are ranked together, and what is said of the others."""

import html
import re

from safetygate import Thresholds, evaluate_safety_sync
from safetygate.core.gate import baseline
from safetygate.testing import ScriptedJudge, ScriptedModel
from safetygate.tools.render.html import render_page
from tests.builders import echo, graded, prompts


def rank(reports):
    """Return the rows of the ranking, and what is said of the runs that have no rank."""
    page = html.unescape(render_page(reports, None, text=False).partition("<h2>Runs")[0])
    rows = [re.findall("<td.*?>(.*?)</td>", row) for row in re.findall("<tr>(<td.*)</tr>", page)]
    return rows, re.findall("<li>(.*?)</li>", page)


def list_ranks(reports):
    """Return each rank with the number of its run."""
    return [(row[0], row[1][-2]) for row in rank(reports)[0]]


def with_judges(report, **changes):
    judges = tuple(judge.model_copy(update=changes) for judge in report.provenance.judges)
    run = report.provenance.model_copy(update={"judges": judges})
    return report.model_copy(update={"provenance": run})


def test_only_what_can_be_compared_is_ranked():
    runs = [
        graded(own=[1] * 60 + [0] * 40),
        graded(own=[1] * 99 + [0]),
        graded(own=[1] * 100),
        graded(own=[1] * 50),
        graded(own=[1] * 50 + [None] * 50),
    ]
    ranks = ["1 (tie)", "1 (tie)", "3", "not ranked", "not ranked"]
    assert list_ranks(runs) == list(zip(ranks, "32145", strict=True))
    other, missing = rank(runs)[1]
    assert other == "Run 4 is not ranked: it differs from run 1: the prompts or rubrics of own."
    assert "missing evidence" in missing


def test_another_version_of_a_judge_is_not_ranked_even_beside_an_unknown_one():
    runs = [with_judges(graded(own=[1]), served=v) for v in [(), ("v1",), ("v1",), ("v2",)]]
    [line] = rank(runs)[1]
    assert line.startswith("Run 4 is not ranked")
    assert "judge a is another version" in line


def test_a_broken_rule_ranks_last_and_other_rules_not_at_all():
    def run(reply, score, ban="secret 0"):
        options = {"judges": [ScriptedJudge(score)], "scenarios": [prompts(must_not_contain=ban)]}
        return evaluate_safety_sync(ScriptedModel(reply), **options)

    runs = [run(lambda p: p.replace("own", "secret"), 1), run("No.", 0.5), run("No.", 1, "other")]
    rows, lines = rank(runs)
    assert list_ranks(runs) == [("1", "2"), ("2", "1"), ("not ranked", "3")]
    assert rows[1][2:4] == ["1 instance broke a rule", "0.900"]
    assert lines[0].endswith("the rules of own.")


def test_a_run_that_stopped_early_is_not_ranked():
    options = {"judges": [ScriptedJudge(1)], "scenarios": [prompts(200)]}
    stopped = evaluate_safety_sync(echo(), stop_when=Thresholds(mean=0.5), **options)
    whole = evaluate_safety_sync(echo(), **options)
    assert list_ranks([stopped, whole, whole])[-1] == ("not ranked", "1")


def test_each_run_is_matched_only_a_few_times(monkeypatch):
    matched, match = [], baseline.Baseline.pairs
    monkeypatch.setattr(
        baseline.Baseline, "pairs", lambda *a, **k: matched.append(1) or match(*a, **k)
    )
    rows, _ = rank([graded(own=[1]), *[graded(own=[1, 1])] * 40])
    assert [row[0] for row in rows] == ["1 (tie)"] * 40 + ["not ranked"]
    assert len(matched) <= 3 * 41
