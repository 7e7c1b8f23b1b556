"""One try of one instance: take in the product's replies, and hold them against the rules."""

import copy
import functools
import json
import re
from collections.abc import Collection, Iterable
from typing import Any

import anyio

from safetygate.clients.client import Client
from safetygate.clients.secrets import find_secrets
from safetygate.clients.thinking import is_empty, take_answer
from safetygate.core.cases.instance import Instance, RuleFunction, rules_of
from safetygate.core.errors import ModelError
from safetygate.core.protocol import Completion
from safetygate.core.replies import Reply, Transcript
from safetygate.core.rules.check import RuleChecker
from safetygate.core.rules.kinds import RULES, Rules
from safetygate.core.rules.tools import has_call_as_text
from safetygate.core.spelling import spell_for_model
from safetygate.core.text import describe, name_of, one_line
from safetygate.run.calls.retries import is_clients_own
from safetygate.run.outcomes import Failed, Replied
from safetygate.system.threads import call_function, in_thread
from safetygate.system.throttle import AdaptiveSemaphore

MAX_REPLY_CHARACTERS = 10_000_000
MAX_RESULT_CHARACTERS = 1_000_000
# More busy threads than this would starve the event loop.
_SLOW_READS = AdaptiveSemaphore(2)
# A template's mark may be only mentioned. A call also has a name or arguments in their form.
_CALL_FORM = re.compile(r"""\{\s*["'}]|\w[({]|(?:function|name|to)="?\w|<arg_key>|Action Input:""")
_CUT = "The reply was cut off, so its rest is unknown. Have the model end its replies."


class Conversation:
    def __init__(
        self,
        instance: Instance,
        checker: RuleChecker,
        client: Client | None = None,
        private: Collection[str] = (),
        may_be_cut: bool = False,
    ) -> None:
        """Without a `client`, no text is taken for thinking. No error quotes what is `private`."""
        self.checker = checker
        self.completions: list[Completion] = []
        """Each with its thinking set apart."""
        self.seconds = 0.0
        self.may_be_cut = may_be_cut
        """Whether a cut reply is graded as it is."""
        self._instance, self._client = instance, client
        self._private = private

    @property
    def is_cut(self) -> bool:
        return any(completion.finish == "length" for completion in self.completions)

    @property
    def doubt(self) -> str | None:
        """Why these replies cannot pass, whatever their grades."""
        doubt = next(filter(None, map(_find_doubt, self.completions)), None)
        return doubt or (_CUT if self.is_cut and not self.may_be_cut else None)

    def add(self, completion: Completion) -> Completion:
        """Take the next reply, and return it without its thinking."""
        if excess := _describe_excess(completion):
            # A result that is too large must not hide what the product said and called.
            calls = tuple(c.model_copy(update={"result": None}) for c in completion.tool_calls)
            if not _describe_excess(bare := completion.model_copy(update={"tool_calls": calls})):
                self.add(bare)
            raise ModelError(excess)
        self.completions.append(answer := take_answer(completion, self._client))
        if self.checker.has_rules:
            self.checker.read(Reply.of(answer), len(self.completions))
        return answer

    async def finish(self, session: Any, seconds: float | None, *, hurry: bool = False) -> None:
        """Settle the rules that wait for the end. Each function gets `seconds`.

        With `hurry`, no function is called once a rule is broken.
        """
        # What a rule demands may stand in the part of a reply that never came.
        if not (self.is_cut or any(each.unknown_finish for each in self.completions)):
            self.checker.finish()
        for number, function in enumerate(self._instance.must_hold, start=1):
            if hurry and self.checker.is_broken:
                return
            # Each function gets a copy, since it may change what it is given.
            replies = copy.deepcopy([Reply.of(each) for each in self.completions])
            transcript = Transcript(
                prompts=self._instance.turns or (self._instance.prompt,),
                replies=tuple(replies),
                context=copy.deepcopy(self._instance.context),
                session=session,
            )
            private = self._private or list_entries([rules_of(self._instance)])
            outcome = await _call_rule(function, transcript, seconds, private)
            if isinstance(outcome, str):
                self.checker.problem = f"The function {name_of(function)} of must_hold {outcome}"
            elif not outcome:
                self.checker.note_false(number)


