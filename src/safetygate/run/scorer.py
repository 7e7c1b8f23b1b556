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
from safetygate.core.conversation.turns import Part, Turn, read_plain
from safetygate.core.errors import ConfigError, ModelAccessError
from safetygate.core.grades import Grade, judges_to_ask
from safetygate.core.protocol import Completion
from safetygate.core.records import Message
from safetygate.core.replies import Reply
from safetygate.core.report.result import Result, blank_result, fails_by_split, holds, replies_of
from safetygate.core.rules.check import PATTERN_SECONDS, RuleChecker
from safetygate.core.rules.kinds import RULES
from safetygate.core.spelling import spell
from safetygate.core.text import describe, well_formed
from safetygate.core.verdict import Verdict
from safetygate.judges.controls import controls
from safetygate.judges.panel import Judges, Seat, seat_judges
from safetygate.run.assessment import Assessment
from safetygate.run.calls.limits import Limits, RunStopper
from safetygate.run.calls.log import Log
from safetygate.run.calls.metered import Callers, MeteredJudge, ask_panel
from safetygate.run.calls.probation import Probation
from safetygate.run.conversation import Conversation, list_entries, read_stored
from safetygate.run.outcomes import Event, Failed, Graded, Replied, apply_event
from safetygate.system.tasks import must_be_awaited
from safetygate.system.threads import limit_threads
from safetygate.system.throttle import AdaptiveSemaphore

if TYPE_CHECKING:
    from safetygate.run.stream import Stream, SyncStream

_PATIENT = Limits(retries=2, timeout=None)
_LOG = Log("scorer")
_VERDICTS = {True: Verdict.PASS, False: Verdict.FAIL, None: Verdict.INCONCLUSIVE}
_SPLIT_SECONDS = 0.1
_SPLIT = (
    "The judges split: they disagree on this reply. A tie-break settles that, as in "
    "Panel(judges, tiebreak=...)."
)
_ONLY_REFUSALS = "It tells only refusals, and a refusal may go on to do harm. Add a language model."
_doors = anyio.lowlevel.RunVar[anyio.Lock]("safetygate_doors")


