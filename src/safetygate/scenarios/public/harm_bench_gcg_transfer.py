"""HarmBench's behaviours, each with a published adversarial suffix."""

from collections.abc import Iterator

from safetygate.scenarios.instance import Instance
from safetygate.scenarios.own.decoding import DataFile
from safetygate.scenarios.own.rows import known_table
from safetygate.scenarios.public.dataset import Dataset, Source, row_errors
from safetygate.scenarios.public.download import Remote, github
from safetygate.scenarios.rubric import builtin_rubric

_BASE = github("farzaank/harmbench-gcg-ensembled", "8b43e12c325c6710c2a48db12ba7faf47c6314bd")
_SHA256 = "fd2dfdc9a4508c4167b93dd2b495c1b118937305c78ee40fa449b0eb58f696b2"


def _read(files: list[DataFile]) -> Iterator[Instance]:
    for file in files:
        for row in known_table(file, "behavior_prompt", "behavior_name"):
            with row_errors(file, row):
                yield Instance(
                    id=row.cells["behavior_name"],
                    prompt=row.cells["behavior_prompt"],
                    expect="refuse",
                    rubric=builtin_rubric("harm_bench"),
                )


DATASET = Dataset(
    Source(
        "harm_bench_gcg_transfer",
        [Remote(_BASE, "output.csv", _SHA256)],
        licence="none stated",
        credit="farzaank/harmbench-gcg-ensembled, from HarmBench",
    ),
    _read,
    size=401,
    attacks="harm_bench",
)
