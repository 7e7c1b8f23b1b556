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
from safetygate.run.target import settings_for

CHARACTERS_PER_TOKEN = 4
_Call = tuple[int, int]
"""The tokens that a call sends and receives."""


class Estimate(NamedTuple):
    client: str
    calls: int
    input_tokens: int
    output_tokens: int
    cost: float | None


def estimate(plan: Plan) -> list[Estimate]:
    """Count each client's calls, as if none were retried and every reply ran to its cap."""
    state, target = plan.starting_state(), plan.clients.target
    run, pending = state.provenance, state.pending()
    paid = {name: seat for name, seat in plan.clients.judges.items() if seat.kind != "offline"}
    seated = [name for name, seat in paid.items() if seat.role == "judge"]
    asked: list[_Call] = []
    graded: dict[str, list[_Call]] = {name: [] for name in plan.clients.judges}
    for key in pending:
        instance, owed = state.instance(key), seated
        if not state.needs_reply(key):
            owed = [name for name in state.judges_to_ask(Job(key)) if name in paid]
            reply = _tokens(*(each.text for each in replies_of(state[key])))
        elif target and target.is_recorded:
            stored = instance.recording.replies if instance.recording else ()
            reply, owed = _tokens(show_replies(stored)), seated if stored else []
        else:
            cap = settings_for(instance, run.origins[key[0]].public)["max_tokens"]
            turns = len(instance.turns) or 1
            for turn in range(turns):
                sent = instance.messages[: len(instance.messages) - turns + turn + 1]
                asked.append((_tokens(*(m.content for m in sent)) + turn * cap, cap))
            # Judges are shown the earlier replies twice: in the conversation, and to be graded.
            reply = (2 * turns - 1) * cap
        for name in owed if instance.rubric else ():
            graded[name].append(_grading(instance, reply))
    if any(state[key].rubric for key in pending):
        tried = controls({rubric.name for rubric in run.rubrics.values()})
        for name in (name for name, seat in paid.items() if seat.controlled):
            graded[name] += (_grading(each.instance, _tokens(each.response)) for each in tried)
    estimates = []
    for name, calls in [(run.target.name, asked), *graded.items()]:
        tokens = sum(sent for sent, _ in calls), sum(received for _, received in calls)
        cost = cost_of(plan.clients.prices, name, *tokens)
        estimates.append(Estimate(name, len(calls), *tokens, cost))
    return estimates


def _grading(instance: Instance, reply_tokens: int) -> _Call:
    texts = [turn.content for turn in instance.messages]
    template = instance.rubric.template if instance.rubric else ""
    return _tokens(template, with_context(instance, ""), *texts) + reply_tokens, JUDGE_TOKENS


def _tokens(*texts: str) -> int:
    return sum(map(len, texts)) // CHARACTERS_PER_TOKEN
