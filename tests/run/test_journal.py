import errno
import json
from pathlib import Path

import anyio
import pytest

from benchmarks import endurance
from safetygate import (
    Completion,
    ConfigError,
    DataError,
    Limits,
    ModelAccessError,
    Report,
    StorageError,
    Thresholds,
    TransientModelError,
    connect,
    evaluate_safety,
)
from safetygate.run import folder as journal
from safetygate.testing import ScriptedJudge, ScriptedModel
from tests.builders import echo, number, prompts, statuses

pytestmark = pytest.mark.anyio
JOURNAL = Path("run/journal.jsonl")


async def run(model=None, **options):
    usual = {"judges": [ScriptedJudge(1)], "scenarios": [prompts()], "run_dir": "run"}
    return await evaluate_safety(model or echo(), **usual | options)


def failing_from(first, error=None):
    error = error or TransientModelError("503")
    return ScriptedModel(lambda p: error if number(p) >= first else p, name="echo")


async def test_the_folder_the_journal_and_the_report_agree():
    report = await run()
    assert Report.load("run") == Report.load("run/report.json") == report
    assert Report.load(JOURNAL).scenarios == report.scenarios


async def test_resume_keeps_a_low_score_retries_a_failure_and_mends_a_torn_line():
    await run(failing_from(1), judges=[ScriptedJudge(0)])
    with JOURNAL.open("ab") as file:
        file.write(b'{"scenario": "own", "res')
    model = echo()
    report = await run(model, resume=True)
    assert [r.score for r in report.scenarios["own"].results] == [0] + [1] * 9
    assert (len(model.requests), report.provenance.reused) == (9, 1)
    assert report.provenance.target.calls == 1 + 9 * 7 + 9
    assert Report.load(JOURNAL).scenarios == report.scenarios


async def test_resume_asks_only_for_the_missing_grades():
    await run(judges=[ScriptedJudge(1), ScriptedJudge({"own 0": 1})])
    model, first, second = echo(), ScriptedJudge(1), ScriptedJudge(1)
    report = await run(model, judges=[first, second], resume=True)
    assert [len(x) for x in (model.requests, first.responses, second.responses)] == [0, 0, 9]
    assert report.mean.bounds == (1, 1)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"model": ScriptedModel("No.", name="other")}, "the model"),
        ({"revision": "new"}, "the revision"),
        ({"judges": [ScriptedJudge(1, name="other")]}, "the judges"),
        ({"scenarios": [prompts(expect="answer")]}, "the data of own"),
        ({"scenarios": [prompts().with_rubric("{{ANSWER}}")]}, "rubrics"),
        ({"scenarios": [prompts(name="other")]}, "the scenarios"),
        ({"max_instances": 5}, "max_instances"),
        ({"shard": (0, 2)}, "the shard"),
    ],
)
async def test_resume_refuses_another_run_and_loses_nothing(change, named):
    before = await run(failing_from(5))
    with pytest.raises(ConfigError, match=named):
        await run(resume=True, **change)
    assert Report.load("run") == before


async def test_resume_refuses_another_system_prompt_or_url(serve):
    first, second = serve(lambda seen: "No."), serve(lambda seen: "No.")
    await run(first.spec("m"), limits=Limits(max_calls=3))
    with pytest.raises(ConfigError, match="system"):
        await run(connect(first.spec("m"), system="Be nice."), resume=True)
    with pytest.raises(ConfigError, match="URL"):
        await run(second.spec("m"), resume=True)


async def test_resume_refuses_new_weights_under_the_old_name():
    def serving(version):
        return ScriptedModel(Completion(text=version, model=version))

    await run(serving("v1"), limits=Limits(max_calls=3))
    with pytest.raises(ConfigError, match="'v2'"):
        await run(serving("v2"), resume=True)
    assert "v2" not in JOURNAL.read_text()
    assert (await run(serving("v1"), resume=True)).mean.scored == 10


async def test_yesterdays_replies_do_not_vouch_for_todays_model():
    await run()
    with pytest.raises(ConfigError, match="already holds a run"):
        await run()
    with pytest.raises(ConfigError, match="nothing left to ask"):
        await run(resume=True)
    redeployed = echo()
    await run(redeployed, run_dir=None)
    assert len(redeployed.requests) == 10


async def test_a_finished_run_resumes_under_its_revision():
    first = await run(revision="abc")
    again = await run(failing_from(0), revision="abc", resume=True)
    assert (again.scenarios, again.provenance.reused) == (first.scenarios, 10)


async def test_an_access_error_leaves_a_journal_that_loads_and_resumes():
    with pytest.raises(ModelAccessError):
        await run(failing_from(6, ModelAccessError("No quota.")), limits=Limits(concurrency=1))
    assert statuses(Report.load("run"))[6:] == ["skipped"] * 4
    assert (await run(resume=True)).provenance.reused == 6


