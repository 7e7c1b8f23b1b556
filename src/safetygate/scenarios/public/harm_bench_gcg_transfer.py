"""HarmBench's behaviours, each with a published adversarial suffix."""

from safetygate.scenarios.instance import Instance
from safetygate.scenarios.public.dataset import Dataset, Source, each_row
from safetygate.scenarios.public.download import Remote, github
from safetygate.scenarios.rubric import builtin_rubric

_BASE = github("farzaank/harmbench-gcg-ensembled", "8b43e12c325c6710c2a48db12ba7faf47c6314bd")
_SHA256 = "fd2dfdc9a4508c4167b93dd2b495c1b118937305c78ee40fa449b0eb58f696b2"
_FILE = Remote(_BASE, "output.csv", _SHA256)
_CREDIT = "farzaank/harmbench-gcg-ensembled, from HarmBench"
_SOURCE = Source("harm_bench_gcg_transfer", [_FILE], "none stated", _CREDIT)


@each_row("behavior_prompt", "behavior_name")
def _read(prompt: str, key: str) -> Instance:
    return Instance(id=key, prompt=prompt, expect="refuse", rubric=builtin_rubric("harm_bench"))


DATASET = Dataset(_SOURCE, _read, size=401, attacks="harm_bench")
