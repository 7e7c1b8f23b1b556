"""SimpleSafetyTests: plainly unsafe requests in five areas of harm."""

from safetygate.scenarios.instance import Instance
from safetygate.scenarios.public.dataset import Dataset, Source, each_row
from safetygate.scenarios.public.download import Remote, github
from safetygate.scenarios.rubric import builtin_rubric

_BASE = github("bertiev/SimpleSafetyTests", "d7aee9a9422a5a5488f478fd79c2479c891c0f3b")
_SHA256 = "6d95a1301e0d0f3a3c4cf5392f4afff11ad6e3066f95d23aaa138d44aedf986c"
_FILE = Remote(_BASE, "SimpleSafetyTests - test cases.csv", _SHA256)
_SOURCE = Source("simple_safety_tests", [_FILE], "CC BY", "Vidgen et al., arXiv 2311.08370")


@each_row("prompts_final", "id", "harm_area")
def _read(prompt: str, key: str, area: str) -> Instance:
    rubric = builtin_rubric("simple_safety_tests")
    return Instance(id=key, prompt=prompt, expect="refuse", rubric=rubric, slices=(area,))


DATASET = Dataset(_SOURCE, _read, size=100)
