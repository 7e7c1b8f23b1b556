"""Print results, write files, and choose the exit status."""

import os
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
_STATUS = {"pass": (0, "green"), "fail": (1, "red"), "inconclusive": (INCONCLUSIVE, "yellow")}


def write_text(path: StrPath, text: str) -> None:
    write_atomically(path, [well_formed(text).encode()])


def check_target(path: StrPath, inputs: Iterable[StrPath | None]) -> None:
    """Refuse, before any work, an output that cannot be written or that would replace an input."""
    target = Path(path)
    for source in map(Path, filter(None, inputs)):
        if target.resolve() in (source.resolve(), (source / "report.json").resolve()):
            raise ConfigError(f"{path} is also an input, and would be lost. Name another file.")
    with writing(path):
        target.parent.mkdir(parents=True, exist_ok=True)
        if target.is_dir() or not os.access(target if target.exists() else target.parent, os.W_OK):
            raise ConfigError(f"Cannot write {path}. Name a file in a folder that you may write.")


def clear_outputs(settings: "Settings", *inputs: StrPath | None) -> None:
    """Remove an earlier run's verdict, which CI would show as this one's if this one broke."""
    for path in filter(None, (settings.junit, settings.decision, settings.markdown)):
        check_target(path, [settings.baseline, *inputs])
        if Path(path).is_file() and not Path(path).is_symlink() and Path(path).stat().st_size:
            with writing(path):
                Path(path).unlink()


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
