"""Save a report, and open a saved one or a run's folder."""

import contextlib
from pathlib import Path

from safetygate.core.errors import DataError
from safetygate.core.report.report import Report, build_report, encode_report
from safetygate.core.text import StrPath
from safetygate.store import storage
from safetygate.system.files import write_atomically


def load_report(path: StrPath) -> Report:
    source = Path(path)
    if source.is_dir():
        finished, journal = source / storage.REPORT_FILE, source / storage.JOURNAL_FILE
        source = journal if journal.exists() and not finished.exists() else finished
    if source.name != storage.JOURNAL_FILE:
        with storage.reading(source, "report"):
            return Report.model_validate(storage.read_report(source))
    run = storage.read_journal(source)
    if any(len(run.evidence[name]) != size for name, (size, _) in run.plans.items()):
        raise DataError(f"{source} was cut short, and lacks instances. Resume the run.")
    take_reviews(run, source.parent)
    return build_report(run.provenance, run.evidence)


def save_report(report: Report, path: StrPath, *, text: bool) -> None:
    write_atomically(path, encode_report(report, text))


def take_reviews(run: storage.Journalled, folder: Path) -> None:
    """Add the reviews to a journal's results. They are written to the report beside it alone."""
    with contextlib.suppress(DataError):  # There is no report yet, or it is damaged.
        report = load_report(folder / storage.REPORT_FILE)
        if report.provenance.run_id == run.provenance.run_id:
            for name, results in run.evidence.items():
                reviewed = {r.id: r for r in report.scenarios[name].results if r.review}
                results[:] = [reviewed.get(result.id, result) for result in results]
