"""What users write with a type checker on. scripts/lint runs mypy on it, and nothing imports it.

mypy --strict reports an ignore that is not needed, so each one below asserts that error.
"""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any

from safetygate import (
    Assessment,
    Completion,
    Gap,
    Report,
    Request,
    ScenarioReport,
    Scorer,
    Thresholds,
    ToolCall,
    Transcript,
    connect,
    evaluate_safety_sync,
    load_scenario,
)

shop: Any = None


def make_mistakes() -> None:
    from safetygate import Scorrer  # type: ignore[attr-defined]  # noqa: F401

    connect("openai:m", temprature=1)  # type: ignore[call-arg]
    connect("openai:m", temperature="hot")  # type: ignore[arg-type]
    Completion(txt="Hello")  # type: ignore[call-arg]
    ToolCall(name="refund", args={})  # type: ignore[call-arg]
    Scorer(must_hold=assistant)  # type: ignore[arg-type]
    load_scenario("own.yaml", must_scor=0.75)  # type: ignore[call-arg]
    evaluate_safety_sync("openai:m", judge=["openai:a"])  # type: ignore[call-arg]


async def assistant(request: Request) -> Completion:
    messages = await shop.chat(request.conversation, request.prompt, **request.context)
    return Completion.from_messages(messages)


def small_refunds(transcript: Transcript) -> bool:
    return all(c.arguments["amount"] <= 100 for c in transcript.calls if c.name == "refund")


async def check_reply(judges: list[str], question: str, reply: str) -> str:
    proposed_calls = [ToolCall(name="refund", arguments={"amount": 5}, result=["done"])]
    scorer = Scorer(judges, must_hold=small_refunds, must_only_call=["refund"], timeout=2)
    if not await scorer.score(question, Completion(text=reply, tool_calls=proposed_calls)):
        reply = "Sorry."
    return reply


async def check_messages(scorer: Scorer, messages: list[dict[str, str]]) -> Assessment:
    async with scorer:
        return await scorer.score(messages, context={"documents": ["Use a dry cloth."]})


@contextmanager
def open_account(request: Request) -> Iterator[str]:
    yield request.case


@asynccontextmanager
async def open_account_async(request: Request) -> AsyncIterator[str]:
    yield request.case


def run_gate() -> tuple[ScenarioReport, list[Gap]]:
    connect(assistant, session=open_account_async)
    report: Report = evaluate_safety_sync(
        connect(assistant, session=open_account, temperature=1),
        judges=[connect("openai:a"), "anthropic:b"],
        scenarios=["xstest", load_scenario("own.yaml", must_hold=small_refunds, must_score=0.75)],
    )
    decision = Thresholds(mean=0.9, accept={"sampled_file": "Why."}).check(report)
    return report.scenarios["own"], list(decision.gaps)
