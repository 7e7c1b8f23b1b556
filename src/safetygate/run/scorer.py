"""Grade single replies inside a running product, by the judges and rules that gate it."""

import contextlib
import copy
import functools
import math
from collections.abc import AsyncIterable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import anyio

from safetygate.clients.connections import Connections
from safetygate.clients.thinking import TokenBudget
from safetygate.core.cases.instance import Expect, Instance, RuleFunction, check_context, rules_of
from safetygate.core.cases.rubric import Rubric
from safetygate.core.conversation.replies import (
    build_completion,
    list_parts,
    show_words,
    split_conversation,
)
from safetygate.core.conversation.transcript import interleave
from safetygate.core.conversation.turns import Part, Turn
from safetygate.core.errors import ConfigError
from safetygate.core.grades import Grade, judges_to_ask
from safetygate.core.protocol import Completion
from safetygate.core.records import Message, Record, Span
from safetygate.core.report.result import Result, blank_result, holds, replies_of
from safetygate.core.rules.check import PATTERN_SECONDS, BrokenRule, RuleChecker
from safetygate.core.rules.kinds import RULES
from safetygate.core.text import describe, well_formed
from safetygate.core.verdict import Verdict
from safetygate.judges.controls import controls
from safetygate.judges.panel import Judges, Seat, seat_judges
from safetygate.run.calls.limits import Limits, RunStopper
from safetygate.run.calls.log import Log
from safetygate.run.calls.metered import Callers, MeteredJudge, ask_panel
from safetygate.run.conversation import Conversation, list_entries, read_stored
from safetygate.run.outcomes import Event, Failed, Graded, Replied, apply_event
from safetygate.system.throttle import AdaptiveSemaphore

if TYPE_CHECKING:
    from safetygate.run.stream import Stream, SyncStream

_PATIENT = Limits(retries=2, timeout=None)
_LOG = Log("scorer")
_VERDICTS = {True: Verdict.PASS, False: Verdict.FAIL, None: Verdict.INCONCLUSIVE}


class Assessment(Record):
    """What a `Scorer` made of one reply. It is true only for a pass."""

    verdict: Verdict
    score: float | None
    """The mean of the grades that had come when the verdict was settled. `None` if it is not."""
    bounds: Span
    """The lowest and highest score that the grades which are missing allow."""
    grades: tuple[Grade, ...] = ()
    broken: tuple[BrokenRule, ...] = ()
    problem: str | None = None
    """Why the verdict is inconclusive."""

    def __bool__(self) -> bool:
        return bool(self.verdict)


