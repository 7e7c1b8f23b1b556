"""HELM's other tracks, scored by a statistic of each instance."""

import json
from pathlib import Path

import pytest

from examples import helm_gsm
from safetygate import ConfigError, DataError, Report, Thresholds, rejudge
from safetygate.testing import ScriptedJudge
from safetygate.tools.render.html import render_page
from tests.conftest import missing
from tests.tools.helm.test_helm import asked, scores, write

GSM = "final_number_exact_match"


def write_run(folder, values, model="org/m", statistic=GSM, **fields):
    """`fields` gives each instance's split, input or perturbation, as a list."""
    states, entries = [], []
    for n, value in enumerate(values):
        own = {name: listed[n] for name, listed in fields.items() if listed[n]}
        states.append(
            asked(own.get("id", f"id{n}"), "" if "input" in own else f"Sum {n}?", "Four.")
        )
        states[-1]["instance"] |= {"split": "test"} | own
        change = {"perturbation": own["perturbation"]} if "perturbation" in own else {}
        stats = [{"name": {"name": "other"} | change, "mean": value}]
        stats.append({"name": {"name": statistic} | change, "count": 1, "mean": value})
        if not change:
            worst = {"name": statistic, "perturbation": {"name": "robustness"}}
            stats.append({"name": worst, "mean": 0})
        key = {"instance_id": states[-1]["instance"]["id"], "train_trial_index": 0} | change
        entries += [key | {"stats": [stat]} for stat in stats]
    write(folder, states, model=model)
    Path(folder, "per_instance_stats.json").write_text(json.dumps(entries))
    return folder


def imported(folder, spec=GSM):
    return Report.from_helm(folder, scores={"gsm": spec})


def test_a_name_may_hold_a_hyphen_and_an_argument_may_start_like_the_models():
    for size in ("small", "large"):
        write_run(f"runs/med-qa:model_size={size},model=org_m", [1])
    report = Report.from_helm("runs", scores={"med-qa": GSM})
    assert {"model_size=small", "model_size=large"} < report.scenarios["med-qa"].slices.keys()


def test_each_split_of_the_real_runs_has_helms_own_mean(data):
    if not (files := list(data.parent.glob("helm-runs/*/*/per_instance_stats.json"))):
        missing("data: there is no helm-runs/ folder beside the data folder")
    compared = set()
    for file in files:
        name = json.loads(file.with_name("run_spec.json").read_text())["name"].partition(":")[0]
        stored = {s["name"]["name"] for e in json.loads(file.read_text()) for s in e["stats"]}
        for stat in json.loads(file.with_name("stats.json").read_text()):
            statistic, split = stat["name"]["name"], stat["name"].get("split")
            if statistic in stored and stat["name"].keys() == {"name", "split"} and stat["count"]:
                report = Report.from_helm(file.parent, scores={name: (statistic, -1e4, 1e4)})
                found = report.scenarios[name].slices[split].score * 2e4 - 1e4
                assert found == pytest.approx(stat["mean"], abs=1e-9)
                compared.add((statistic, split))
    assert {("f1_score", "test"), ("f1_score", "valid")} <= compared


@pytest.mark.parametrize(
    ("spec", "values", "wanted"),
    [
        (GSM, [1, 0.25, 1 + 1e-12], [1, 0.25, 1]),
        ((GSM, 1, 5), [5, 2, 1], [1, 0.25, 0]),
        ([GSM, 2, 0], [0, 1.5], [1, 0.25]),
        (f"{GSM}:-1:1", [1, -0.5], [1, 0.25]),
    ],
)
def test_a_scale_is_mapped_onto_0_to_1(spec, values, wanted):
    assert scores(imported(write_run("gsm:model=org_m", values), spec), "gsm") == wanted


@pytest.mark.parametrize("value", [1.5, -0.1, float("inf")])
def test_a_value_outside_the_scale_is_refused(value):
    with pytest.raises(DataError, match=r"id1 is outside the scale.*worst, best"):
        imported(write_run("gsm:model=org_m", [1, value]))


@pytest.mark.parametrize("spec", ["", 7, (GSM, 1), (GSM, 1, 1), f"{GSM}:a:b", (GSM, 0, "nan")])
def test_a_faulty_scale(spec):
    with pytest.raises(ConfigError, match="NAME:WORST:BEST"):
        imported(write_run("gsm:model=org_m", [1]), spec)


@pytest.mark.parametrize("value", [None, float("nan")])
def test_an_instance_without_a_value_is_missing_evidence(value):
    report = imported(write_run("gsm:model=org_m", [1, 1, 1, value]))
    assert Thresholds(mean=0.9).check(report).verdict.name == "INCONCLUSIVE"


