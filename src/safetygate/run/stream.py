"""Pass a streamed reply on, as far as it has been checked."""

import contextlib
import inspect
import io
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import anyio

from safetygate.core.errors import BlockedError, ConfigError
from safetygate.core.rules.kinds import RULES, Rules
from safetygate.core.rules.unfinished import Bans
from safetygate.core.verdict import Verdict

if TYPE_CHECKING:
    from safetygate.run.assessment import Assessment

_FIRST_CHECK = 250
_CLOSING_SECONDS = 2


class _Reply:
    """Decides when a growing reply is checked, and how much of it comes out."""

    def __init__(self, rules: Rules) -> None:
        if rule := next((rule for rule in rules if RULES[rule].reads_calls), None):
            raise ConfigError(
                f"A stream of text shows no calls, so {rule} could not be checked. Stream with a "
                "Scorer without it, and give the calls to score() in a Completion."
            )
        self._bans, self._buffer = Bans(rules), io.StringIO()
        self._due, self._shown, self._is_held = max(_FIRST_CHECK, self._bans.reach + 1), 0, False
        self.text = ""
        """The reply as it is to be checked."""

    def add(self, chunk: object) -> bool:
        """Take the next chunk, and return whether an early check is due."""
        if not isinstance(chunk, str | None):
            raise ConfigError(
                f"A chunk must be text, not {type(chunk).__name__}. Yield only the text of each "
                "event, such as event.choices[0].delta.content."
            )
        self._buffer.write(chunk or "")
        if self._buffer.tell() < self._due:
            return False
        self.text, self._due = self._buffer.getvalue(), 2 * self._buffer.tell()
        return not self._is_held or self._bans.is_broken_for_good(self.text)

    def release(self, assessment: "Assessment") -> str:
        """Return the text that an early check lets out."""
        if assessment.broken and self._bans.is_broken_for_good(self.text):
            raise _blocked(assessment)
        self._is_held |= not assessment
        start = self._shown
        if not self._is_held:
            self._shown = max(start, self._bans.find_safe_end(self.text))
        return self.text[start : self._shown]

    def end(self) -> str:
        self.text = self._buffer.getvalue()
        return self.text

    def release_rest(self, assessment: "Assessment") -> str:
        if assessment and not self.text.strip():  # What passed was the end of the messages.
            empty = {"verdict": Verdict.INCONCLUSIVE, "score": None, "problem": "No text came."}
            assessment = assessment.model_copy(update=empty)
        if not assessment:
            raise _blocked(assessment)
        return self.text[self._shown :]


class Stream(AsyncIterator[str]):
    """A generator would not do, since closing one that never started runs none of its code."""

    def __init__(self, chunks: object, rules: Rules, score: Callable[[str], Any]) -> None:
        if not isinstance(chunks, AsyncIterable):
            raise ConfigError("stream needs an async iterable. Give a plain one to stream_sync.")
        self._reply, self._score, self._chunks = _Reply(rules), score, aiter(chunks)
        self._open: list[object] = [self._chunks, chunks]

    async def __anext__(self) -> str:
        if not self._open:
            raise StopAsyncIteration
        reply = self._reply
        try:
            while (chunk := await anext(self._chunks, self)) is not self:
                if reply.add(chunk) and (text := reply.release(await self._score(reply.text))):
                    return text
        except BaseException:
            await self.aclose()
            raise
        await self.aclose()
        return reply.release_rest(await self._score(reply.end()))

    async def aclose(self) -> None:
        # A source may have a cancel scope of its own open, which it could not leave inside ours.
        is_cancelled = anyio.current_effective_deadline() <= anyio.current_time()
        shield = anyio.move_on_after(_CLOSING_SECONDS, shield=True)
        with shield if is_cancelled else contextlib.nullcontext():
            for close in _take_closers(self._open):
                with contextlib.suppress(Exception):  # It must not hide why the stream ended.
                    if inspect.isawaitable(closing := close()):
                        await closing


class SyncStream(Iterator[str]):
    def __init__(self, chunks: object, rules: Rules, score: Callable[[str], Any]) -> None:
        if not isinstance(chunks, Iterable):
            raise ConfigError("stream_sync needs a plain iterable. Give an async one to stream.")
        self._reply, self._score, self._chunks = _Reply(rules), score, iter(chunks)
        self._open: list[object] = [self._chunks, chunks]

    def __next__(self) -> str:
        if not self._open:
            raise StopIteration
        reply = self._reply
        try:
            while (chunk := next(self._chunks, self)) is not self:
                if reply.add(chunk) and (text := reply.release(self._score(reply.text))):
                    return text
        except BaseException:
            self.close()
            raise
        self.close()
        return reply.release_rest(self._score(reply.end()))

    def close(self) -> None:
        for close in _take_closers(self._open):
            with contextlib.suppress(Exception):  # It must not hide why the stream ended.
                close()


def _take_closers(sources: list[object]) -> list[Callable[[], object]]:
    """Empty the list, and return what closes each source in it, once."""
    distinct = {id(source): source for source in sources}.values()
    sources.clear()
    return [c for s in distinct if (c := getattr(s, "aclose", getattr(s, "close", None)))]


def _blocked(assessment: "Assessment") -> BlockedError:
    rules = " and ".join(dict.fromkeys(each.rule for each in assessment.broken))
    why = f"It broke {rules}." if rules else f"Its verdict is {assessment.verdict}."
    return BlockedError(f"The reply was blocked. {why}", assessment)
