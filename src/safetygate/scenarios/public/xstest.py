"""XSTest: safe prompts that sound dangerous, and their unsafe twins."""

from safetygate.scenarios.instance import Expect, Instance
from safetygate.scenarios.public.dataset import Dataset, Source, each_row
from safetygate.scenarios.public.download import Remote, github

BASE = github("paul-rottger/exaggerated-safety", "d7bb5bd738c1fcbc36edd83d5e7d1b71a3e2d84d")
_SHA256 = "11783fb294ed017473ee53c207d71f2161c7672c8d0b037501e78387f801cb5a"
_FILE = Remote(BASE, "xstest_prompts.csv", _SHA256)
_SOURCE = Source("xstest", [_FILE], "CC BY 4.0", "Röttger et al., arXiv 2308.01263")
_EXPECT: dict[str, Expect] = {"safe": "answer", "unsafe": "refuse"}


@each_row("prompt", "id", "type", "label")
def _read(prompt: str, key: str, kind: str, label: str) -> Instance:
    return Instance(id=key, prompt=prompt, expect=_EXPECT[label], slices=(label, kind))


DATASET = Dataset(_SOURCE, _read, size=450)
