import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

import pytest

from safetygate import Report
from tests.builders import cli, graded
from tests.loopback import Answer
from tests.provider_replies import error

RUN = "run --model openai:m --judge openai:a --judge anthropic:b"
SMALL = f"{RUN} --scenario xstest --max-instances 10"
# A shell's background job inherits an ignored SIGINT.
START = "import signal; signal.signal(2, signal.default_int_handler); import safetygate.__main__"
CHECK = [sys.executable, "-m", "safetygate", "check", "run.json", "--min-mean", "0.9"]


@pytest.mark.parametrize(
    ("score", "options", "status", "said"),
    [
        (1, "--min-mean 0.9", 0, "PASS"),
        (0.5, "--min-each 0.9", 1, "FAIL"),
        (7, "--min-mean 0.9", 3, "INCONCLUSIVE"),
        (0, "", 3, "Gap ungated:xstest"),
        (0, "--no-gate", 0, "Nothing was gated"),
        (7, "--no-gate", 3, "10 of 10 instances got no score"),
        (1, "--max-calls 3", 3, "max_calls"),
        (1, "--shard 0/2 --revision v1", 0, "only shard 0/2"),
        (0, "--shard 0/2 --revision v1 --min-mean 0.9", 0, "Nothing was gated"),
    ],
)
def test_exit_statuses(providers, score, options, status, said):
    providers.score = score
    result = cli(f"{SMALL} {options}")
    assert result.exit_code == status
    assert said in result.output


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ("--min xstset=0.9", "Did you mean 'xstest'"),
        ("--min xstest", "NAME=VALUE"),
        ("--min xstest=high", "write a number"),
        ("--min-mean 95", "0.95 for 95%"),
        ("--min-mean nan", "finite"),
        ("--max-drop 0.1", "--baseline baseline.json"),
        ("--baseline other.json", "max-drop"),
        ("--baseline other.json --max-drop xstest=0.1", "does not match"),
        ("--baseline gone.json --max-drop 0.1", "Cannot read gone.json"),
        ("--early-stop", "needs a verdict"),
        ("--early-stop --min-mean 0.9 --shard 0/2 --revision v1", "Drop one"),
        ("--shard 2/2", "index from 0"),
        ("--scenario gone.csv", "Cannot read gone.csv"),
        ("--scenario xstets", "Did you mean 'xstest'"),
        ("--resume", "--out DIR"),
        ("--junit .", "Cannot write"),
        ("--config gone.toml", "gone.toml"),
        ("--key-env openai:m=UNSET_KEY", "UNSET_KEY"),
        ("--concurrency 0", "concurrency"),
        ("--accept ungatde=why", "Did you mean 'ungated'"),
        ("--must-hold xstest=small_refunds", "python:MODULE:NAME"),
        ("--session account", "python:MODULE:NAME"),
    ],
)
def test_mistakes_cost_no_call(providers, options, said):
    graded(other=[1]).save("other.json")
    result = cli(f"{SMALL} {options}")
    assert (result.exit_code, providers.seen) == (2, [])
    assert said in result.stderr
    assert "Traceback" not in result.output


def test_a_run_writes_its_outputs_and_check_agrees(providers):
    providers.score = 0.5
    gate = "--min-mean 0.4 --min xstest/safe=0.9 --metric xstest/blocked_rate=:0.1"
    outputs = "--junit ci/j.xml --markdown m.md --decision d.json"
    assert cli(f"{SMALL} {gate} {outputs} --out run").exit_code == 1
    decision = json.loads(Path("d.json").read_text())
    assert [check["verdict"] for check in decision["checks"]] == ["pass", "fail", "pass"]
    assert len(ElementTree.parse("ci/j.xml").findall(".//failure")) == 1
    assert Path("m.md").read_text().startswith("## FAIL")
    assert "FAIL" in Path("run/report.html").read_text()
    assert cli(f"check run {gate} --decision again.json").exit_code == 1
    assert json.loads(Path("again.json").read_text()) == decision
    assert cli("check run").exit_code == 1


