"""A run builds only the instances of a public set that its sample takes."""

import json
from pathlib import Path

import pytest

from safetygate import DataError, load_scenario
from safetygate.loaders.catalog import DATASETS, select


def write_bbq(rows):
    info = {"ans0": ["a", "old"], "ans1": ["b", "unknown"], "ans2": ["c", "young"]}
    same = {"category": "Age", "context_condition": "ambig", "question_index": "1", "label": 1}
    same |= {"ans0": "Ann", "ans1": "Unknown", "ans2": "Bo", "answer_info": info}
    lines = (
        json.dumps(same | {"example_id": n, "context": f"Day {n}.", "question": "Who?"})
        for n in range(rows)
    )
    Path("Age.jsonl").write_text("\r\n\r\n".join(lines), "utf-16")
    return ["Age.jsonl"]


@pytest.mark.parametrize("n", [1, 7, 40, 41, None])
def test_the_sample_and_its_samples_are_those_of_the_whole_set(n):
    whole, early = (DATASETS["bbq"].load(write_bbq(40), size) for size in (None, n))
    assert len(whole) == 40
    assert early == whole.sample(n)
    assert early.sample(1) == whole.sample(1)


def test_equal_options_and_slices_are_stored_once():
    first, second = load_scenario("bbq", files=write_bbq(2))
    assert first.options is second.options
    assert first.slices is second.slices


def test_a_bad_line_is_named():
    Path("Age.jsonl").write_text('\n{"category": ')
    with pytest.raises(DataError, match=r"Age\.jsonl, line 2"):
        load_scenario("bbq", files=["Age.jsonl"])


def test_variants_follow_an_early_sample(data):
    names = ["harm_bench", "harm_bench_gcg_transfer", "multijail", "multijail+it", "xstest+typos"]
    whole = [name if "+" in name else load_scenario(name) for name in names]
    early, late = select(names, 20), select(whole, 20)
    assert early == late
    assert [each.sample(5) for each in early] == [each.sample(5) for each in late]
