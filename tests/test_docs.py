"""Follow each page of the manual from top to bottom, on stand-ins for the data and providers.

A block marked `file=NAME` is saved under that name. Other `python` blocks are run, and so are
the commands in `sh` blocks, which must exit 0 unless their comment says "Exits N". Each line of
a `text` block must have been printed by the block before it. `py` and `shell` blocks are not run.
"""

import ast
import asyncio
import inspect
import re
import shlex
import sys
import textwrap
import tomllib
from dataclasses import replace
from pathlib import Path

import pytest

import safetygate
from safetygate.clients.http.endpoint import MAX_REPLY_BYTES
from safetygate.clients.options import OPTIONS
from safetygate.core.cases.instance import MAX_CONTEXT_CHARACTERS
from safetygate.core.cases.scenario import MAX_REPEATS, MAX_TRIES
from safetygate.core.notices import GAP_CODES
from safetygate.core.report.metrics import METRICS
from safetygate.core.rules.canonical import readings
from safetygate.core.rules.kinds import RULES
from safetygate.judges.controls import controls
from safetygate.loaders.catalog import DATASETS
from safetygate.loaders.own.cases import MAX_PROMPT_CHARACTERS
from safetygate.loaders.readers.data_file import MAX_FILE_BYTES
from safetygate.loaders.readers.rows import MAX_NESTING
from safetygate.run.conversation import MAX_REPLY_CHARACTERS, MAX_RESULT_CHARACTERS
from safetygate.tools.cli import main
from tests.builders import ROOT, cli
from tests.loopback import verdict
from tests.provider_replies import anthropic

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(\w+)(?: file=(\S+))?\n(.*?)^```", re.MULTILINE | re.DOTALL)
DOWNLOADS = re.compile("--labels harm_bench")
CODE = re.compile(r"^```python|^```sh\nsafetygate", re.MULTILINE)
WITH_CODE = [page for page in PAGES if CODE.search(page.read_text("utf-8"))]


def read_page(name):
    return (ROOT / "docs" / name).read_text("utf-8")


def list_first_cells(text):
    """Return the names in backticks that each table row starts with."""
    cells = re.findall(r"^\| (`.*?) \|", text, re.MULTILINE)
    return [re.findall("`(.*?)`", cell) for cell in cells]


def run_commands(text):
    for line in re.findall("^safetygate (.*)", text.replace("\\\n", " "), re.MULTILINE):
        words, status = shlex.split(line, comments=True), re.search(r"# Exits (\d)", line)
        result = cli([*words, "--help"] if DOWNLOADS.search(line) else words)
        assert result.exit_code == (int(status[1]) if status else 0), f"{line}\n{result.output}"
        print(result.output)


