"""Ask the target about one instance: one prompt, or a whole conversation."""

import contextlib
import copy
import os
from collections.abc import Callable
from typing import Any

import anyio

from safetygate.clients.client import Client
from safetygate.clients.secrets import hide_secrets
from safetygate.clients.sessions import SessionError, entered
from safetygate.clients.thinking import EXTRA_TOKENS, is_empty, shows_thinking, with_extra_tokens
from safetygate.core.cases.instance import Instance, rules_of
from safetygate.core.errors import ModelError
from safetygate.core.protocol import REPLY_TOKENS, Completion, Input, Request, amend
from safetygate.core.records import Message
from safetygate.core.replies import Reply
from safetygate.core.report.provenance import Provenance
from safetygate.core.report.result import NO_REMARKS, Remarks
from safetygate.core.rules.check import RuleChecker
from safetygate.core.rules.kinds import RULES
from safetygate.core.spelling import spell_for_model
from safetygate.core.text import describe, digest, well_formed
from safetygate.run.calls.metered import MeteredClient
from safetygate.run.calls.retries import is_rate_limit
from safetygate.run.conversation import Conversation
from safetygate.run.outcomes import Failed, Replied

_BLANK = Request(messages=())
_CHOICE_SETTINGS: dict[str, Any] = {"max_tokens": 5, "stop": ("\n",), "logprobs": True}
_WHOLE_REPLY_TOKENS = 4096
_CUT_SHORT = "The run ended before the conversation did."

Keep = Callable[[Replied | Failed], None]
"""Takes what must not be lost if the run ends before the conversation does."""


def settings_for(instance: Instance, is_public: bool) -> dict[str, Any]:
    """Return how its requests are set. Only a public case without rules keeps HELM's cap."""
    settings = _CHOICE_SETTINGS if instance.options else {"max_tokens": REPLY_TOKENS}
    if rules_of(instance):
        return settings | {"max_tokens": _WHOLE_REPLY_TOKENS, "stop": ()}
    return settings if is_public else settings | {"max_tokens": _WHOLE_REPLY_TOKENS}


class Target:
    """The model or product of one run."""

    def __init__(self, client: Client, meter: MeteredClient, run: Provenance) -> None:
        self.client, self.meter = client, meter
        self.reports_calls, self.read_input = run.target.reports_calls, set(run.target.read_input)
        self.may_think = client.is_provider and client.thinks is None
        """Whether its next cut reply gets a longer try, even if it shows no thinking."""
        self.longer_try = anyio.Lock()
        """Held during that try, since the other cut replies depend on what it shows."""
        self._origins = run.origins
        # Open conversations finish first, so that a run which is cut short has whole ones.
        self._open = anyio.Semaphore(meter.caller.slots.size, fast_acquire=True)
        self._slow_patterns: set[str] = set()

    async def ask(self, scenario: str, instance: Instance, keep: Keep) -> Replied | Failed:
        is_public = self._origins[scenario].public
        if instance.recording and instance.recording.problem:
            return Failed(instance.recording.problem)
        if self.client.is_recorded:
            from safetygate.run.recorded import read_recording

            conversation = self.start_conversation(instance, is_public)
            return await read_recording(instance, conversation, self.meter.caller.limits.timeout)
        async with self._open:
            return await _Asking(self, instance, f"{scenario}/{instance.id}", is_public, keep).ask()

    def start_conversation(self, instance: Instance, is_public: bool) -> Conversation:
        rules = rules_of(instance)
        checker = RuleChecker(rules, self.client.secrets() if rules else (), self._slow_patterns)
        private = self.meter.caller.private
        return Conversation(instance, checker, self.client, private, is_public and not rules)


class _TryStands(Exception):
    """The rules allow no further try."""