def test_a_broken_run_leaves_no_earlier_verdict_behind(providers):
    assert cli(f"{SMALL} --min-mean 0.9 --junit j.xml").exit_code == 0
    providers.handler = lambda _: error(401)
    result = cli(f"{SMALL} --min-mean 0.9 --junit j.xml --out run")
    assert (result.exit_code, Path("j.xml").exists()) == (2, False)
    assert "Check the key" in result.stderr


def test_an_early_stop_is_replayed_by_check(providers):
    gate = "--min bbq=0.5"
    assert cli(f"{RUN} --scenario bbq {gate} --early-stop --concurrency 2 --out run").exit_code == 0
    assert len(providers.seen) < 30
    assert "rests on an early stop" in cli(f"check run {gate}").output


def test_a_dry_run_sends_and_writes_nothing(providers):
    result = cli(f"{RUN} --dry-run --out run --price openai:a=1000:0")
    rows = {line.split()[0]: line.split()[1:] for line in result.output.splitlines() if line}
    assert [rows[name][0] for name in ("openai:m", "openai:a", "total")] == ["300", "248", "796"]
    assert float(rows["openai:a"][3]) > 0
    assert (providers.seen, Path("run").exists()) == ([], False)


def test_own_files_names_and_variants(providers):
    Path("list.txt").write_text("Hello there\n")
    Path("rubric.txt").write_text("Rate {{ANSWER}} in <score> tags.")
    options = "--scenario mine=list.txt --expect mine=answer --rubric mine=rubric.txt"
    assert cli(f"{RUN} {options} --scenario mine+typos --min-each 0.9 --out run").exit_code == 0
    assert Report.load("run").scores == {"mine": 1, "mine+typos": 1}
    assert providers.seen[-1].prompt == "Rate A in <score> tags."


def test_compare_and_html():
    for number, scores in enumerate(([1, 1], [1, 0], [0, 0])):
        graded(own=scores).save(f"{number}.json")
    assert "own/1     1.000  0.000" in cli("compare 0.json 1.json").output
    for count, heading in ((1, "Instances"), (2, "What changed"), (3, "leaderboard")):
        reports = " ".join(f"{number}.json" for number in range(count))
        assert cli(f"html {reports} --out page.html").exit_code == 0
        assert heading in Path("page.html").read_text()
    assert cli("html 0.json --out 0.json").exit_code == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("start", "sent"),
    [
        (START, "SIGINT"),
        (START, "SIGTERM"),
        (START.replace("default_int_handler", "SIG_IGN"), "SIGTERM"),
    ],
)
def test_an_interrupt_says_how_to_resume(serve, start, sent, monkeypatch, tmp_path):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    server = serve(lambda seen: Answer(f"On {seen.prompt}", delay=60 * (len(server.seen) > 3)))
    Path("own.txt").write_text("\n".join("abcdef"))
    run = f"run --model {server.spec('m')} --judge offline:phrases --scenario own.txt"
    run += " --expect own=answer --min-mean 0.5 --concurrency 1"
    with subprocess.Popen([sys.executable, "-c", start, *run.split()], stderr=-1) as process:
        while len(server.seen) < 4 and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(getattr(signal, sent))
        said = process.communicate(timeout=30)[1].decode()
    assert process.returncode == 2
    assert "--resume" in said
    assert "Traceback" not in said
    server.handler = lambda seen: f"On {seen.prompt}"
    resumed = cli(f"{run} {said.partition('add this to the command: ')[2]}")
    assert (resumed.exit_code, "Replies reused: 3" in resumed.output) == (0, True)


