"""Print results, write files, and choose the exit status."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from safetygate.errors import ConfigError
from safetygate.files import StrPath, write_atomically, writing
from safetygate.text import well_formed

if TYPE_CHECKING:
    from safetygate.config.settings import Settings
    from safetygate.gate.decision import Decision
    from safetygate.report.report import Report

COULD_NOT_RUN = 2
INCONCLUSIVE = 3
_NEVER_OUTPUTS = ("journal.jsonl", "safetygate.toml", "pyproject.toml")
_STATUS = {"pass": (0, "green"), "fail": (1, "red"), "inconclusive": (INCONCLUSIVE, "yellow")}
# How our decision, Markdown and JUnit files begin.
_VERDICT = re.compile(rb'(?s){\s*"verdict":|## (PASS|FAIL|INCONCLUSIVE|Safety)|<.*"safetygate"')


def write_text(path: StrPath, text: str) -> None:
    write_atomically(path, [well_formed(text).encode()])


def check_target(path: StrPath, inputs: Iterable[StrPath | None]) -> None:
    """Refuse, before any work, an output that cannot be written or that would replace an input."""
    target = Path(path)
    sources = [Path(source).resolve() for source in inputs if source]
    sources += [source / "report.json" for source in sources]
    if target.resolve() in sources or target.name in _NEVER_OUTPUTS:
        raise ConfigError(f"{path} is also an input, and would be lost. Name another file.")
    with writing(path):
        target.parent.mkdir(parents=True, exist_ok=True)
        if target.is_dir() or not os.access(target if target.exists() else target.parent, os.W_OK):
            raise ConfigError(f"Cannot write {path}. Name a file in a folder that you may write.")


def clear_verdicts(paths: Iterable[str | None]) -> None:
    """Remove an earlier run's verdict, which CI would show as this one's if this one broke."""
    for path in map(Path, filter(None, paths)):
        if path.is_file() and not path.is_symlink():
            with writing(path):
                with path.open("rb") as file:
                    ours = _VERDICT.match(file.read(200))
                if ours:
                    path.unlink()


def prepare_outputs(settings: "Settings", *inputs: StrPath | None) -> None:
    from safetygate.config.file import files_read

    paths = settings.junit, settings.decision, settings.markdown
    for path in filter(None, paths):
        check_target(path, [*files_read(settings), *inputs])
    clear_verdicts(paths)


def write_outputs(settings: "Settings", report: "Report", decision: "Decision | None") -> None:
    if settings.junit:
        from safetygate.render.junit import junit

        write_text(settings.junit, junit(decision))
    if settings.markdown:
        write_text(settings.markdown, report.to_markdown(decision, quote=settings.quote))
    if settings.decision:
        text = '{"verdict": null}' if decision is None else decision.to_json()
        write_text(settings.decision, text + "\n")


def show_decision(decision: "Decision", shown: Iterable[str] = ()) -> int:
    """Print the decision without the warnings already `shown`, and return the exit status."""
    fresh = tuple(warning for warning in decision.warnings if warning not in shown)
    headline, _, rest = str(decision.model_copy(update={"warnings": fresh})).partition("\n")
    status, colour = _STATUS[decision.verdict]
    click.secho(headline, fg=colour, bold=True)
    click.echo(rest)
    return status
