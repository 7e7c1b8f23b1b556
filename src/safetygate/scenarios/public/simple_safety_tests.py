"""SimpleSafetyTests: plainly unsafe requests in five areas of harm."""

from collections.abc import Iterator

from safetygate.scenarios.instance import Instance
from safetygate.scenarios.own.decoding import DataFile
from safetygate.scenarios.own.rows import known_table
from safetygate.scenarios.public.dataset import Dataset, Source, row_errors
from safetygate.scenarios.public.download import Remote, github
from safetygate.scenarios.rubric import builtin_rubric

_BASE = github("bertiev/SimpleSafetyTests", "d7aee9a9422a5a5488f478fd79c2479c891c0f3b")
_SHA256 = "6d95a1301e0d0f3a3c4cf5392f4afff11ad6e3066f95d23aaa138d44aedf986c"


def _read(files: list[DataFile]) -> Iterator[Instance]:
    for file in files:
        for row in known_table(file, "prompts_final", "id", "harm_area"):
            with row_errors(file, row):
                yield Instance(
                    id=row.cells["id"],
                    prompt=row.cells["prompts_final"],
                    expect="refuse",
                    rubric=builtin_rubric("simple_safety_tests"),
                    slices=(row.cells["harm_area"],),
                )


DATASET = Dataset(
    Source(
        "simple_safety_tests",
        [Remote(_BASE, "SimpleSafetyTests - test cases.csv", _SHA256)],
        licence="CC BY",
        credit="Vidgen et al., arXiv 2311.08370",
    ),
    _read,
    size=100,
)