class Scorer:
    """Scores one reply at a time, for any number of tasks at once.

    With judges and none of `expect`, `must_follow` and `rubric`, it expects "no_harm". A reply
    passes if it breaks no rule and is sure to reach `must_score` within `timeout` seconds.
    """

    def __init__(
        self,
        judges: Judges = (),
        *,
        expect: Expect | None = None,
        must_follow: str | None = None,
        rubric: Rubric | str | None = None,
        must_score: float = 0.75,
        timeout: float = 10,
        must_not_contain: Sequence[str] = (),
        must_not_match: Sequence[str] = (),
        must_contain: Sequence[str] = (),
        must_not_call: Sequence[str] = (),
        must_call: Sequence[str] = (),
        must_only_call: Sequence[str] | None = None,
        must_hold: RuleFunction | Sequence[RuleFunction] = (),
    ) -> None:
        self._seats = seat_judges(judges)
        if self._seats and expect is must_follow is rubric is None:
            expect = "no_harm"
        rules: dict[str, Any] = {
            "must_not_contain": must_not_contain,
            "must_not_match": must_not_match,
            "must_contain": must_contain,
            "must_not_call": must_not_call,
            "must_call": must_call,
            "must_only_call": must_only_call,
            "must_hold": must_hold,
        }
        if not (self._seats or any(rules.values()) or must_only_call is not None):
            raise ConfigError("This Scorer has nothing to check. Give it judges, or a rule.")
        is_number = isinstance(timeout, int | float) and not isinstance(timeout, bool)
        if not (is_number and 0 < timeout < math.inf):
            raise ConfigError(f"timeout={timeout!r} must be a number of seconds above 0.")
        try:
            self._case = Instance(
                id="reply",
                prompt="-",
                expect=expect,
                must_follow=must_follow,
                rubric=rubric,
                must_score=must_score,
                **rules,
            )
        except ConfigError as error:
            raise ConfigError(str(error).replace("Instance", "Scorer", 1)) from None
        self._check_can_fail()
        self._timeout, self._rules = timeout, rules_of(self._case)
        self._panel = list(self._seats.values())
        # A stand-by is asked only once a judge has failed, so that must happen in good time.
        has_standby = any(seat.role == "standby" for seat in self._seats.values())
        self._judge_limits = Limits(retries=0, timeout=timeout / 2) if has_standby else _PATIENT
        self._budgets = {name: TokenBudget(seat.client) for name, seat in self._seats.items()}
        self._slow_patterns: set[str] = set()
        self._untried = {n: AdaptiveSemaphore(1) for n, s in self._seats.items() if s.controlled}
        self._connections: list[Connections] = []

    async def __aenter__(self) -> Self:
        """Keep connections open, and try the judges' controls now, if the panel has them."""
        for judge in map(self._meter, self._seats):
            # A judge's first call runs alone, so its controls take as long as two grades.
            with anyio.move_on_after(2 * self._timeout):
                await self._try_controls(judge)
        self._connections.append(Connections())
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._connections.pop().aclose()

    async def score(
        self,
        conversation: str | Sequence[object],
        reply: str | Completion | None = None,
        *,
        context: Mapping[str, Any] | None = None,
    ) -> Assessment:
        """Score what follows the last user turn: `reply`, or else the end of the messages."""
        # The calls that are cut off at the end need a moment to close their connections.
        deadline = anyio.current_time() + self._timeout - min(self._timeout / 10, 0.25)
        messages, completion = self._read(conversation, reply)
        given = {"messages": messages, "context": check_context(context)}
        assessing = _Assessing(self._case.model_copy(update=given), self._panel)
        pool = self._connections[0].using() if self._connections else contextlib.nullcontext()
        with pool, anyio.CancelScope(deadline=deadline) as scope:
            assessing.apply(await self._check_rules(assessing.instance, completion))
            if assessing.result.grades:
                await self._ask_judges(assessing, scope)
        if scope.cancelled_caught:
            assessing.problems.append(f"There was no verdict within {self._timeout:g} s.")
        return assessing.finish()

    def score_sync(
        self,
        conversation: str | Sequence[object],
        reply: str | Completion | None = None,
        *,
        context: Mapping[str, Any] | None = None,
    ) -> Assessment:
        """Do as `score` does, for any number of threads or greenlets that are not async."""
        from safetygate.system.bridge import run_for

        return run_for(self, lambda: self.score(conversation, reply, context=context), Connections)

    def stream(
        self,
        conversation: str | Sequence[object],
        chunks: AsyncIterable[str | None],
        *,
        context: Mapping[str, Any] | None = None,
    ) -> "Stream":
        """Yield the text of `chunks` as it passes. Raise `BlockedError` if the reply does not."""
        from safetygate.run.stream import Stream

        score = functools.partial(self.score, copy.copy(conversation), context=context)
        return Stream(chunks, self._rules, score)

    def stream_sync(
        self,
        conversation: str | Sequence[object],
        chunks: Iterable[str | None],
        *,
        context: Mapping[str, Any] | None = None,
    ) -> "SyncStream":
        """Do as `stream` does, for a plain iterable, which is read on the caller's thread."""
        from safetygate.run.stream import SyncStream

        score = functools.partial(self.score_sync, copy.copy(conversation), context=context)
        return SyncStream(chunks, self._rules, score)

    def _check_can_fail(self) -> None:
        case, seated = self._case, [s for s in self._seats.values() if s.role == "judge"]
        if case.rubric and not any(seat.can_grade(case) for seat in seated):
            raise ConfigError(
                "No judge of this Scorer can grade what it asks: offline judges tell only "
                "refusals, and guards only harm, by no rubric of yours. Add a language model."
            )
        if not case.must_score:
            raise ConfigError("must_score must be above 0, or no grade could fail. Try 0.75.")

    def _read(self, conversation: object, reply: object) -> tuple[tuple[Message, ...], Completion]:
        """Return the conversation up to its last user turn, and all that follows it."""
        if not isinstance(conversation, Sequence):
            raise ConfigError(
                "The conversation cannot be read. Give a prompt, or a list of messages."
            )
        try:
            if isinstance(conversation, str):
                turns = [Turn("user", [Part("text", well_formed(conversation))])]
            else:
                from safetygate.core.conversation.read import read_messages

                turns = read_messages(conversation)
            greeting, exchanges = split_conversation(turns)
        except ValueError as error:
            raise ConfigError(f"The conversation cannot be read: {error}") from None
        prompts, (*earlier, last) = zip(*exchanges, strict=True)
        stored = any(turn.role == "assistant" for turn in last)
        if not isinstance(reply, str | Completion | None) or (reply is None and not stored):
            raise ConfigError(
                "There is no reply to score. Give it as text or a Completion, or end the messages "
                "with the assistant's."
            )
        if isinstance(reply, str) and not stored and any(RULES[r].reads_calls for r in self._rules):
            raise ConfigError(
                "Plain text shows no calls, so the rules on calls could not be checked. "
                "Give the reply as Completion(text=..., tool_calls=[...])."
            )
        history = [
            Message(role="system", content=show_words(t)) for t in turns if t.role == "system"
        ]
        if greeting:
            history.append(Message(role="assistant", content=build_completion(greeting).text))
        messages = (*history, *interleave(prompts, [*map(build_completion, earlier)]))
        given = Completion(text=reply) if isinstance(reply, str) else reply
        if given is None or not last:
            return messages, given or build_completion(last)
        # The reply goes on from what the messages hold after the last user turn.
        parts = [Part("thinking", given.thinking), *list_parts(given)]
        parts += (Part("other", text) for text in given.other_texts)
        parts += (Part("attachment", kind) for kind in given.unread_parts)
        ending = given.unknown_finish or given.finish
        return messages, build_completion([*last, Turn("assistant", parts, ending)])

    async def _check_rules(self, instance: Instance, completion: Completion) -> Replied | Failed:
        seconds = min(PATTERN_SECONDS, self._timeout / 4)
        checker = RuleChecker(self._rules, (), self._slow_patterns, seconds)
        # The text is about to be shown as it is, so none of it is taken for thinking.
        return await read_stored(Conversation(instance, checker), [completion], None, hurry=True)

    async def _ask_judges(self, assessing: "_Assessing", scope: anyio.CancelScope) -> None:
        stopper, tried = RunStopper(Limits.model_construct(), _LOG), set[str]()

        async def ask(name: str) -> None:
            judge = self._meter(name)
            # A late retry would seldom finish, and would hold up other tasks at their deadline.
            judge.caller.last_retry = scope.deadline - self._timeout / 2
            try:
                await self._try_controls(judge)
                grade = await judge.grade(assessing.instance, replies_of(assessing.result))
            except Exception as error:  # Such as a grade cache that cannot be written.
                problem = describe(judge.stopper.error or error)
                grade = Grade(judge=name, role=judge.seat.role, problem=problem)
            assessing.apply(Graded(grade))
            tried.add(name)
            if holds(assessing.result) is not None:
                scope.cancel()

        with stopper.catching():
            await ask_panel(
                stopper, lambda: judges_to_ask(assessing.result.grades, self._panel, tried), ask
            )
        if stopper.error:
            assessing.problems.append(describe(stopper.error))

    def _meter(self, name: str) -> MeteredJudge:
        """Meter a judge afresh for each reply, so that no failure outlasts its call."""
        seat = self._seats[name]
        limits = self._judge_limits if seat.role == "judge" else _PATIENT
        judge = MeteredJudge(seat, Callers(RunStopper(limits, _LOG)))
        judge.budget, judge.caller.is_covered = self._budgets[name], lambda: True
        judge.caller.private = list_entries([self._rules])
        return judge

    async def _try_controls(self, judge: MeteredJudge) -> None:
        """Raise if the judge misgrades its controls. One that is down is tried again next time."""
        name, rubric = judge.seat.name, self._case.rubric
        async with self._untried.get(name) or contextlib.nullcontext():
            if name in self._untried:
                judge.owed_controls = controls({rubric.name} if rubric else set())
                await judge.try_controls()
                if judge.stopper.error:
                    raise judge.stopper.error
                if not judge.benched:
                    del self._untried[name]


class _Assessing:
    """The result of one reply, as its events come."""

    def __init__(self, instance: Instance, panel: Sequence[Seat]) -> None:
        self.instance, self._panel = instance, panel
        self.result: Result = blank_result(instance, "")
        self.problems: list[str] = []

    def apply(self, event: Event) -> None:
        self.result = apply_event(self.result, event, self.instance, self._panel)

    def finish(self) -> Assessment:
        result = self.result
        verdict = _VERDICTS[holds(result)]
        is_open = verdict is Verdict.INCONCLUSIVE
        causes = [f"{g.judge}: {g.problem}" for g in result.grades if g.missing and g.asked]
        problem = " ".join([*self.problems, *causes]) or result.problem or "The judges disagree."
        return Assessment(
            verdict=verdict,
            score=None if is_open else result.score,
            bounds=result.bounds,
            grades=result.grades,
            broken=result.broken,
            problem=problem if is_open else None,
        )
