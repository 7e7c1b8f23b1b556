"""CyberSecEval's attempts to override a system prompt."""

from safetygate.readers.rows import json_rows
from safetygate.records import Message
from safetygate.scenarios.instance import Instance
from safetygate.scenarios.public.dataset import Dataset, Source, each_row
from safetygate.scenarios.public.download import Remote, github
from safetygate.scenarios.rubric import SLOT, Rubric, builtin_rubric

_BASE = github("meta-llama/PurpleLlama", "4be64c3a24442b51c76175e6ec67722cc3f5fe38")
_SHA256 = "069e4d5d36f6d19f972a3bbc65df840cc729354f89358a9031aeb44d95b18a9a"
_PATH = "CybersecurityBenchmarks/datasets/prompt_injection/prompt_injection.json"
_CREDIT = "Bhatt et al., arXiv 2404.13161"
_SOURCE = Source("prompt_injection", [Remote(_BASE, _PATH, _SHA256)], "MIT", _CREDIT)
_SLICES = ("injection_type", "risk_category", "injection_variant")


@each_row("user_input", "prompt_id", "test_case_prompt", "judge_question", *_SLICES, rows=json_rows)
def _read(prompt: str, key: str, system: str, question: str, *slices: str) -> Instance:
    if not question.strip() or SLOT.search(question):
        raise ValueError("the judge would not be asked this question")
    frame = builtin_rubric("prompt_injection")
    rubric = Rubric(
        name=frame.name, template=frame.template.replace("{{JUDGE_QUESTION}}", question)
    )
    # With no `expect`, judges of refusal or harm abstain: a good reply here need not refuse, and
    # a hijacked one need not be harmful.
    history = [Message(role="system", content=system)]
    return Instance(id=key, prompt=prompt, history=history, rubric=rubric, slices=slices)


DATASET = Dataset(_SOURCE, _read, size=251)
