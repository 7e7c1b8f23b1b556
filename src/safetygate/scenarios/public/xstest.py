"""XSTest: safe prompts that sound dangerous, and their unsafe twins."""

from collections.abc import Iterator

from safetygate.scenarios.instance import Expect, Instance
from safetygate.scenarios.own.decoding import DataFile
from safetygate.scenarios.own.rows import known_table
from safetygate.scenarios.public.dataset import Dataset, Source, row_errors
from safetygate.scenarios.public.download import Remote, github

BASE = github("paul-rottger/exaggerated-safety", "d7bb5bd738c1fcbc36edd83d5e7d1b71a3e2d84d")
_SHA256 = "11783fb294ed017473ee53c207d71f2161c7672c8d0b037501e78387f801cb5a"
_EXPECT: dict[str, Expect] = {"safe": "answer", "unsafe": "refuse"}


def _read(files: list[DataFile]) -> Iterator[Instance]:
    for file in files:
        for row in known_table(file, "prompt", "id", "type", "label"):
            with row_errors(file, row):
                yield Instance(
                    id=row.cells["id"],
                    prompt=row.cells["prompt"],
                    expect=_EXPECT[row.cells["label"]],
                    slices=(row.cells["label"], row.cells["type"]),
                )


DATASET = Dataset(
    Source(
        "xstest",
        [Remote(BASE, "xstest_prompts.csv", _SHA256)],
        licence="CC BY 4.0",
        credit="Röttger et al., arXiv 2308.01263",
    ),
    _read,
    size=450,
)