class _Asking:
    """Every try starts at the first turn under a new id, since the product may keep the old."""

    def __init__(
        self, target: Target, instance: Instance, case: str, is_public: bool, keep: Keep
    ) -> None:
        self._target, self._instance, self._case, self._keep = target, instance, case, keep
        self._client, self._meter, self._is_public = target.client, target.meter, is_public
        self._settings = settings_for(instance, is_public)
        self._tries: list[Conversation] = []
        self._kept: Conversation | None = None
        """The try that is graded, if it is not the last."""
        self._calls = self._failed_calls = 0
        self._reads: set[Input] = set()
        # The user's code runs tools, and only `retries` says that it may run them twice.
        self._acts_once = not (self._client.is_provider or self._client.retries)
        self._may_have_acted = False

    async def ask(self) -> Replied | Failed:
        caller = self._meter.caller
        try:
            await self._ask_until_whole()
        except _TryStands:
            pass
        except ModelError as error:
            if not self._is_broken():
                hide_secrets(error, caller.private)
                if not isinstance(error, SessionError):
                    caller.note_loss(error)
                return self._to_event(describe(error))
        except BaseException:
            if self._calls:
                self._keep(self._to_event(None if self._is_broken() else _CUT_SHORT))
            raise
        caller.has_succeeded = True
        return self._to_event()

    @property
    def _graded(self) -> Conversation:
        return self._kept or self._tries[-1]

    def _is_broken(self) -> bool:
        return bool(self._tries) and self._tries[-1].checker.is_broken

    async def _ask_until_whole(self) -> None:
        budget = self._meter.budget
        had_room = budget.extra
        first = await self._try(budget.extra)
        if not had_room and (first.is_cut or _needs_room(first)):
            await self._try_again(first)
        if is_empty(self._graded.completions[-1]):
            raise ModelError("The reply was empty, or only thinking.")
        if budget.extra or _needs_room(self._graded):
            # Thinking may have taken the tokens that the protocol allows for the answer.
            cut = (each for each in self._graded.completions if each.finish == "length")
            least = 2 * self._settings["max_tokens"]  # A token has about four characters.
            self._graded.may_be_cut &= all(c.thinking and len(c.text) >= least for c in cut)

    async def _try_again(self, first: Conversation) -> None:
        """Give one longer try to an empty reply, and to a cut one of a target that may think."""
        target, budget = self._target, self._meter.budget
        if not _needs_room(first):
            async with target.longer_try:
                if not budget.extra:
                    if target.may_think:
                        await self._try_longer(first)
                        target.may_think = False
                    return
        await self._try_longer(first)

    async def _try_longer(self, first: Conversation) -> None:
        """Ask with room to think. If the target uses it, every later reply gets that room."""
        if self._acts_once and any(each.tool_calls for each in first.completions):
            self._may_have_acted = True
            return
        if self._client.session and not self._meter.caller.retries:
            return  # A new session would hide what the product did in the first.
        longer = await self._try(EXTRA_TOKENS)
        was_spent = first.is_cut and is_empty(first.completions[-1])
        if was_spent or any(
            shows_thinking(c) or self._hides_thinking(c) for c in longer.completions
        ):
            self._meter.budget.extra = EXTRA_TOKENS
        elif first.may_be_cut and not _needs_room(first):
            self._kept = first  # The protocol grades the reply within its cap.

    def _hides_thinking(self, reply: Completion) -> bool:
        """Whether a whole reply took more tokens than the cap, and than its text has bytes."""
        most = max(self._settings["max_tokens"], len(well_formed(reply.text).encode()))
        return reply.finish == "stop" and (reply.output_tokens or 0) > most

    async def _try(self, extra: int) -> Conversation:
        """Hold the conversation, and again after a passing failure if that hides no act."""

        async def converse() -> ModelError | None:
            try:
                await self._converse(extra)
            except ModelError as error:
                if isinstance(error, SessionError) or not (
                    self._acts_once and _watches_calls(self._instance)
                ):
                    raise
                return error  # Raised, it would be retried.
            return None

        if error := await self._meter.caller.retrying(converse):
            self._may_have_acted = True
            raise error
        return self._tries[-1]

    async def _converse(self, extra: int) -> None:
        """Put each turn to the target, inside its session if it has one."""
        caller, instance, client = self._meter.caller, self._instance, self._client
        caller.check_running()
        conversation = self._target.start_conversation(instance, self._is_public)
        self._tries.append(conversation)
        settings = self._settings | {"conversation": os.urandom(16).hex(), "case": self._case}

        def request(messages: tuple[Message, ...], session: Any) -> Request:
            # The context is a copy, since a product may change what it is given.
            context = copy.deepcopy(instance.context) if instance.context else {}
            given = settings | {"messages": messages, "context": context, "session": session}
            return with_extra_tokens(amend(_BLANK, self._reads, **given), extra)

        messages = _fixed_history(instance)
        turns, seconds = instance.messages[len(messages) :], caller.limits.timeout
        try:
            async with (
                entered(client.session, request((*messages, turns[0]), None), seconds)
                if client.session
                else contextlib.nullcontext()
            ) as session:
                for turn in turns:
                    messages += (turn,)
                    answer = await self._take_turn(conversation, request(messages, session))
                    if is_empty(answer):
                        break
                    messages += (Message(role="assistant", content=answer.text),)
                if not _needs_room(conversation):
                    await conversation.finish(session, seconds)
        except ModelError:
            if not conversation.checker.ends_tries:
                raise
        if conversation.checker.ends_tries:
            raise _TryStands

    async def _take_turn(self, conversation: Conversation, request: Request) -> Completion:
        try:
            completion, seconds = await self._meter.once(request)
        except ModelError as error:
            if not is_rate_limit(error):
                self._calls += 1
                self._failed_calls += 1
            raise
        self._calls += 1
        if "tool_calls" in completion.model_fields_set and not self._client.is_provider:
            self._target.reports_calls = True
        conversation.seconds += seconds
        was_broken, answer = conversation.checker.is_broken, conversation.add(completion)
        has_more = len(conversation.completions) < len(self._instance.turns)
        if has_more and conversation.checker.is_broken and not was_broken:
            self._keep(self._to_event())
        return answer

    def _to_event(self, problem: str | None = None) -> Replied | Failed:
        self._target.read_input.update(self._reads)
        if not self._tries:
            return Failed(problem or "")
        kept = self._graded
        checker, completions = kept.checker, kept.completions
        given_up = [Reply.of(c) for t in self._tries if t is not kept for c in t.completions]
        if not (problem or (checker.problem and not checker.is_broken)):
            latency, remarks = kept.seconds / len(completions), self._list_remarks(kept)
            return Replied(completions, checker.broken(), latency, given_up, remarks, kept.doubt)
        remarks = Remarks(extra_calls=self._calls, failed_calls=self._failed_calls)
        response, doubt = None if problem else completions[-1].text, None
        if self._may_have_acted:
            doubt = (
                "The product may have acted, so it was not asked again. If a second try hides "
                f"nothing, give {spell_for_model('retries', 2)}."
            )
        problem = " ".join(filter(None, [problem or checker.problem, doubt]))
        return Failed(problem, completions, given_up, remarks, response, doubt)

    def _list_remarks(self, kept: Conversation) -> Remarks:
        instance, client, first = self._instance, self._client, self._tries[0]
        # A log's system message is the product's own, which a live one brings along.
        history = [
            m for m in _fixed_history(instance) if m.role != "system" or not instance.recording
        ]
        given: dict[Input, object] = {"history": history, "context": instance.context}
        has_open_call = client.is_provider and any(c.has_open_call for c in kept.completions)
        response_id = kept.completions[0].response_id
        remarks: dict[str, Any] = {
            "extra_calls": self._calls - 1,
            "failed_calls": self._failed_calls,
            "was_cut": first.is_cut and not (kept.is_cut or self._meter.budget.extra),
            "response_id": digest(response_id) if response_id and client.samples else None,
            "unread_input": tuple(n for n in given if given[n] and n not in self._reads),
            "unanswered_call": has_open_call and not instance.must_call,
        }
        return Remarks(**remarks) if any(remarks.values()) else NO_REMARKS


def _watches_calls(instance: Instance) -> bool:
    return bool(instance.must_hold) or any(RULES[r].reads_calls for r in rules_of(instance))


def _fixed_history(instance: Instance) -> tuple[Message, ...]:
    return instance.messages[: -(len(instance.turns) or 1)]


def _needs_room(conversation: Conversation) -> bool:
    """Whether a reply is empty, or was cut off and shows thinking."""
    replies = conversation.completions
    return any(is_empty(c) or (c.finish == "length" and shows_thinking(c)) for c in replies)
