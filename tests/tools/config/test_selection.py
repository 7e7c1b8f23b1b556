from safetygate import Grade, evaluate_safety_sync
from safetygate.testing import ScriptedJudge
from safetygate.tools.config.selection import list_failed
from tests.builders import echo, prompts


def test_a_partial_run_failed_the_cases_that_had_lost_points_when_it_stopped():
    judges = [ScriptedJudge(1, name="a"), ScriptedJudge(1, name="b")]
    report = evaluate_safety_sync(
        echo(), judges=judges, scenarios=[prompts(6)], shard=(0, 2), revision="v1"
    )
    scenario = report.scenarios["own"]
    broke, low, high = (result for result in scenario.results if result.score == 1)

    def regrade(result, first, second):
        grades = Grade(judge="a", score=first), Grade(judge="b", score=second, asked=second == 0)
        bounds = first / 2, (first + (second is None)) / 2
        return result.model_copy(update={"grades": grades, "score": first, "bounds": bounds})

    results = regrade(broke, 0, 0), regrade(low, 0, None), regrade(high, 1, None)
    stopped = {"own": scenario.model_copy(update={"results": results})}
    failed = list_failed(report.model_copy(update={"scenarios": stopped}))
    assert failed == {f"own/{broke.id}", f"own/{low.id}"}
