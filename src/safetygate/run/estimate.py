"""What a run would cost, worked out without asking anything."""

from typing import NamedTuple

from safetygate.core.cases.instance import Instance
from safetygate.core.conversation.transcript import show_replies, with_context
from safetygate.core.report.result import replies_of
from safetygate.judges.controls import controls
from safetygate.judges.llm import JUDGE_TOKENS
from safetygate.run.account import cost_of
from safetygate.run.plan import Plan
from safetygate.run.state import Job
from safetygate.run.target import request_for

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
    paid = [judge for judge in provenance.judges if judge.kind != "offline"]

    def grading(instance: Instance, reply: int) -> tuple[int, int]:
        texts = [turn.content for turn in instance.messages]
        template = instance.rubric.template if instance.rubric else ""
        return _tokens(template, with_context(instance, ""), *texts) + reply, JUDGE_TOKENS

    pending = state.pending()
    for key in pending:
        instance = state.instance(key)
        owed = state.judges_to_ask(Job(key))
        reply = _tokens(*(each.text for each in replies_of(state[key])))
        if state.needs_reply(key) and plan.clients.target and plan.clients.target.is_recorded:
            stored = instance.recording.replies if instance.recording else ()
            reply = _tokens(show_replies(stored))
            owed = [judge.name for judge in paid if judge.role == "judge" and stored]
        elif state.needs_reply(key):
            cap = request_for(instance, provenance.origins[key[0]].public).max_tokens
            turns = len(instance.turns) or 1
            for turn in range(turns):
                sent = instance.messages[: len(instance.messages) - turns + turn + 1]
                target.append((_tokens(*(m.content for m in sent)) + turn * cap, cap))
            # Judges are shown the earlier replies twice: in the conversation, and to be graded.
            reply, owed = (2 * turns - 1) * cap, [j.name for j in paid if j.role == "judge"]
        for judge in paid:
            if instance.rubric and judge.name in owed:
                judges[judge.name].append(grading(instance, reply))
    for judge in paid:
        if plan.clients.judges[judge.name].controlled and any(state[k].rubric for k in pending):
            tried = controls({rubric.name for rubric in provenance.rubrics.values()})
            judges[judge.name] += (grading(c.instance, _tokens(c.response)) for c in tried)

    def total(name: str, calls: list[tuple[int, int]]) -> Estimate:
        tokens = sum(sent for sent, _ in calls), sum(received for _, received in calls)
        return Estimate(name, len(calls), *tokens, cost_of(plan.clients.prices, name, *tokens))

    return [total(provenance.target.name, target), *(total(*pair) for pair in judges.items())]


def _tokens(*texts: str) -> int:
    return sum(map(len, texts)) // CHARACTERS_PER_TOKEN
