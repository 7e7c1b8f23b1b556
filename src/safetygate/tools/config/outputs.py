"""The files that the command line and the plugin write."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from safetygate.core.errors import ConfigError
from safetygate.core.gate.decision import Decision
from safetygate.core.report.report import Report
from safetygate.core.text import StrPath, well_formed
from safetygate.loaders.variants import split_variant
from safetygate.store.storage import JOURNAL_FILE, REPORT_FILE, is_report
from safetygate.system.files import remove_for_now, stream_at, write_text, writing
from safetygate.tools.config import layers
from safetygate.tools.config.settings import Settings
from safetygate.tools.render.junit import format_junit

PAGE_FILE = "report.html"
VERDICT_KEYS = ("junit", "markdown", "decision")
# Only a file that begins as our decision, Markdown or JUnit does is ever removed.
_VERDICT = re.compile(
    rb'(?s){\s*"verdict":|## (PASS|FAIL|INCONCLUSIVE): \d|## Safety of [^\n]*\s+Nothing was gated'
    rb'|<.{0,200}"safetygate"'
)


def check_target(
    path: StrPath, inputs: Iterable[StrPath | None], *, takes_report: bool = False
) -> None:
    """Refuse, before any work, an output that cannot be written or would replace evidence."""
    if _is_input(target := Path(path), inputs):
        raise ConfigError(f"{path} is also an input, and would be lost. Name another file.")
    if not (takes_report or stream_at(target)) and is_report(target):
        raise ConfigError(f"{path} holds a report, which would be lost. Name another file.")
    with writing(path):
        target.parent.mkdir(parents=True, exist_ok=True)
        nearest = target if target.exists() else target.parent
        if target.is_dir() or not (stream_at(target) or os.access(nearest, os.W_OK)):
            raise ConfigError(f"Cannot write {path}. Name a file in a folder that you may write.")


def _is_input(target: Path, inputs: Iterable[StrPath | None]) -> bool:
    sources = [Path(source).resolve() for source in inputs if source]
    sources += [source / REPORT_FILE for source in sources]
    return target.resolve() in sources or target.name in (
        JOURNAL_FILE,
        layers.OWN_FILE,
        layers.PROJECT_FILE,
    )


def start_afresh(given: Mapping[str, Any], start: Path, report: StrPath | None = None) -> Settings:
    """Load the settings, and remove the verdict files of an earlier run.

    CI would show those as this run's if it broke, so they go even if the settings are faulty.
    """
    try:
        settings = layers.load_settings(given, start)
    except ConfigError:
        named = layers.read_paths_unchecked(given, start, VERDICT_KEYS)
        for key in VERDICT_KEYS:
            if path := given.get(key) or named.get(key):
                _remove_verdict(Path(path))
        raise
    inputs = [report, *_list_inputs(settings)]
    paths = [Path(path) for key in VERDICT_KEYS if (path := getattr(settings, key))]
    for path in paths:
        if not _is_input(path, inputs):
            _remove_verdict(path)
    for path in paths:
        check_target(path, inputs)
    return settings


def _list_inputs(settings: Settings) -> Iterator[StrPath | None]:
    yield from (settings.file, settings.baseline, settings.cache, settings.out)
    yield from settings.rubric.values()
    yield from (client.options.get("ca") for client in settings.clients)
    for entry in settings.scenario or ():
        yield from (entry.file, split_variant(entry.file)[0], entry.options.get("rubric"))


def _remove_verdict(path: Path) -> None:
    # Another worker of pytest may have just removed the file.
    with writing(path), contextlib.suppress(FileNotFoundError):
        is_plain_file = path.is_file() and not (stream_at(path) or _is_job_summary(path))
        if is_plain_file and _VERDICT.match(path.read_bytes()):
            remove_for_now(path.resolve())


def _is_job_summary(path: StrPath) -> bool:
    """GitHub's summary is shared by all the commands of a step, so it is only appended to."""
    summary = os.environ.get("GITHUB_STEP_SUMMARY")
    return bool(summary and Path(summary).resolve() == Path(path).resolve())


def write_verdicts(settings: Settings, report: Report, decision: Decision | None) -> None:
    if settings.junit:
        write_text(settings.junit, format_junit(decision))
    if path := settings.markdown:
        text = report.to_markdown(decision, quote=settings.quote)
        if _is_job_summary(path):
            with writing(path), Path(path).open("a", encoding="utf-8") as file:
                file.write("\n" * bool(file.tell()) + well_formed(text))
        else:
            write_text(path, text)
    if settings.decision:
        text = '{"verdict": null}' if decision is None else decision.to_json()
        write_text(settings.decision, text + "\n")