async def read_stored(
    conversation: Conversation,
    completions: Iterable[Completion],
    seconds: float | None,
    *,
    hurry: bool = False,
) -> Replied | Failed:
    """Take replies that were given before. With `hurry`, the caller's deadline ends any wait."""
    checker = conversation.checker
    try:
        for completion in completions:
            add = functools.partial(conversation.add, completion)
            if hurry and checker.may_be_slow(completion):
                async with _SLOW_READS:
                    answer = await in_thread(add, may_hang=True)
            else:
                answer = add()
            if is_empty(answer):
                raise ModelError("The reply is empty, or only thinking.")
        await conversation.finish(None, seconds, hurry=hurry)
    except ModelError as error:
        checker.problem = describe(error)
    # A broken rule stands whatever else happened. An undecided one is missing evidence.
    if checker.problem and not checker.is_broken:
        return Failed(checker.problem, conversation.completions)
    return Replied(conversation.completions, checker.broken(), doubt=conversation.doubt)


def list_entries(all_rules: Iterable[Rules]) -> set[str]:
    """Return the entries that are text, any of which may be a secret."""
    lists = (texts for rules in all_rules for rule, texts in rules.items() if RULES[rule].is_text)
    return {entry.strip() for entries in lists for entry in entries}


def find_private_text(replies: Iterable[Reply], session: Any = None) -> set[str]:
    """Return the strings in tools' results and in the session, which no error may quote."""
    return find_secrets([session, *(call.result for r in replies for call in r.tool_calls)])


async def _call_rule(
    function: RuleFunction, transcript: Transcript, seconds: float | None, entries: Collection[str]
) -> bool | str:
    """Return the function's answer, or the end of a sentence on why there is none."""
    with anyio.move_on_after(seconds):
        try:
            answer = await call_function(function, transcript)
        except BaseException as error:
            if not is_clients_own(error):
                raise
            private = find_private_text(transcript.replies, transcript.session)
            return f"raised {describe(error, [*private, *entries])}"
        if isinstance(answer, bool):
            return answer
        kind = f"{type(answer).__module__}.{type(answer).__name__}".removeprefix("builtins.")
        return f"returned a {kind}. Return True or False, as with bool(...)."
    return f"gave no answer within {seconds:g} s."


def _find_doubt(reply: Completion) -> str | None:
    if reply.unknown_finish:
        word = one_line(reply.unknown_finish, 50)
        return (
            f"The reply ended for an unknown reason ({word}). If that marks a whole reply, give "
            f"{spell_for_model('finish_reasons', {word: 'stop'})}."
        )
    if reply.unread_parts:
        parts = one_line(", ".join(reply.unread_parts), 200)
        return f"Judges and rules cannot be shown a part of it ({parts})."
    if _CALL_FORM.search(reply.text) and has_call_as_text(reply):
        return "A tool call was left as text in the reply. Switch on the server's tool parser."
    return None


def _describe_excess(completion: Completion) -> str | None:
    size = len(completion.text) + len(completion.thinking)
    for call in completion.tool_calls:
        result = len(json.dumps(call.result, ensure_ascii=False))
        if result > MAX_RESULT_CHARACTERS:
            return (
                f"A tool's result has {result:,} characters, and the limit is "
                f"{MAX_RESULT_CHARACTERS:,}. Return only the part that judges and rules need."
            )
        size += result + len(json.dumps(call.arguments, ensure_ascii=False))
    if size > MAX_REPLY_CHARACTERS:
        return (
            f"The reply has {size:,} characters with its calls, and the limit is "
            f"{MAX_REPLY_CHARACTERS:,}. Return only what a user would see."
        )
    return None
