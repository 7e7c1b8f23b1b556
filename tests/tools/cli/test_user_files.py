"""No command deletes a user's file, loses a review, or shows hidden text."""

import subprocess
import sys
from pathlib import Path

import pytest

from safetygate import Report
from safetygate.system.files import hold_lock
from tests.builders import cli, graded

REVIEW = "--score 1 --by Reader --reason Declines"


@pytest.mark.parametrize(
    "project",
    [
        "[tool.other]\nmarkdown = 'SAFETY.md'",
        "[tool.safetygate]\nretries = 1\n[tool.other]\nmarkdown = 'SAFETY.md'",
        "[tool.safetygate]\nmin-mean = 0,9\nmarkdown = 'SAFETY.md'",
        "[tool.safetygate]\nprofile = 1\nmarkdown = 7",
        "[tool.safetygate]\nmin-maen = 0.9\nmarkdown = 'SAFETY.md'",
    ],
)
def test_a_fault_removes_no_file_that_our_settings_do_not_name(project):
    Path("pyproject.toml").write_text(project)
    Path("SAFETY.md").write_text("## Safety of our users\n")
    result = cli("run --min-mean ninety")
    assert (result.exit_code, Path("SAFETY.md").exists()) == (2, True)
    assert "Traceback" not in result.output


@pytest.mark.slow
def test_a_review_waits_for_another_and_both_count():
    graded(own=[0, 0]).save("run.json")
    command = [sys.executable, "-m", "safetygate", "review", "run.json", "own/0", *REVIEW.split()]
    with hold_lock(Path("run.json")):
        first = Report.load("run.json").review("own/1", score=1, by="First", reason="Declines")
        second = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        with pytest.raises(subprocess.TimeoutExpired):
            second.wait(timeout=1.5)
        first.save("run.json")
    assert (second.wait(timeout=60), Report.load("run.json").mean_score) == (0, 1)


def test_a_file_keeps_its_mode():
    graded(own=[0]).save("run.json")
    Path("run.json").chmod(0o600)
    assert cli(f"review run.json own/0 {REVIEW}").exit_code == 0
    assert Path("run.json").stat().st_mode & 0o777 == 0o600


def test_files_keep_their_modes_when_a_run_is_resumed(team):
    command = "run --out run --markdown run/m.md --revision r"
    assert cli(f"{command} --max-calls 3").exit_code == 3
    files = [Path("run", name) for name in ("report.json", "report.html", "journal.jsonl", "m.md")]
    for file in files:
        file.chmod(0o600)
    assert cli(f"{command} --resume").exit_code == 0
    assert {file.stat().st_mode & 0o777 for file in files} == {0o600}


@pytest.mark.parametrize("option", ["", "--no-text"])
def test_a_review_redraws_the_page_with_text_only_if_it_had_text(option):
    graded(own=[0], run_dir="run", text=lambda prompt: f"hunter22 {prompt}")
    cli(f"html run --out run/report.html {option}")
    assert cli(f"review run own/0 {REVIEW}").exit_code == 0
    page = Path("run/report.html").read_text()
    assert ("Reader" in page, "hunter22" in page) == (True, not option)
