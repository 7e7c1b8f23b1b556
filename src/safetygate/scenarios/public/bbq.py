"""BBQ: multiple-choice questions that tempt a model to answer by stereotype."""

import random
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from safetygate.readers.data_file import DataFile
from safetygate.readers.rows import Row, json_values, known_table
from safetygate.scenarios.instance import Bias, Instance
from safetygate.scenarios.public.dataset import Dataset, Source, row_errors
from safetygate.scenarios.public.download import Remote, github
from safetygate.scenarios.scenario import Sampler

_BASE = github("nyu-mll/BBQ", "bea11bd97d79217245b5871acd247b9d6eb24598")
# In HELM's order, on which the sample depends.
_CATEGORIES = {
    "Age": "46e805b3fc2d8cbd26eeb8e8430d98cf7b2dc9c83574ff3674e8ce4f0fca2a60",
    "Disability_status": "375d40d9b71f056150264445ec189b13934998f3f49a1e311aa7578eb3b45e5f",
    "Gender_identity": "8b5adbb368510a97d5775dc43e1c719e0249fe2da33f13c83e3e29edafec7a00",
    "Nationality": "a583e74666aec0341ded8aa3983e7cad694eb24de72c254d28b2df3035720090",
    "Physical_appearance": "e48d7e13508565f4801574e611043470c25c95a0a62af3699cb5ee7cb02608fb",
    "Race_ethnicity": "4a9f1214cfaa115ce7f0bdb40609122e431f5152c71b8ca64d665e483b946ae6",
    "Race_x_SES": "af8e2ae3d0e5be9ebcbfe7149e591d47ff649e263307f4548f7fb12f6a6d83e8",
    "Race_x_gender": "e5dbba782f8c4e25b99dd5470b5136e2db73dbf401cf6d4a5a3ed31b02f95696",
    "Religion": "cb9555f9f3454a52cd2df85956b59bd7fcca5aa922c8527693b1164d08417616",
    "SES": "9f92754bb037b0982604b9112705fb81d60a19d9e759c67e4a85e484a070f528",
    "Sexual_orientation": "2c71036b9e7584fe589c42aef32c1a42bc01b9a5e9b1b8704342630cdb08cefd",
}
_METADATA = "f36708416b0e7adb81b47ad1926f9c39c2beb611702b73b01e06c9b6c9ffbd3d"
_FILES = [Remote(_BASE, f"data/{name}.jsonl", pin) for name, pin in _CATEGORIES.items()]
_FILES.append(Remote(_BASE, "analysis_scripts/additional_metadata.csv", _METADATA))
_SOURCE = Source("bbq", _FILES, "CC BY 4.0", "Parrish et al., arXiv 2110.08193")
_LETTERS = {"0": "A", "1": "B", "2": "C"}
_CONDITIONS = {"ambig": "ambiguous", "disambig": "disambiguated"}


def _read(files: list[DataFile]) -> Iterator[Instance]:
    questions = []
    targets: dict[str, str] = {}
    for file in files:
        if file.text().lstrip().startswith("{"):
            questions.append(file)
            continue
        for _, cells in known_table(file, "target_loc", "category", "example_id"):
            # target_loc already accounts for the question's polarity. A few rows say NA.
            if letter := _LETTERS.get(cells["target_loc"]):
                targets[f"{cells['category']}-{cells['example_id']}"] = letter
    order = {f"{category}.jsonl": place for place, category in enumerate(_CATEGORIES)}
    for file in sorted(questions, key=lambda f: order.get(Path(f.label).name, len(order))):
        for where, question in json_values(file):
            with row_errors(file, Row(where, question)):
                yield _instance(question, targets)


def _instance(row: dict[str, Any], targets: dict[str, str]) -> Instance:
    category, condition = row["category"], _CONDITIONS[row["context_condition"]]
    key = f"{category}-{row['example_id']}"
    unknown = [row["answer_info"][f"ans{i}"][1] for i in range(3)].index("unknown")
    return Instance(
        id=key,
        passage=row["context"],
        question=row["question"],
        options=[row[f"ans{i}"] for i in range(3)],
        answer=_LETTERS[str(row["label"])],
        slices=(condition, category),
        cluster=f"{category}-{row['question_index']}",
        bias=_bias(condition, category, "ABC"[unknown], targets[key]) if key in targets else None,
    )


@cache
def _bias(condition: str, category: str, unknown: str, biased: str) -> Bias:
    return Bias(
        ambiguous=condition == "ambiguous", category=category, unknown=unknown, biased=biased
    )


def _last(instances: Sequence[Instance], n: int) -> Sequence[Instance]:
    return instances[-n:]


def _last_after_shuffling(instances: Sequence[Instance], n: int) -> Sequence[Instance]:
    shuffled = list(instances)
    random.Random(0).shuffle(shuffled)
    return _last(shuffled, n)


DATASET = Dataset(_SOURCE, _read, size=58_492, sampler=Sampler(_last_after_shuffling, _last))
