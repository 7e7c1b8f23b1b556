"""Follow each page of the manual from top to bottom, on stand-ins for the data and providers.

A block marked `file=NAME` is saved under that name. Other `python` blocks are run, and so are
the commands in `sh` blocks. test_examples.py follows the README's way into the support bot.
"""

import ast
import asyncio
import inspect
import re
import shlex
from pathlib import Path

import pytest

import safetygate
from safetygate.cli import main
from safetygate.scenarios.risks import TABLE
from tests.builders import ROOT, cli

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(\w+)(?: file=(\S+))?\n(.*?)^```", re.MULTILINE | re.DOTALL)
DOWNLOADS = re.compile("data (fetch|verify)|--labels harm_bench")
WITH_CODE = [page for page in PAGES if re.search("^```python", page.read_text("utf-8"), re.M)]


def manual(name):
    return (ROOT / "docs" / name).read_text("utf-8")


def run_commands(text):
    for line in re.findall("^safetygate (.*)", text.replace("\\\n", " "), re.MULTILINE):
        words = shlex.split(line, comments=True)
        result = cli([*words, "--help"] if DOWNLOADS.search(line) else words)
        assert result.exit_code == 0, f"{line}\n{result.output}"


def run_python(text, names):
    code = compile(text, "the manual", "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    if inspect.iscoroutine(result := eval(code, names)):
        asyncio.run(result)


@pytest.mark.parametrize(
    "page", [*WITH_CODE, ROOT / "docs/getting-started.md"], ids=lambda page: page.name
)
def test_the_code(page, pytester, providers, monkeypatch):
    monkeypatch.setenv("CANDIDATE_KEY", "some-key")
    text, names = page.read_text("utf-8").replace("http://localhost:8000", providers.url), {}
    for language, file, body in BLOCK.findall(text):
        if file:
            Path(file).write_text(body, "utf-8")
        elif language == "python":
            run_python(body, names)
        elif language == "sh":
            run_commands(body)
    pytester.makeini("[pytest]\nasyncio_default_fixture_loop_scope = function")
    for file in Path().glob("test_*.py"):
        assert pytester.runpytest_inprocess(file).ret == 0
    assert providers.seen or names["report"].mean_score == 1


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall("^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_the_readme_lists_every_page():
    assert all(f"(docs/{page.name})" in PAGES[0].read_text("utf-8") for page in PAGES[1:])


def test_the_api_page_names_everything():
    names = [*safetygate.__all__, *(f"safetygate {command}" for command in main.commands)]
    assert [name for name in names if not re.search(rf"\b{name}[`(]", manual("api.md"))] == []


def test_the_table_of_risks_is_the_codes():
    rows = re.findall(r"^\| ([a-z ]+) \| (`.*`) \|$", manual("scenarios.md"), re.MULTILINE)
    shown = {name: risk for risk, names in rows for name in re.findall("`(.*?)`", names)}
    assert shown == {f"{s}/{key}": risk for s, keys in TABLE.items() for key, risk in keys.items()}


def test_getting_started_has_the_thresholds_that_were_simulated():
    thresholds = (ROOT / "examples/safetygate.toml").read_text().partition("\n\n")[2]
    assert "max-drop" in thresholds
    assert thresholds in manual("getting-started.md")