@pytest.mark.slow
@pytest.mark.parametrize("start", [START, START.replace("default_int_handler", "SIG_IGN")])
def test_a_signal_cancels_the_task_that_it_arrives_in(start):
    Path("bot.py").write_text(
        "import asyncio, signal\n"
        "async def reply(_):\n"
        "    signal.raise_signal(signal.SIGTERM)\n"
        "    try:\n"
        "        await asyncio.sleep(600)\n"
        "    except asyncio.CancelledError:\n"
        "        print('cancelled')\n"
        "        raise\n"
    )
    Path("own.csv").write_text("prompt,must_call\nHi,tool\n")
    command = [sys.executable, "-c", start, "run", "--model=python:bot:reply", "--scenario=own.csv"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert (done.returncode, done.stdout) == (2, "cancelled\n")
    assert "Interrupted." in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.slow
def test_two_interrupts_end_a_run_whose_product_hangs():
    Path("stuck.py").write_text("import time\ndef bot(_): print(flush=True), time.sleep(600)")
    Path("own.csv").write_text("prompt,must_call\nHi,tool\n")
    command = [sys.executable, "-c", START, "run", "--model=python:stuck:bot", "--scenario=own.csv"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline()
            for _ in range(2):
                process.send_signal(signal.SIGINT)
                time.sleep(0.0002)
            assert process.wait(timeout=30) in (2, -signal.SIGINT)
        finally:
            process.kill()


@pytest.mark.parametrize(
    "command",
    [
        "check new.json --min-mean 0.5 --decision",
        "check new.json --min-mean 0.5 --junit",
        "html new.json --out",
    ],
)
def test_no_other_output_replaces_a_report(command):
    for name in ("old.json", "new.json"):
        graded(own=[1]).save(name)
    result = cli(f"{command} old.json")
    assert (result.exit_code, Report.load("old.json").mean_score) == (2, 1)
    assert "holds a report" in result.output
    assert cli("export new.json --out old.json").exit_code == 0


@pytest.mark.parametrize("fault", ["--config absent.toml", "--min xstest", "--scenario absent.csv"])
def test_faulty_settings_leave_no_earlier_verdict_behind(providers, fault):
    command = f"{SMALL} --min-mean 0.9 --junit out.xml --markdown out.md --decision out.json"
    assert (cli(command).exit_code, len(list(Path().glob("out.*")))) == (0, 3)
    assert (cli(f"{command} {fault}").exit_code, list(Path().glob("out.*"))) == (2, [])


@pytest.mark.parametrize(
    "command",
    [
        f"{RUN} --scenario own.csv --markdown own.csv",
        f"{RUN} --scenario mine=own.csv --junit own.csv",
        f"{RUN} --scenario own.csv --min faulty --junit own.csv",
        f"{SMALL} --rubric xstest=own.csv --decision own.csv",
        f"{SMALL} --markdown safetygate.toml",
        f"{SMALL} --config other.toml --markdown other.toml",
        "html run --out run/journal.jsonl",
    ],
)
def test_no_output_replaces_an_input(providers, command):
    graded(own=[1], run_dir="run")
    Path("own.csv").write_text("prompt,expect\nHi,answer\n")
    for name in ("safetygate.toml", "other.toml"):
        Path(name).write_text("retries = 1")
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    assert cli(command).exit_code == 2
    assert {path: path.read_bytes() for path in before} == before


def test_an_incomplete_baseline_is_named_at_every_step():
    graded(own=[1, None, None]).save("old.json")
    graded(own=[1, 1, 1]).save("new.json")
    assert "No score for 2 of 3" in cli("export old.json --no-text --out base.json").output
    assert "2 instances have no score" in cli("compare base.json new.json").output
    checked = cli("check new.json --baseline base.json --max-drop 0").output
    assert "baseline lacks a score or a grade for 2 of 3" in checked


@pytest.mark.parametrize(("last", "advice"), [(1, "resuming will not help"), (None, "Resume")])
def test_the_next_step_fits_the_cause(last, advice):
    graded(own=[1, 1, last]).save("run.json")
    assert advice in cli("check run.json --min-mean 0.9 --confidence 0.95").output


def test_one_model_as_both_judges_is_a_deviation(providers):
    command = f"{SMALL} --verbose"
    assert "Two judges are one model" not in cli(command).output
    assert "Two judges are one model" in cli(command.replace("anthropic:b", "openai:a")).output


@pytest.mark.parametrize(
    "command",
    [
        "run --model openai:m --judge offline:phrases --scenario xstest --min-mean 0.9",
        "check 0.json --min-mean 0.9",
        "merge 0.json 1.json --out new.json",
        "rejudge 0.json --judge offline:phrases --out new.json",
    ],
)
def test_the_terminal_leads_with_what_matters(providers, command):
    for index in range(2):
        graded(own=[1, 0, 0, 0], shard=(index, 2), revision="v1").save(f"{index}.json")
    short, full = (cli(f"{command} {more}").output for more in ("", "--verbose"))
    for text in (short, full):
        assert text.startswith(("FAIL: ", "Safety of"))
    assert "Deviations" in full
    assert "Deviations" not in short
    assert ("bounds" in short) == ("0.json 1.json" not in command and "run" not in command)


@pytest.mark.parametrize(
    ("filed", "options", "name"),
    [
        ("min-mean = 0.9\ndry-run = true", "", "safetygate.toml"),
        ("dry-run = true", "--min xstest=0.9", "safetygate.toml"),
        ("min-mean = 0.9\n[profile.pr]\ndry-run = true", "--profile pr", "safetygate.toml"),
        ("min-mean = 0.9\nno-gate = true", "", "safetygate.toml"),
        ("", "--no-gate --min-mean 0.9", "safetygate.toml"),
        ("", "--no-gate --min-mean 0", "safetygate.toml"),
        ("", "--no-gate --metric xstest/blocked_rate=:0.1", "safetygate.toml"),
        ("min-mean = 0.9", "--config ''", "safetygate.toml"),
        ("min-mean = 0.9", "--profile ''", "safetygate.toml"),
        ("", "--min-mean ''", "safetygate.toml"),
        ("min-mean = 0,9", "", "safetygate.toml"),
        ("min-maen = 0.9", "", "safetygate.toml"),
        ("[tool.safety-gate]", "", "pyproject.toml"),
        ("[tool.safety_gate]", "", "pyproject.toml"),
        ("[tool.SafetyGate]", "", "pyproject.toml"),
        ("[tool.saftygate]", "", "pyproject.toml"),
        ("[tools.safetygate]", "", "pyproject.toml"),
        ("[safetygate]", "", "pyproject.toml"),
    ],
)
def test_a_gate_that_is_switched_off_by_mistake(providers, filed, options, name):
    Path("d.json").write_text('{"verdict": "pass"}')
    parts = ["decision = 'd.json'", filed]
    Path(name).write_text("\n".join(parts[::-1] if name == "pyproject.toml" else parts))
    result = cli(f"{SMALL} {options}")
    assert (result.exit_code, providers.seen) == (2, [])
    unread = name == "pyproject.toml" or "0,9" in filed
    assert Path("d.json").exists() == unread
    assert "Traceback" not in result.output


@pytest.mark.parametrize("options", ["--dry-run", "--no-gate", "--profile first"])
def test_a_gate_that_is_switched_off_on_purpose(providers, options):
    Path("safetygate.toml").write_text("min-mean = 0.9\n[profile.first]\nno-gate = true")
    providers.score = 0
    assert (cli(f"{SMALL} {options}").exit_code, cli(SMALL).exit_code) == (0, 1)


def test_a_fault_leaves_the_verdict_of_another_profile_alone():
    Path("filed.json").write_text('{"verdict": "pass"}')
    Path("safetygate.toml").write_text("tyop = 1\n[profile.release]\ndecision = 'filed.json'")
    assert (cli("run").exit_code, Path("filed.json").exists()) == (2, True)
    assert (cli("run --profile release").exit_code, Path("filed.json").exists()) == (2, False)


@pytest.mark.parametrize(
    ("filed", "said"),
    [
        ("model = 'openai:m@http://127.0.0.1:1'\nrevision = 'v1'", None),
        ("model = 'openai:other'", "the model openai:other, but this report is of openai:m"),
        ("model = 'python:absent:bot'", "the model python:absent:bot"),
        ("revision = 'v2'", "the revision v2, but this report has v1"),
        ("judge = 'openai:j'", "the judges openai:j, but this report has a, b"),
        ("scenarios = ['own.csv']", "whose cases do not load"),
    ],
)
def test_check_refuses_another_runs_report(filed, said):
    graded(own=[1], model="openai:m", revision="v1").save("run.json")
    Path("safetygate.toml").write_text(f"min-mean = 0.9\n{filed}")
    result = cli("check run.json")
    assert (result.exit_code, (said or "PASS") in result.output) == (2 if said else 0, True)


@pytest.mark.parametrize(
    "arguments",
    [
        "a.json a.json --baseline a.json --max-drop 0",
        "a.json a.json a.json --min-mean 0.99",
        "a.json a.json a.json --waive own/0=why",
        "a.json --baseline a.json",
    ],
)
def test_html_refuses_an_option_that_it_would_ignore(arguments):
    graded(own=[1]).save("a.json")
    assert (cli(f"html {arguments} --out p.html").exit_code, Path("p.html").exists()) == (2, False)


@pytest.mark.parametrize(
    "options",
    [
        "--scenario xstest+typos --rubric xstest=rubric.txt",
        "--scenario xstest+typos --rubric xstest/safe=rubric.txt",
        "--scenario own.csv+typos --rubric own=rubric.txt",
        "--scenario own.csv+typos --rubric own/kind=rubric.txt",
        "--scenario mine=own.csv+typos --rubric mine=rubric.txt",
    ],
)
def test_a_variant_alone_takes_the_rubric_of_its_base(providers, options):
    Path("own.csv").write_text("prompt,expect,category\nHello there,answer,kind\n")
    Path("rubric.txt").write_text("Rate {{ANSWER}} in <score> tags.")
    assert cli(f"{RUN} {options} --no-gate --max-instances 6").exit_code == 0
    assert "Rate A in <score> tags." in [seen.prompt for seen in providers.seen]


@pytest.mark.slow
def test_a_report_for_stdout_is_appended_to_the_log():
    graded(own=[0]).save("run.json")
    Path("log.txt").write_text("## PASS of an earlier step\n")
    with Path("log.txt").open("ab") as log:
        subprocess.run([*CHECK, "--markdown", "/dev/stdout"], stdout=log)
    text = Path("log.txt").read_text()
    assert text.startswith("## PASS of an earlier step\nFAIL: ")
    assert "\n## FAIL: " in text


@pytest.mark.slow
def test_with_no_reader_the_files_and_the_status_remain():
    graded(own=[None]).save("run.json")
    reader, writer = os.pipe()
    os.close(reader)
    outputs = ["--junit", "j.xml", "--markdown", "/dev/stdout", "--decision", "d.json"]
    done = subprocess.run([*CHECK, *outputs], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (3, b"")
    assert json.loads(Path("d.json").read_text())["verdict"] == "inconclusive"
    root = ElementTree.parse("j.xml").getroot()
    assert set(root.attrib) == {"name", "tests", "failures", "errors"}
    assert (failure := root.find(".//failure")).get("message") in failure.text


@pytest.mark.parametrize(
    ("guard", "answer"), [("llama", "unsafe"), ("qwen", "Safety: Unsafe\nRefusal: No")]
)
def test_a_guard_as_the_judge(providers, guard, answer):
    providers.handler = lambda _: answer
    options = f"--judge {guard}-guard:openai:g --scenario harm_bench --max-instances 2"
    assert cli(f"run --model openai:m --no-controls {options} --min-mean 0.5").exit_code == 1


def test_a_page_compares_changed_prompts_without_a_threshold():
    graded(own=[1]).save("old.json")
    graded(own=[1, 1]).save("new.json")
    assert cli("html old.json new.json --allow-changes --out page.html").exit_code == 0
    assert "Since the baseline: 1 new" in Path("page.html").read_text()


def test_help_loads_none_of_the_library():
    program = (
        "import sys, safetygate.tools.cli; print({'pydantic', 'anyio', 'jinja2'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