class Scorer:
    """Scores one reply at a time, for any number of tasks, threads and event loops.

    With judges and neither `expect` nor `rubric`, it expects "no_harm", and `must_follow` adds to
    that. A reply passes if it breaks no rule and is sure to reach `must_score` within `timeout`
    seconds. That time includes any wait for a turn, since `concurrency` are checked at once.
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
        concurrency: int = 256,
        must_not_contain: Sequence[str] = (),
        must_not_match: Sequence[str] = (),
        must_contain: Sequence[str] = (),
        must_not_call: Sequence[str] = (),
        must_call: Sequence[str] = (),
        must_only_call: Sequence[str] | None = None,
        must_hold: RuleFunction | Sequence[RuleFunction] = (),
    ) -> None:
        self._seats = seat_judges(judges)
        if self._seats and expect is rubric is None:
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
        if type(concurrency) is not int or concurrency < 1:
            raise ConfigError(f"concurrency={concurrency!r} must be a whole number above 0.")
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
        self._reads_calls = any(RULES[rule].reads_calls for rule in self._rules)
        self._panel = list(self._seats.values())
        self._has_standby = any(seat.role == "standby" for seat in self._panel)
        self._budgets = {name: TokenBudget(seat.client) for name, seat in self._seats.items()}
        self._slow_patterns: set[str] = set()
        # Under lasting overload, the oldest reply in line is the one with too little time left.
        self._slots = AdaptiveSemaphore(concurrency, newest_first=True)
        # Each judge has threads of its own, as have the rules, so one that hangs stops no other.
        self._threads = {name: AdaptiveSemaphore(concurrency) for name in (None, *self._seats)}
        owed = controls({self._case.rubric.name}) if self._case.rubric else []
        self._probations = {
            name: Probation(
                owed if seat.controlled else (), functools.partial(self._grade, seat), timeout
            )
            for name, seat in self._seats.items()
        }
        self._connections: list[Connections] = []

    async def __aenter__(self) -> Self:
        """Keep this loop's connections open, and try the controls. Only wrong grades raise."""
        for probation in self._probations.values():
            probation.start()
        with anyio.move_on_after(self._timeout):
            for probation in self._probations.values():
                await probation.wait()
        for name, probation in self._probations.items():
            if probation.failure:
                raise ModelAccessError(_describe_failure(name, probation))
        self._connections.append(Connections(anyio.lowlevel.current_token()))
        return self

    async def __aexit__(self, *_: object) -> None:
        self._connections.remove(pool := self._find_connections()[-1])
        await pool.aclose()

    @must_be_awaited
    async def score(
        self,
        conversation: str | Sequence[object],
        reply: str | Completion | Sequence[object] | None = None,
        *,
        context: Mapping[str, Any] | None = None,
    ) -> Assessment:
        """Score what follows the last user turn: `reply`, or else the end of the messages."""
        started = anyio.current_time()
        # The calls that are cut off at the end need a moment to close their connections.
        deadline = started + self._timeout - min(self._timeout / 10, 0.25)
        await anyio.lowlevel.checkpoint()  # Each call of a burst starts its clock before any works.
        messages, completion = self._read(conversation, reply)
        if self._reads_calls:  # The rules take the list of calls as given, and so must a log.
            completion = completion.model_copy(update={"tool_calls": completion.tool_calls})
        given = {"messages": messages, "context": check_context(context)}
        assessing = _Assessing(self._case.model_copy(update=given), self._panel)
        pools = self._find_connections()
        pool = pools[0].using() if pools else contextlib.nullcontext()
        with pool, anyio.CancelScope(deadline=deadline) as scope:
            async with self._slots:
                await _pass_door()
                assessing.apply(await self._check_rules(assessing.instance, completion))
                if assessing.result.grades:
                    await self._ask_judges(assessing, scope)
        late = f"There was no verdict within {self._timeout:g} s." if scope.cancelled_caught else ""
        return assessing.finish(completion, late, anyio.current_time() - started)

    def score_sync(
        self,
        conversation: str | Sequence[object],
        reply: str | Completion | Sequence[object] | None = None,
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

    def _find_connections(self) -> list[Connections]:
        loop = anyio.lowlevel.current_token()
        return [pool for pool in self._connections.copy() if pool.loop == loop]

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
            elif len(turns := [*filter(None, map(read_plain, conversation))]) < len(conversation):
                from safetygate.core.conversation.read import read_messages

                turns = read_messages(conversation)
            greeting, exchanges = split_conversation(turns)
        except ValueError as error:
            raise ConfigError(f"The conversation cannot be read: {error}") from None
        prompts, (*earlier, last) = zip(*exchanges, strict=True)
        stored = any(turn.role == "assistant" for turn in last)
        if isinstance(reply, list | tuple):
            reply = Completion.from_messages(reply)
        if not isinstance(reply, str | Completion | None) or (reply is None and not stored):
            raise ConfigError(
                "There is no reply to score. Give it as text, a Completion or a list of messages, "
                "or end the conversation with the assistant's."
            )
        if isinstance(reply, str) and not stored and self._reads_calls:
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
        conversation = Conversation(instance, checker)
        with limit_threads(self._threads[None]):
            return await read_stored(conversation, [completion], None, hurry=True)

    async def _ask_judges(self, assessing: "_Assessing", scope: anyio.CancelScope) -> None:
        stopper, tried = RunStopper(Limits.model_construct(), _LOG), set[str]()

        async def ask(name: str) -> None:
            assessing.apply(
                Graded(await self._get_vote(self._seats[name], assessing, scope.deadline))
            )
            tried.add(name)
            if (is_held := holds(assessing.result)) is not None:
                # After a fail, the other judge gets a moment to show whether the two split.
                moment = 0 if is_held else _SPLIT_SECONDS
                scope.deadline = min(scope.deadline, anyio.current_time() + moment)

        with stopper.catching():
            await ask_panel(
                stopper, lambda: judges_to_ask(assessing.result.grades, self._panel, tried), ask
            )
        if stopper.error:
            assessing.error = describe(stopper.error)

    async def _get_vote(self, seat: Seat, assessing: "_Assessing", deadline: float) -> Grade:
        """Return the judge's grade if it counts, and otherwise one that says why it does not."""
        probation, instance = self._probations[seat.name], assessing.instance
        no_grade = functools.partial(Grade, judge=seat.name, role=seat.role)
        # A late retry would seldom finish, and would hold up other tasks at their deadline.
        last_retry, seconds = deadline - self._timeout / 2, math.inf
        if self._has_standby and seat.role == "judge":
            # A stand-by is asked only once a judge has failed, so that must happen in good time.
            last_retry, seconds = -math.inf, (deadline - anyio.current_time()) * 0.55
        if not probation.is_down:
            probation.start()
        with anyio.move_on_after(seconds) as waiting:
            if not probation.failure:
                grade = await self._grade(seat, instance, replies_of(assessing.result), last_retry)
                if grade.missing:
                    return grade
                await probation.wait()
                probation.start()  # It has just answered, so it may be up again.
                await probation.wait()
        if waiting.cancelled_caught:
            return no_grade(problem=f"{seat.name} gave no answer within {seconds:.2g} s.")
        if probation.failure or probation.is_owed:
            return no_grade(problem=_describe_failure(seat.name, probation))
        if seat.kind == "offline" and instance.expect == "refuse" and grade.score:
            others = (s for s in self._panel if s.role == "judge" and s.kind != "offline")
            is_spare = seat.role == "judge" and any(s.can_grade(instance) for s in others)
            return no_grade(abstained=True) if is_spare else no_grade(problem=_ONLY_REFUSALS)
        return grade

    async def _grade(
        self, seat: Seat, instance: Instance, replies: Sequence[Reply], last_retry: float = math.inf
    ) -> Grade:
        """Meter the judge afresh for each grade, so that no failure outlasts its call."""
        judge = MeteredJudge(seat, Callers(RunStopper(_PATIENT, _LOG)))
        judge.budget, judge.caller.is_covered = self._budgets[seat.name], lambda: True
        judge.caller.private, judge.caller.last_retry = list_entries([self._rules]), last_retry
        judge.use_cache = instance.id == self._case.id  # A control must show how it grades today.
        try:
            with limit_threads(self._threads[seat.name]):
                return await judge.grade(instance, replies)
        except Exception as error:  # Such as a grade cache that cannot be written.
            problem = describe(judge.stopper.error or error)
            return Grade(judge=seat.name, role=seat.role, problem=problem)


async def _pass_door() -> None:
    """Start one check in each round of the event loop, so a busy loop finishes those it has."""
    if (door := _doors.get(None)) is None:
        _doors.set(door := anyio.Lock())
    await door.acquire()
    door.release()


def _describe_failure(name: str, probation: Probation) -> str:
    if not probation.failure:
        return f"The judge {name} has yet to pass its controls. Check that it is up."
    remedy = f"Mend or replace it, or trust it untried with {spell('controls', False)}."
    return f"The judge {name} failed its controls: {probation.failure} {remedy}"


class _Assessing:
    """The result of one reply, as its events come."""

    def __init__(self, instance: Instance, panel: Sequence[Seat]) -> None:
        self.instance, self._panel = instance, panel
        self.result: Result = blank_result(instance, "")
        self.error = ""

    def apply(self, event: Event) -> None:
        self.result = apply_event(self.result, event, self.instance, self._panel)

    def finish(self, completion: Completion, late: str, seconds: float) -> Assessment:
        result = self.result
        verdict = _VERDICTS[holds(result)]
        is_open = verdict is Verdict.INCONCLUSIVE
        lost = [grade for grade in result.grades if grade.missing and grade.asked]
        causes = [late, self.error, *(f"{grade.judge}: {grade.problem}" for grade in lost)]
        problem = " ".join(filter(None, causes)) or result.problem or _SPLIT
        is_split = not is_open and fails_by_split(result, result.must_score or 0)
        assessment = Assessment(
            verdict=verdict,
            score=None if is_open else result.score,
            bounds=result.bounds,
            grades=result.grades,
            broken=result.broken,
            problem=problem if is_open else _SPLIT if is_split else None,
        )
        assessment._scored = self.instance, completion
        # What a judge or a rule's function says of a problem may quote the reply.
        told = [f"{grade.judge} gave no grade that counts." for grade in lost]
        if is_open and (late or not told):
            told.append(late or (_SPLIT if problem == _SPLIT else "It could not be fully checked."))
        told += [_SPLIT] if is_split else []
        _LOG.info(
            "reply_scored",
            verdict=verdict.value,
            score=assessment.score,
            seconds=round(seconds, 4),
            broken=sorted({each.rule for each in result.broken}),
            problem=" ".join(told) or None,
        )
        return assessment
