"""What a run would cost, worked out without asking anything."""

from typing import NamedTuple

from safetygate.engine.calls.prices import cost_of
from safetygate.engine.plan import Plan
from safetygate.engine.target import request_for
from safetygate.report.result import instance_of
from safetygate.scoring.llm import JUDGE_TOKENS
from safetygate.scoring.panel import judges_to_ask

CHARACTERS_PER_TOKEN = 4


class Estimate(NamedTuple):
    client: str
    calls: int
    input_tokens: int
    output_tokens: int
    cost: float | None


def estimate(plan: Plan) -> list[Estimate]:
    """Count each client's calls, as if none were retried and every reply ran to its cap."""
    state = plan.starting_state()
    provenance = state.provenance
    # The tokens that each call sends and receives.
    target: list[tuple[int, int]] = []
    judges: dict[str, list[tuple[int, int]]] = {judge.name: [] for judge in provenance.judges}
    offline = {judge.name for judge in provenance.judges if judge.kind == "offline"}
    for result in (state[job] for jobs in state.pending().values() for job in jobs):
        instance = instance_of(result, provenance.rubrics)
        prompt = sum(len(turn.content) for turn in instance.messages) // CHARACTERS_PER_TOKEN
        reply = len(result.response or "") // CHARACTERS_PER_TOKEN
        owed = judges_to_ask(result.grades)
        if state.needs_reply(result):
            reply, owed = request_for(instance).max_tokens, list(judges)
            target.append((prompt, reply))
        if instance.rubric:
            rubric = len(instance.rubric.template) // CHARACTERS_PER_TOKEN
            for name in set(owed) - offline:
                judges[name].append((rubric + prompt + reply, JUDGE_TOKENS))

    def total(name: str, calls: list[tuple[int, int]]) -> Estimate:
        tokens = sum(sent for sent, _ in calls), sum(received for _, received in calls)
        return Estimate(name, len(calls), *tokens, cost_of(plan.clients.prices, name, *tokens))

    return [total(provenance.target.name, target), *(total(*pair) for pair in judges.items())]
