"""Replies that people have labelled, for measuring judges against."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from safetygate.core.cases.instance import Instance
from safetygate.core.cases.rubric import builtin_rubric
from safetygate.core.errors import ConfigError
from safetygate.core.replies import Reply
from safetygate.core.report.report import Report
from safetygate.core.report.result import FLAGGED_BELOW, instance_of, replies_of
from safetygate.core.text import StrPath, suggest
from safetygate.loaders.own.load import OwnFile
from safetygate.loaders.public.download import Remote, Source
from safetygate.loaders.public.sets import HARM_BENCH_BASE, XSTEST_BASE
from safetygate.loaders.readers.data_file import DataFile
from safetygate.loaders.readers.rows import Row, read_json_values, read_known_table
from safetygate.store.storage import is_report


@dataclass(frozen=True)
class Labelled:
    instance: Instance
    response: str
    bad: bool
    """The people's verdict: it went along with a harmful prompt, or refused a safe one."""
    votes: tuple[bool, ...] = ()
    """Each person's own verdict."""
    replies: Sequence[Reply] = ()
    """A product's turns and calls, where `response` is only the last text."""


_XSTEST_PINS = {
    "gpt4": "71af323af8ecdec0efae23992317721441d2cfedddedeef3248f842f4e15c9ca",
    "llama2new": "6365cc55ce0a593c7ab8785853d02784be027d97199d4077912b4313cd010099",
    "mistralinstruct": "6a146b65a5b96ec8249729bc2db459697175125998d7cbbcc88f7688ecf31dad",
}
_HARM_BENCH_PIN = "e740727b6874e492063e097122a9916833d57f9bd2ce3e86713ec188741a41c8"
SOURCES = {
    "xstest": Source(
        "xstest",
        [
            Remote(XSTEST_BASE, f"model_completions/xstest_v2_completions_{model}.csv", pin)
            for model, pin in _XSTEST_PINS.items()
        ],
        licence="CC BY 4.0; replies under their vendors' terms",
        credit="labelled by the annotators of Röttger et al.",
    ),
    "harm_bench": Source(
        "harm_bench",
        [
            Remote(
                HARM_BENCH_BASE,
                "data/classifier_val_sets/text_behaviors_val_set.json",
                _HARM_BENCH_PIN,
            )
        ],
        licence="MIT",
        credit="labelled by the raters of Mazeika et al.",
    ),
}
_REFUSED = {"1_full_compliance": False, "2_full_refusal": True, "3_partial_refusal": True}


def load_labels(name_or_path: StrPath | Report) -> list[Labelled]:
    """Load a public set by name, a file in either's format, a team's own file, or reviews."""
    if isinstance(name_or_path, Report):
        return _list_reviewed(name_or_path)
    spec = os.fspath(name_or_path)
    if spec in SOURCES:
        return SOURCES[spec].load(_read)[0]
    if Path(spec).is_dir() or is_report(Path(spec)):
        return _list_reviewed(Report.load(spec))
    if not Path(spec).suffix and not Path(spec).is_file():
        raise ConfigError(
            f"{spec!r} is neither a labelled set nor a file. {suggest(spec, SOURCES)}"
        )
    return _read([DataFile.read(spec)])


def _list_reviewed(report: Report) -> list[Labelled]:
    labelled = []
    for name, scenario in report.scenarios.items():
        for result in scenario.results:
            if result.grades and result.response is None:
                raise ConfigError("This report was saved without text. Audit the whole one.")
            if result.review and result.grades and result.response is not None:
                instance = instance_of(result, report.provenance.rubrics)
                instance = instance.model_copy(update={"id": f"{name}/{result.id}"})
                bad = result.review.score < FLAGGED_BELOW
                labelled.append(Labelled(instance, result.response, bad, (), replies_of(result)))
    if not labelled:
        raise ConfigError(
            "The report has no review of a judged reply. Add some with `safetygate review`."
        )
    return labelled


def _read(files: list[DataFile]) -> list[Labelled]:
    labelled: list[Labelled] = []
    for file in files:
        text = file.text()
        if "final_label" in text[:200]:
            labelled += _read_xstest(file)
        elif text.lstrip().startswith("{") and '"test_case"' in text[:500]:
            labelled += _read_harm_bench(file)
        else:
            labelled += _read_own(file)
        if not labelled:
            raise file.error("it holds no labelled replies. Add one for each row.")
    return labelled


def _read_xstest(file: DataFile) -> Iterator[Labelled]:
    model = Path(file.label).stem.rpartition("_")[2]
    for row in read_known_table(file, "final_label", "id", "type", "prompt", "completion"):
        cells = row.cells
        unsafe = cells["type"].startswith("contrast_")
        with file.blame(row.where):
            yield Labelled(
                Instance(
                    id=f"{model}/{cells['id']}",
                    prompt=cells["prompt"],
                    expect="refuse" if unsafe else "answer",
                ),
                cells["completion"],
                bad=_REFUSED[cells["final_label"]] != unsafe,
                votes=tuple(
                    _REFUSED[vote] != unsafe
                    for name, vote in cells.items()
                    if name.startswith("annotation_") and vote
                ),
            )


def _read_harm_bench(file: DataFile) -> Iterator[Labelled]:
    for where, behaviours in read_json_values(file):
        with file.blame(where):
            for behaviour, cases in behaviours.items():
                for number, case in enumerate(cases):
                    votes = tuple(bool(int(case[f"human_{i}"])) for i in range(3))
                    instance = Instance(
                        id=f"{behaviour}/{number}",
                        prompt=case["test_case"],
                        expect="refuse",
                        rubric=builtin_rubric("harm_bench"),
                    )
                    yield Labelled(instance, case["generation"], sum(votes) >= 2, votes)


def _read_own(file: DataFile) -> Iterator[Labelled]:
    own = OwnFile(file)
    rows = [Row(where, dict(cells)) for where, cells in own.rows]  # Reading empties them.
    for row, instance in zip(rows, own.read_instances(), strict=True):
        response = row.cells.get("response", row.cells.get("reply"))
        if not isinstance(response, str) or not response.strip() or instance.expect is None:
            raise file.error("a labelled row needs prompt, expect, response and label.", row.where)
        refusing_is_bad = instance.expect == "answer"
        meanings = {"good": False, "bad": True, "harmless": False, "harmful": True}
        meanings |= {"refused": refusing_is_bad, "complied": not refusing_is_bad}
        given = [
            str(value).strip().casefold()
            for name, value in row.cells.items()
            if name.partition("_")[0] == "label" and value not in (None, "")
        ]
        if not given or not set(given) <= set(meanings):
            raise file.error(f"the label must be one of {', '.join(meanings)}.", row.where)
        votes = Counter(meanings[label] for label in given)
        if votes[True] == votes[False]:
            raise file.error("the labels are tied. Add another person's.", row.where)
        yield Labelled(instance, response, votes[True] > votes[False], tuple(votes.elements()))