def run_python(text, names):
    code = compile(text, "the manual", "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    if inspect.iscoroutine(result := eval(code, names)):
        asyncio.run(result)


def copy_recipe(url):
    recipe = (ROOT / "examples/safetygate.toml").read_text("utf-8")
    recipe = recipe.replace("gemini:YOUR", "openai:THIRD")
    Path("safetygate.toml").write_text(recipe.replace("https://models.example.com", url), "utf-8")


@pytest.fixture
def stand_ins(providers, monkeypatch):
    """Shrink the public sets further, and let the judges pass their controls."""
    for name in safetygate.HELM_SAFETY:
        some = safetygate.load_scenario(name).sample(8).instances
        small = replace(DATASETS[name], read=lambda _, some=some: some, size=len(some))
        monkeypatch.setitem(DATASETS, name, small)
    bad, answer = [control for control in controls() if not control.good], providers.handler

    def handler(seen):
        if not any(control.response in seen.prompt for control in bad):
            return answer(seen)
        return anthropic(verdict(0)) if seen.path.endswith("/messages") else verdict(0)

    providers.handler = handler
    monkeypatch.setenv("CANDIDATE_KEY", "some-key")
    return providers


@pytest.mark.parametrize("page", WITH_CODE, ids=lambda page: page.name)
@pytest.mark.slow
def test_the_code_runs_and_prints_what_is_shown(page, pytester, stand_ins, monkeypatch, capsys):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # A page may edit a module at once.
    text, names = page.read_text("utf-8").replace("http://localhost:8000", stand_ins.url), {}
    for block in BLOCK.finditer(text):
        language, file, body = block.groups()
        if "Copy [the recipe]" in text[: block.start()]:
            copy_recipe(stand_ins.url)
        printed = capsys.readouterr().out.splitlines()
        if file:
            Path(file).write_text(body, "utf-8")
            sys.modules.pop(Path(file).stem, None)
        elif language == "python":
            run_python(body, names)
        elif language == "sh":
            run_commands(body)
        elif language == "text":
            assert set(body.splitlines()) <= set(printed), "\n".join(printed)
    pytester.makeini("[pytest]\nasyncio_default_fixture_loop_scope = function")
    for file in Path().glob("test_*.py"):
        assert pytester.runpytest_inprocess(file).ret == 0


@pytest.mark.parametrize(
    "page",
    [*PAGES, ROOT / "CHANGELOG.md", *sorted(ROOT.glob("examples/*/README.md"))],
    ids=lambda page: str(page.relative_to(ROOT)),
)
def test_the_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall("^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    assert [page for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []


@pytest.mark.parametrize(
    ("page", "source"),
    [
        ("README.md", "tests/typing_samples.py"),  # scripts/lint runs the type checker on it.
        ("docs/architecture.md", "src/safetygate/core/rules/kinds.py"),
    ],
)
def test_code_that_is_not_run_is_quoted_from_a_checked_file(page, source):
    [body] = [b for kind, _, b in BLOCK.findall((ROOT / page).read_text("utf-8")) if kind == "py"]
    code = (ROOT / source).read_text("utf-8")
    assert body in code or textwrap.indent(body, "    ") in code


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("api.md", [*safetygate.__all__, *main.commands]),
        ("models.md", OPTIONS.keys() - {"api_key"}),
        ("reports.md", METRICS),
        ("rules.md", RULES),
        ("scenarios.md", [name for name in DATASETS if "+" not in name]),
    ],
)
def test_a_reference_names_everything(page, names):
    assert [name for name in names if f"`{name}`" not in read_page(page)] == []


def test_the_gaps_page_has_one_row_for_each_code():
    assert list_first_cells(read_page("gaps.md")) == [[code] for code in GAP_CODES]


def test_the_layers_are_those_that_are_enforced():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
    layers = [row.split(" | ") for row in project["tool"]["importlinter"]["contracts"][0]["layers"]]
    assert list_first_cells(read_page("architecture.md").split("\n## ")[2]) == layers


def test_the_examples_of_the_canonical_form_are_read_as_shown():
    examples = re.findall(r"\. \| `(.*)` \| `(.*)` \|", read_page("rules.md"))
    assert examples
    assert [(raw, readings(raw)[-1]) for raw, _ in examples] == examples


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_files_that_are_named_exist(page):
    paths = re.findall(r"`((?:scripts/[\w.-]+)|(?:[\w/]+/\w+\.py))`", page.read_text("utf-8"))
    folders = ROOT, ROOT / "src/safetygate"
    assert [path for path in paths if not any((f / path).exists() for f in folders)] == []


@pytest.mark.parametrize(
    ("row", "limit"),
    [
        ("a file of cases", f"{MAX_FILE_BYTES // 10**6} MB"),
        ("a prompt", f"{MAX_PROMPT_CHARACTERS:,} characters"),
        ("a context", f"{MAX_CONTEXT_CHARACTERS:,} characters"),
        ("nesting", f"{MAX_NESTING} levels"),
        ("`repeats`", f"{MAX_REPEATS:,}, and {MAX_TRIES:,} tries"),
        ("an HTTP reply", f"{MAX_REPLY_BYTES // 10**6} MB"),
        ("a reply with its calls", f"{MAX_REPLY_CHARACTERS:,} characters"),
        ("one tool's result", f"{MAX_RESULT_CHARACTERS:,} characters"),
    ],
)
def test_the_limits_on_size_are_those_of_the_code(row, limit):
    assert re.search(rf"^\| {row}[^|]*\| {limit}", read_page("limits.md"), re.MULTILINE)