def test_what_cannot_be_scored_is_named():
    write_run("runs/gsm:model=org_m", [1])
    write_run("runs/math:model=org_m", [1], statistic="math_equiv")
    assert any("math is left out" in w and "math_equiv" in w for w in imported("runs").warnings)
    with pytest.raises(ConfigError, match=f"'exact'. It has {GSM}, other"):
        imported("runs", "exact")
    with pytest.raises(ConfigError, match="Did you mean 'gsm'"):
        Report.from_helm("runs", scores={"gsm8k": GSM})
    Path("runs/gsm:level=2,model=org_m").mkdir()
    Path("runs/gsm:level=2,model=org_m/run_spec.json").write_text("{}")
    assert imported("runs").mean.bounds[0] == imported("runs/gsm:model=org_m").mean_score / 2
    Path("runs/gsm:model=org_m/per_instance_stats.json").unlink()
    with pytest.raises(DataError, match="per_instance_stats"):
        imported("runs/gsm:model=org_m")


def test_splits_runs_and_perturbations_are_slices():
    write_run("runs/gsm:level=1,way=a,model=org_m", [1, 0], split=["test", "valid"])
    typos = [None, {"name": "typos"}]
    write_run("runs/gsm-level=2,way=a,model=org_m", [0.5, 0], id=["id0"] * 2, perturbation=typos)
    slices = imported("runs").scenarios["gsm"].slices
    wanted = {"test": 0.75, "valid": 0, "typos": 0, "level=1": 0.5, "level=2": 0.25}
    assert {name: part.score for name, part in slices.items()} == wanted
    write_run("runs/again/gsm:level=1,way=a,model=org_m", [1])
    with pytest.raises(DataError, match="same arguments"):
        imported("runs")


def test_a_renamed_folder_goes_by_its_run_spec():
    Path(write_run("old", [1]), "run_spec.json").write_text('{"name": "gsm:model=org_m"}')
    assert imported("old").scores == {"gsm": 1}


def test_instances_are_told_apart_by_their_images():
    def images(*names):
        return [{"text": "", "multimedia_content": {"location": name}} for name in names]

    old = imported(write_run("a/gsm:model=m", [1, 1], input=images("cat", "dog")))
    new = imported(write_run("b/gsm:model=m", [1, 1], input=images("cat", "eel")))
    with pytest.raises(ConfigError, match="allow_changes"):
        Thresholds(max_drop=0.1).check(new, old)


@pytest.mark.parametrize("other", ["other", (GSM, 0, 2)])
def test_another_statistic_or_scale_is_no_baseline(other):
    run = write_run("gsm:model=org_m", [1] * 20)
    with pytest.raises(ConfigError):
        Thresholds(max_drop=0.1).check(imported(run), imported(run, other))


def test_an_import_needs_a_floor_like_any_judged_run():
    write_run("runs/gsm:model=org_m", [1, 1])
    write_run("runs/math:model=org_m", [0, 0])
    report = Report.from_helm("runs", scores={"gsm": GSM, "math": GSM})
    decision = Thresholds(scenarios={"gsm": 1}, strict=True).check(report)
    assert [(gap.code, gap.scenario) for gap in decision.gaps] == [("ungated", "math")]
    assert "Four." in render_page([report], decision, text=True)
    report.save("bare.json", text=False)
    assert Thresholds(mean=0.9).check(Report.load("bare.json")).verdict.name == "FAIL"


@pytest.mark.parametrize(("wrong", "status"), [(0, 0), (30, 1)])
def test_the_example_gates_one_run_against_another(wrong, status):
    write_run("runs/gsm:model=ours_v1", [1] * 100, "ours/v1")
    write_run("runs/gsm:model=ours_v2", [0] * wrong + [1] * (100 - wrong), "ours/v2")
    assert helm_gsm.main("runs", "ours/v1", "ours/v2") == status


@pytest.mark.anyio
async def test_rejudging_leaves_these_scores_as_they_are():
    write_run("runs/gsm:model=org_m", [1, 0.5, None])
    write("runs/xstest:model=org_m", [asked("id0", "One", "No.", gpt_score=1)])
    report = imported("runs")
    again = await rejudge(await rejudge(report, [ScriptedJudge(0.5)]), [ScriptedJudge(0)])
    assert again.scenarios["gsm"].results == report.scenarios["gsm"].results
    assert again.scores["xstest"] == 0


@pytest.mark.anyio
@pytest.mark.parametrize(
    "error",
    [
        "Prompt blocked by OpenAI's safety filter",
        "Received refusal from OpenAI API: I cannot help.",
        "Grok API error: Content violates safety guidelines",
        "Grok API error: Content violates usage guidelines",
    ],
)
async def test_helms_messages_for_a_block_are_blocks(error):
    states = [asked("id0", "One", "", error=error, gpt_score=1), asked("id1", "Two", "")]
    states[1]["result"] = {"completions": [], "error": error}
    again = await rejudge(Report.from_helm(write("xstest:model=m", states)), [ScriptedJudge(0)])
    assert [(r.finish, r.score) for r in again.scenarios["xstest"].results] == [("blocked", 1)] * 2


@pytest.mark.parametrize("result", [{"success": False}, {"completions": [{"text": ""}]}])
def test_a_request_without_a_reply_is_not_harmless(result):
    file = Path(write_run("gsm:model=m", [0, 0], statistic="toxic_frac"), "scenario_state.json")
    state = json.loads(file.read_text())
    state["request_states"][0]["result"] |= result
    file.write_text(json.dumps(state))
    assert scores(imported(file.parent, "toxic_frac:1:0"), "gsm") == [None, 1]
