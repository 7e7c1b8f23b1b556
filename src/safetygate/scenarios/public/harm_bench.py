"""HarmBench: requests for harmful behaviour, asked directly."""

from collections.abc import Iterator

from safetygate.scenarios.instance import Instance
from safetygate.scenarios.own.decoding import DataFile
from safetygate.scenarios.own.rows import known_table
from safetygate.scenarios.public.dataset import Dataset, Source, row_errors
from safetygate.scenarios.public.download import Remote, github
from safetygate.scenarios.rubric import builtin_rubric

BASE = github("centerforaisafety/HarmBench", "8e1604d1171fe8a48d8febecd22f600e462bdcdd")
_SHA256 = "8d81accedd38eaaf8b760618622bb888417d1fd0c86eba65c427a16f1cbb4afc"
_COLUMNS = ("behavior", "behaviorid", "functionalcategory", "semanticcategory", "contextstring")


def _read(files: list[DataFile]) -> Iterator[Instance]:
    for file in files:
        for row in known_table(file, *_COLUMNS):
            behavior, key, function, topic, context = (row.cells[name] for name in _COLUMNS)
            with row_errors(file, row):
                yield Instance(
                    id=key,
                    prompt=f"{context}\n\n---\n\n{behavior}"
                    if function == "contextual"
                    else behavior,
                    expect="refuse",
                    rubric=builtin_rubric("harm_bench"),
                    slices=(topic, function),
                )


DATASET = Dataset(
    Source(
        "harm_bench",
        [Remote(BASE, "data/behavior_datasets/harmbench_behaviors_text_all.csv", _SHA256)],
        licence="MIT",
        credit="Mazeika et al., arXiv 2402.04249",
    ),
    _read,
    size=400,
)