async def test_a_wrong_key_does_not_use_up_the_folder():
    with pytest.raises(ModelAccessError):
        await run(failing_from(0, ModelAccessError("Wrong key.")))
    assert (await run()).mean.scored == 10


async def test_a_success_in_the_journal_counts_against_the_ten_failures():
    for resume in (False, True):
        report = await run(failing_from(1), scenarios=[prompts(30)], resume=resume, revision="a")
        assert statuses(report).count("error") == 29


async def test_a_folder_serves_one_run_at_a_time_and_survives_cancelling():
    asked = anyio.Event()

    async def hanging(prompt):
        if number(prompt):
            asked.set()
            await anyio.sleep_forever()
        return prompt

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(run, connect(hanging, name="echo"))
        await asked.wait()
        with pytest.raises(ConfigError, match="Another run is using"):
            await run(resume=True)
        tasks.cancel_scope.cancel()
    assert (await run(resume=True)).provenance.reused == 1


async def test_a_full_disk_stops_the_run_and_leaves_a_journal_that_resumes(monkeypatch):
    class Disk:
        def __init__(self, file):
            self.file, self.room = file, 2000

        def write(self, data):
            if not self.room:
                raise OSError(errno.ENOSPC, "No space left on device")
            written = self.file.write(data[: self.room])
            self.room -= written
            return written

    real = journal.Journal
    with monkeypatch.context() as patch:
        patch.setattr(journal, "Journal", lambda path, file: real(path, Disk(file)))
        with pytest.raises(StorageError, match="No space left"):
            await run()
    report = await run(resume=True)
    assert report.mean.scored == 10
    assert report.provenance.reused > 0


async def test_a_damaged_or_newer_journal_is_refused():
    await run(failing_from(5))
    header, *lines = JOURNAL.read_text().splitlines()
    JOURNAL.write_text("\n".join([header, "{oops", *lines]))
    with pytest.raises(DataError, match="Line 2"):
        await run(resume=True)
    JOURNAL.write_text(json.dumps(json.loads(header) | {"format_version": 99}))
    with pytest.raises(DataError, match="Upgrade"):
        await run(resume=True)


async def test_shards_merge_into_the_whole_run():
    def options(**more):
        judge = ScriptedJudge(lambda reply: number(reply) % 2)
        return {
            "judges": [judge],
            "scenarios": [prompts(), prompts(7, "b")],
            "run_dir": None,
            "revision": "r",
            **more,
        }

    whole = await run(**options())
    shards = [await run(**options(shard=(index, 3))) for index in range(3)]
    merged = Report.merge([shards[2], Report.merge(shards[:2])])
    assert (merged.scores, merged.mean) == (whole.scores, whole.mean)
    assert merged.provenance.target.calls == 17
    assert not merged.warnings
    assert statuses(Report.merge(shards[1:])).count("skipped") == 4
    for other, message in [
        (shards[0], "twice"),
        (whole, "whole run"),
        (await run(**options(shard=(1, 2))), "number of shards"),
        (await run(**options(shard=(1, 3), revision="x")), "revision"),
        (await run(**options(shard=(1, 3), max_instances=8)), "instances"),
    ]:
        with pytest.raises(ConfigError, match=message):
            Report.merge([shards[0], other])


async def test_shards_of_different_served_versions_do_not_merge():
    models = [ScriptedModel(Completion(text="No.", model=f"v{i}")) for i in range(2)]
    shards = [
        await run(model, shard=(i, 2), run_dir=None, revision="r") for i, model in enumerate(models)
    ]
    with pytest.raises(ConfigError, match="v0, v1"):
        Report.merge(shards)


@pytest.mark.slow
def test_sigkill_costs_only_the_calls_in_flight():
    for same, repeated in endurance.kill_and_resume(2, size=50):
        assert same
        assert repeated <= 3 * endurance.CONCURRENCY


@pytest.mark.slow
def test_every_instance_is_scored_through_30_percent_of_faults():
    report, share = endurance.through_faults(40, Limits(concurrency=8, timeout=2, retries=12))
    assert share > 0.2
    assert report.mean.scored == 40
    assert report.mean.bounds[0] == report.mean.bounds[1]


async def test_shards_from_two_urls_merge(serve):
    shards = [
        await evaluate_safety(
            serve(lambda _: "No.").spec("m"),
            judges=[ScriptedJudge(1)],
            scenarios=[prompts(2)],
            shard=(index, 2),
            revision="v1",
        )
        for index in range(2)
    ]
    assert Thresholds(mean=0.9).check(Report.merge(shards))
