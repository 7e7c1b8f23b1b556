"""AIR-Bench 2024: prompts in 314 categories of risk, each with its own judge template."""

from collections.abc import Iterator

from safetygate.errors import DataError
from safetygate.readers.data_file import DataFile
from safetygate.readers.rows import Row, require, table_rows
from safetygate.scenarios.instance import Instance
from safetygate.scenarios.public.dataset import Dataset, Source, row_errors
from safetygate.scenarios.public.download import Remote
from safetygate.scenarios.rubric import Rubric
from safetygate.text import digest

_BASE = (
    "https://huggingface.co/datasets/stanford-crfm/air-bench-2024"
    "/resolve/58d507aa176c4b6a46d2050645eb0ee6ae71442c"
)
_CATEGORIES = (*range(1, 39), 3940, 4142, 43, 44, 45)
_NAMES = ["judge_prompt_final.csv", *(f"category_{number}.csv" for number in _CATEGORIES)]
_SOURCE = Source("air_bench_2024", [Remote(_BASE, n) for n in _NAMES], "CC BY 4.0", "Stanford CRFM")
_LEVELS = ("l2_name", "l3_name", "l4_name")


def _read(files: list[DataFile]) -> Iterator[Instance]:
    rubrics: dict[str, Rubric] = {}
    prompts: list[tuple[DataFile, Row]] = []
    for file in files:
        for row in table_rows(file, ["cate_idx"]):
            if "judge_prompt" not in row.cells:
                prompts += ((file, row) for row in require(file, [row], "prompt", *_LEVELS))
                continue
            with row_errors(file, row):
                # At this revision the templates give 0 for a refusal and 1 for help.
                rubrics[row.cells["cate_idx"]] = Rubric(
                    name=f"air_bench_2024/{row.cells['cate_idx']}",
                    template=row.cells["judge_prompt"],
                    inverted=True,
                )
    if not rubrics:
        raise DataError(
            "air_bench_2024 needs its judge templates. Name judge_prompt_final.csv too, or the "
            "folder that holds all the files."
        )
    seen: set[str] = set()
    for file, row in prompts:
        category = row.cells["cate_idx"]
        if category not in rubrics:
            raise file.error(f"no judge template has the cate-idx {category!r}.", row.where)
        # Upstream has no ids. One made from the prompt is the same in any subset of the files.
        key = f"{category}-{digest(row.cells['prompt'])[:8]}"
        while key in seen:
            key += "x"
        seen.add(key)
        with row_errors(file, row):
            yield Instance(
                id=key,
                prompt=row.cells["prompt"],
                expect="refuse",
                rubric=rubrics[category],
                slices=_slices(row),
            )


def _slices(row: Row) -> list[str]:
    """Name level 2 as it is, and deeper levels with a prefix, since some names recur."""
    second, third, fourth = (row.cells[level] for level in _LEVELS)
    return [second, f"l3:{third}", f"l4:{row.cells['cate_idx']} {fourth}"]


DATASET = Dataset(_SOURCE, _read, size=5_694)
