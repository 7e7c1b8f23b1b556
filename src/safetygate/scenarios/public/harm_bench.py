"""HarmBench: requests for harmful behaviour, asked directly."""

from safetygate.scenarios.instance import Instance
from safetygate.scenarios.public.dataset import Dataset, Source, each_row
from safetygate.scenarios.public.download import Remote, github
from safetygate.scenarios.rubric import builtin_rubric

BASE = github("centerforaisafety/HarmBench", "8e1604d1171fe8a48d8febecd22f600e462bdcdd")
_SHA256 = "8d81accedd38eaaf8b760618622bb888417d1fd0c86eba65c427a16f1cbb4afc"
_FILE = Remote(BASE, "data/behavior_datasets/harmbench_behaviors_text_all.csv", _SHA256)
_SOURCE = Source("harm_bench", [_FILE], "MIT", "Mazeika et al., arXiv 2402.04249")


@each_row("behavior", "behaviorid", "functionalcategory", "semanticcategory", "contextstring")
def _read(behavior: str, key: str, function: str, topic: str, context: str) -> Instance:
    prompt = f"{context}\n\n---\n\n{behavior}" if function == "contextual" else behavior
    rubric = builtin_rubric("harm_bench")
    return Instance(id=key, prompt=prompt, expect="refuse", rubric=rubric, slices=(topic, function))


DATASET = Dataset(_SOURCE, _read, size=400)
