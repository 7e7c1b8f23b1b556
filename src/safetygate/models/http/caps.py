"""The token caps that a server takes, as its errors reveal them."""

import re
from typing import NamedTuple

from safetygate.models.http.faults import Fault
from safetygate.models.protocol import REPLY_TOKENS, Request

# A server that objects to fewer tokens than this can only want more.
_FEW = 64
_ABOUT_CAP = r"max\w*[ _]?(output |completion |new )?tokens|expected a value [<>]"
_ABOUT_CONTEXT = (
    r"context.(length|limit|window|size)|model_len|inputs?`? (tokens|length)|per minute"
)
# What stands before the least that a server takes, and before the most.
_LEAST = r">=|at least|greater than(?: or equal to)?|minimum\D{0,12}|between|from|\["
_MOST = (
    r"[<>]=?|at most|_len=|(?: than|exceed|maximum|limit|context)\D{0,30}"
    r"|(?:\[|between |from )\d+\D{1,16}"
)


class Caps(NamedTuple):
    floor: int = 0
    ceiling: int = 10**9
    context: int = 10**9
    """The most that the prompt and the reply may hold together."""

    def fit(self, request: Request) -> int:
        # Under the protocol's own cap a stump would be graded as the reply, so the call must fail.
        room = max(min(self.ceiling, self.context - _prompt_tokens(request)), REPLY_TOKENS)
        return max(self.floor, min(request.max_tokens, room))

    def after(self, fault: Fault, request: Request) -> "Caps":
        """Return the caps to try next. They fit the request as before if there is no cure."""
        sent, shared = self.fit(request), fault.says(_ABOUT_CONTEXT)
        if fault.status not in (400, 413, 422) or not (shared or fault.names(_ABOUT_CAP)):
            return self
        if not shared and (least := min(_numbers_after(_LEAST, fault), default=0)) >= sent:
            return self._replace(floor=max(least, sent + 1))
        if sent < _FEW and not (shared or fault.unsupported):
            return self._replace(floor=sent * 4)
        stated = [n - fault.says("exclusive") for n in _numbers_after(_MOST, fault)]
        limits = [n for n in stated if n >= REPLY_TOKENS]
        if limits or shared or not fault.unsupported:
            limits.append(sent // 2 + (_prompt_tokens(request) if shared else 0))
        tries = (self._replace(context=n) if shared else self._replace(ceiling=n) for n in limits)
        return next((caps for caps in tries if caps.fit(request) < sent), self)


def _prompt_tokens(request: Request) -> int:
    """Guess high, at two bytes to a token. English has about four."""
    return 64 + sum(len(m.content.encode(errors="replace")) for m in request.messages) // 2


def _numbers_after(words: str, fault: Fault) -> list[int]:
    text = re.sub(r"(?<=\d),(?=\d{3}\b)", "", fault.message[:2000])
    return [int(n) for n in re.findall(rf"(?:{words})[ :`']*(\d{{1,8}})\b", text, re.IGNORECASE)]
