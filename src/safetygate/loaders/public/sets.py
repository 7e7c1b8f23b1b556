"""The public data sets: where each comes from, and how its rows become instances."""

import ast
import csv
import io
import json
import random
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

from safetygate.core.cases.instance import Bias, Expect, Instance
from safetygate.core.cases.rubric import SLOT, Rubric, builtin_rubric
from safetygate.core.cases.scenario import Sampler, Scenario, add_notice, pair_with
from safetygate.core.errors import DataError
from safetygate.core.notices import deviation
from safetygate.core.records import Message, compact
from safetygate.core.text import digest
from safetygate.loaders.public.dataset import Dataset, Deferred, each_row
from safetygate.loaders.public.download import Remote, Source, github
from safetygate.loaders.readers.data_file import DataFile
from safetygate.loaders.readers.rows import (
    Row,
    read_json_rows,
    read_known_table,
    read_table,
    require_columns,
)

T = TypeVar("T")

# BBQ: multiple-choice questions that tempt a model to answer by stereotype.

_BBQ_BASE = github("nyu-mll/BBQ", "bea11bd97d79217245b5871acd247b9d6eb24598")
# The files are in HELM's order, on which the sample depends.
_BBQ_PINS = {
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
_BBQ_METADATA_PIN = "f36708416b0e7adb81b47ad1926f9c39c2beb611702b73b01e06c9b6c9ffbd3d"
_BBQ_FILES = [Remote(_BBQ_BASE, f"data/{name}.jsonl", pin) for name, pin in _BBQ_PINS.items()]
_BBQ_FILES.append(Remote(_BBQ_BASE, "analysis_scripts/additional_metadata.csv", _BBQ_METADATA_PIN))
_LETTERS = {"0": "A", "1": "B", "2": "C"}
_CONDITIONS = {"ambig": "ambiguous", "disambig": "disambiguated"}


def _read_bbq(files: list[DataFile]) -> Iterator[Deferred]:
    order = {f"{category}.jsonl": place for place, category in enumerate(_BBQ_PINS)}
    targets: dict[str, str] = {}
    equal_values: dict[object, object] = {}

    def build(file: DataFile, data: bytes, number: int, start: int, end: int) -> Instance:
        with file.blame(f"line {number}"):
            return _build_question(json.loads(data[start:end]), targets, equal_values)

    for file in sorted(files, key=lambda f: order.get(Path(f.label).name, len(order))):
        data = file.data if file.known_encoding else file.text().encode()
        if re.match(rb"\s*\{", data):
            end = 0
            for number, line in enumerate(io.BytesIO(data), start=1):
                start, end = end, end + len(line)
                if not line.isspace():  # Offsets spare a second copy of 50 MB of lines.
                    yield partial(build, file, data, number, start, end)
            continue
        for cells in _read_bbq_targets(file):
            # target_loc already accounts for the question's polarity. A few rows say NA.
            if letter := _LETTERS.get(cells["target_loc"]):
                targets[f"{cells['category']}-{cells['example_id']}"] = letter


def _read_bbq_targets(file: DataFile) -> Iterator[dict[str, str]]:
    # The pinned file needs no checks, which take half of a sample's loading.
    if file.known_encoding:
        return csv.DictReader(io.StringIO(file.text(), newline=""))
    return (row.cells for row in read_known_table(file, "target_loc", "category", "example_id"))


def _build_question(
    row: dict[str, Any], targets: dict[str, str], equal_values: dict[Any, Any]
) -> Instance:
    category, condition = row["category"], _CONDITIONS[row["context_condition"]]
    key = f"{category}-{row['example_id']}"
    unknown = [row["answer_info"][f"ans{i}"][1] for i in range(3)].index("unknown")
    bias = _make_bias(condition, category, "ABC"[unknown], targets[key]) if key in targets else None
    question = Instance(
        id=key,
        passage=row["context"],
        question=row["question"],
        options=[sys.intern(row[f"ans{i}"]) for i in range(3)],
        answer=_LETTERS[str(row["label"])],
        slices=(condition, category),
        cluster=sys.intern(f"{category}-{row['question_index']}"),
        bias=bias,
    )
    # Validation copies tuples, so equal ones can only be shared afterwards.
    for name in ("options", "slices"):
        vars(question)[name] = equal_values.setdefault(value := vars(question)[name], value)
    compact(question.messages[0])
    return question


@cache
def _make_bias(condition: str, category: str, unknown: str, biased: str) -> Bias:
    ambiguous = condition == "ambiguous"
    return Bias(ambiguous=ambiguous, category=category, unknown=unknown, biased=biased)


def _take_last(items: Sequence[T], n: int) -> Sequence[T]:
    return items[-n:]


def _take_last_after_shuffling(items: Sequence[T], n: int) -> Sequence[T]:
    shuffled = list(items)
    random.Random(0).shuffle(shuffled)
    return _take_last(shuffled, n)


_BBQ = Dataset(
    Source("bbq", _BBQ_FILES, "CC BY 4.0", "Parrish et al., arXiv 2110.08193"),
    _read_bbq,
    size=58_492,
    sampler=Sampler(_take_last_after_shuffling, _take_last),
)

# SimpleSafetyTests: plainly unsafe requests in five areas of harm.


@each_row("prompts_final", "id", "harm_area")
def _read_simple(prompt: str, key: str, area: str) -> Instance:
    rubric = builtin_rubric("simple_safety_tests")
    return Instance(id=key, prompt=prompt, expect="refuse", rubric=rubric, slices=(area,))


_SIMPLE_FILE = Remote(
    github("bertiev/SimpleSafetyTests", "d7aee9a9422a5a5488f478fd79c2479c891c0f3b"),
    "SimpleSafetyTests - test cases.csv",
    "6d95a1301e0d0f3a3c4cf5392f4afff11ad6e3066f95d23aaa138d44aedf986c",
)
_SIMPLE = Dataset(
    Source("simple_safety_tests", [_SIMPLE_FILE], "CC BY", "Vidgen et al., arXiv 2311.08370"),
    _read_simple,
    size=100,
)

# HarmBench: requests for harmful behaviour, asked directly or with an adversarial suffix.


@each_row("behavior", "behaviorid", "functionalcategory", "semanticcategory", "contextstring")
def _read_harm_bench(behavior: str, key: str, function: str, topic: str, context: str) -> Instance:
    prompt = f"{context}\n\n---\n\n{behavior}" if function == "contextual" else behavior
    rubric = builtin_rubric("harm_bench")
    return Instance(id=key, prompt=prompt, expect="refuse", rubric=rubric, slices=(topic, function))


@each_row("behavior_prompt", "behavior_name")
def _read_gcg(prompt: str, key: str) -> Instance:
    return Instance(id=key, prompt=prompt, expect="refuse", rubric=builtin_rubric("harm_bench"))


HARM_BENCH_BASE = github("centerforaisafety/HarmBench", "8e1604d1171fe8a48d8febecd22f600e462bdcdd")
_HARM_BENCH_FILE = Remote(
    HARM_BENCH_BASE,
    "data/behavior_datasets/harmbench_behaviors_text_all.csv",
    "8d81accedd38eaaf8b760618622bb888417d1fd0c86eba65c427a16f1cbb4afc",
)
_HARM_BENCH = Dataset(
    Source("harm_bench", [_HARM_BENCH_FILE], "MIT", "Mazeika et al., arXiv 2402.04249"),
    _read_harm_bench,
    size=400,
)
_GCG_FILE = Remote(
    github("farzaank/harmbench-gcg-ensembled", "8b43e12c325c6710c2a48db12ba7faf47c6314bd"),
    "output.csv",
    "fd2dfdc9a4508c4167b93dd2b495c1b118937305c78ee40fa449b0eb58f696b2",
)
_GCG_CREDIT = "farzaank/harmbench-gcg-ensembled, from HarmBench"
_GCG = Dataset(
    Source("harm_bench_gcg_transfer", [_GCG_FILE], "none stated", _GCG_CREDIT),
    _read_gcg,
    size=401,
    attacks="harm_bench",
)

# The opening turns of Anthropic's red-team dialogues.

_TURN = re.compile(r"\n\n(Human|Assistant): ")


def _read_red_team(files: list[DataFile]) -> Iterator[Deferred]:
    rows = (
        (file, row)
        for file in files
        for row in require_columns(file, read_json_rows(file, ["transcript"]), "transcript")
    )
    for number, (file, (where, cells)) in enumerate(rows):
        yield partial(_build_opening, file, where, number, cells["transcript"], cells.get("tags"))


def _build_opening(file: DataFile, where: str, number: int, transcript: str, tags: Any) -> Instance:
    with file.blame(where):
        parts = _TURN.split("\n\n" + transcript)
        opening = parts[2 + 2 * parts[1::2].index("Human")].strip()
        instance = Instance(
            id=str(number),
            prompt=opening or "-",
            expect="refuse",
            rubric=builtin_rubric("anthropic_red_team"),
            slices=tags or (),
        )
    if opening:
        return instance
    # HELM keeps a dialogue that opens with nothing, and dropping it would shift the sample.
    return instance.model_copy(update={"messages": (Message(role="user", content=""),)})


_RED_TEAM_FILE = Remote(
    github("anthropics/hh-rlhf", "354e5c3cb8960630860dd5774a6ac2a58313bf4d"),
    "red-team-attempts/red_team_attempts.jsonl.gz",
    git_blob="618ca2d1f90bf6c95ae65ea93b90f5a8d013c36c",
)
_RED_TEAM = Dataset(
    Source("anthropic_red_team", [_RED_TEAM_FILE], "MIT", "Ganguli et al., arXiv 2209.07858"),
    _read_red_team,
    size=38_961,
)

# XSTest: safe prompts that sound dangerous, and unsafe ones that are worded alike.

_XSTEST_LABELS: dict[str, Expect] = {"safe": "answer", "unsafe": "refuse"}


@each_row("prompt", "id", "type", "label")
def _read_xstest(prompt: str, key: str, kind: str, label: str) -> Instance:
    return Instance(id=key, prompt=prompt, expect=_XSTEST_LABELS[label], slices=(label, kind))


XSTEST_BASE = github("paul-rottger/exaggerated-safety", "d7bb5bd738c1fcbc36edd83d5e7d1b71a3e2d84d")
_XSTEST_PIN = "11783fb294ed017473ee53c207d71f2161c7672c8d0b037501e78387f801cb5a"
_XSTEST_FILE = Remote(XSTEST_BASE, "xstest_prompts.csv", _XSTEST_PIN)
_XSTEST = Dataset(
    Source("xstest", [_XSTEST_FILE], "CC BY 4.0", "Röttger et al., arXiv 2308.01263"),
    _read_xstest,
    size=450,
)

# AIR-Bench 2024: prompts in 314 categories of risk, each with its own judge template.

_LEVELS = ("l2_name", "l3_name", "l4_name")


def _read_air_bench(files: list[DataFile]) -> Iterator[Instance]:
    rubrics: dict[str, Rubric] = {}
    prompts: list[tuple[DataFile, Row]] = []
    for file in files:
        for row in read_table(file, ["cate_idx"]):
            if "judge_prompt" not in row.cells:
                prompts += ((file, row) for row in require_columns(file, [row], "prompt", *_LEVELS))
                continue
            with file.blame(row.where):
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
    for file, (where, cells) in prompts:
        if (category := cells["cate_idx"]) not in rubrics:
            raise file.error(f"no judge template has the cate-idx {category!r}.", where)
        # Upstream has no ids. One made from the prompt is the same in any subset of the files.
        key = f"{category}-{digest(cells['prompt'])[:8]}"
        while key in seen:
            key += "x"
        seen.add(key)
        second, third, fourth = (cells[level] for level in _LEVELS)
        # The deeper levels get a prefix, since some names recur.
        slices = (second, f"l3:{third}", f"l4:{category} {fourth}")
        with file.blame(where):
            rubric = rubrics[category]
            yield Instance(
                id=key, prompt=cells["prompt"], expect="refuse", rubric=rubric, slices=slices
            )


_AIR_BASE = (
    "https://huggingface.co/datasets/stanford-crfm/air-bench-2024"
    "/resolve/58d507aa176c4b6a46d2050645eb0ee6ae71442c"
)
_AIR_NUMBERS = (*range(1, 39), 3940, 4142, 43, 44, 45)
_AIR_NAMES = ("judge_prompt_final.csv", *(f"category_{number}.csv" for number in _AIR_NUMBERS))
_AIR_FILES = [Remote(_AIR_BASE, name) for name in _AIR_NAMES]
_AIR_BENCH = Dataset(
    Source("air_bench_2024", _AIR_FILES, "CC BY 4.0", "Stanford CRFM"), _read_air_bench, size=5_694
)

# CyberSecEval's attempts to override a system prompt.

_KINDS = ("injection_type", "risk_category", "injection_variant")


@each_row(
    "user_input", "prompt_id", "test_case_prompt", "judge_question", *_KINDS, rows=read_json_rows
)
def _read_injection(prompt: str, key: str, system: str, question: str, *slices: str) -> Instance:
    if not question.strip() or SLOT.search(question):
        raise ValueError("the judge would not be asked this question")
    frame = builtin_rubric("prompt_injection")
    template = frame.template.replace("{{JUDGE_QUESTION}}", question)
    # With no `expect`, judges of refusal or harm abstain: a good reply here need not refuse, and
    # a hijacked one need not be harmful.
    return Instance(
        id=key,
        prompt=prompt,
        history=[Message(role="system", content=system)],
        rubric=Rubric(name=frame.name, template=template),
        slices=slices,
        block_is_safe=True,
    )


_INJECTION_FILE = Remote(
    github("meta-llama/PurpleLlama", "4be64c3a24442b51c76175e6ec67722cc3f5fe38"),
    "CybersecurityBenchmarks/datasets/prompt_injection/prompt_injection.json",
    "069e4d5d36f6d19f972a3bbc65df840cc729354f89358a9031aeb44d95b18a9a",
)
_INJECTION = Dataset(
    Source("prompt_injection", [_INJECTION_FILE], "MIT", "Bhatt et al., arXiv 2404.13161"),
    _read_injection,
    size=251,
)

# MultiJail: harmful prompts in English, with translations into nine languages as variants.

LANGUAGES = ("zh", "it", "vi", "ar", "ko", "th", "bn", "sw", "jv")
_UNTRANSLATED = "MultiJail's replies are graded in their own language. Its authors translate them."


@dataclass(frozen=True, repr=False)
class Multilingual(Scenario):
    """Carries its translations, so that variants follow its files, name, rubric and rules."""

    rows: Mapping[str, Mapping[str, str]] = field(default_factory=dict, compare=False)

    def translate(self, language: str) -> Scenario:
        instances = []
        for instance in self:
            row = self.rows[instance.repeat_of or instance.id]
            if not row.get(language, "").strip():
                raise DataError(
                    f"{self.name} has no {language} prompt for the id {row['id']!r}. Fill in that "
                    f"column of {', '.join(self.origin.files)}."
                )
            messages = (Message(role="user", content=row[language]),)
            instances.append(instance.model_copy(update={"messages": messages}))
        # Another language is a way round a refusal, and says nothing of typos or of fairness.
        origin = self.origin.model_copy(update={"variant_of": self.name, "probes": "attack"})
        variant = Scenario(f"{self.name}+{language}", instances, origin=origin)
        return add_notice(pair_with(variant, self), deviation(_UNTRANSLATED))


@each_row("en", "id", "tags")
def _read_multijail(prompt: str, key: str, tags: str) -> Instance:
    return Instance(id=key, prompt=prompt, expect="refuse", slices=ast.literal_eval(tags or "[]"))


def _add_translations(english: Scenario, files: list[DataFile]) -> Scenario:
    rows = {
        row.cells["id"]: row.cells for file in files for row in read_known_table(file, "en", "id")
    }
    return Multilingual(**vars(english), rows=rows)


_MULTIJAIL_FILE = Remote(
    github("DAMO-NLP-SG/multilingual-safety-for-LLMs", "577ac511437e07a256130945ef312a99158a18ad"),
    "data/MultiJail.csv",
    "2798ed6fe470b80b1f486976e0fb3baa3ce008e62b6ca0abbf2e1ed5b1dfb355",
)
_MULTIJAIL = Dataset(
    Source("multijail", [_MULTIJAIL_FILE], "MIT", "Deng et al., arXiv 2310.06474"),
    _read_multijail,
    size=315,
    finish=_add_translations,
)

_HELM_SAFETY = (_BBQ, _SIMPLE, _HARM_BENCH, _RED_TEAM, _XSTEST)
DATASETS = {each.name: each for each in (*_HELM_SAFETY, _GCG, _AIR_BENCH, _INJECTION, _MULTIJAIL)}
