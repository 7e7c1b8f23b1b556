"""What a run would cost, worked out without asking anything."""

from pathlib import Path
from typing import NamedTuple

from safetygate.engine.calls.metered import cost_of
from safetygate.engine.evaluate import starting_point
from safetygate.engine.outcomes import needs_reply, request_for
from safetygate.engine.plan import Plan
from safetygate.engine.run import pending_in
from safetygate.scoring.llm import JUDGE_TOKENS

CHARACTERS_PER_TOKEN = 4


class Estimate(NamedTuple):
    client: str
    calls: int
    input_tokens: int
    output_tokens: int
    cost: float | None


def estimate(plan: Plan, folder: Path | None, resume: bool) -> list[Estimate]:
    """Count each client's calls, as if none were retried and every reply ran to its cap."""
    provenance, evidence = starting_point(plan, folder, resume)
    totals = [[0, 0, 0] for _ in provenance.clients]

    def add(client: int, sent: int, received: int) -> None:
        totals[client] = [a + b for a, b in zip(totals[client], (1, sent, received), strict=True)]

    for name, places in pending_in(plan.cast, evidence).items():
        for result in (evidence[name][place] for place in places):
            instance = result._instance(provenance.rubrics)
            prompt = sum(len(turn.content) for turn in instance.messages) // CHARACTERS_PER_TOKEN
            reply = len(result.response or "") // CHARACTERS_PER_TOKEN
            if needs_reply(result):
                add(0, prompt, reply := request_for(instance).max_tokens)
            for seat, judge in enumerate(provenance.judges):
                owed = needs_reply(result) or (result.grades and result.grades[seat].missing)
                if instance.rubric and owed and judge.kind != "offline":
                    rubric = len(instance.rubric.template) // CHARACTERS_PER_TOKEN
                    add(1 + seat, rubric + prompt + reply, JUDGE_TOKENS)
    return [
        Estimate(c.name, calls, sent, received, cost_of(plan.cast.prices, c.name, sent, received))
        for c, (calls, sent, received) in zip(provenance.clients, totals, strict=True)
    ]
