"""Learn from a server's errors which token caps it takes."""

import re
from typing import NamedTuple

from safetygate.clients.http.faults import Fault
from safetygate.core.protocol import REPLY_TOKENS, Request

# A rejected cap under this is taken to be too low.
_FEW = 64
_ABOUT_CAP = r"max\w*[ _]?(output |completion |new )?tokens|expected a value [<>]"
_ABOUT_CONTEXT = (
    r"context.(length|limit|window|size)|model_len|inputs?`? (tokens|length)|per minute"
)
# The words that stand before the least that a server takes, and before the most.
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
        room = min(self.ceiling, self.context - _guess_prompt_tokens(request))
        # Never go under the protocol's cap, since a truncated reply would be graded as the whole.
        return max(self.floor, min(request.max_tokens, max(room, REPLY_TOKENS)))

    def adjust_to(self, fault: Fault, request: Request) -> "Caps":
        """Return the caps to try next. They fit the request as before if there is no cure."""
        if fault.status not in (400, 413, 422):
            return self
        sent = self.fit(request)
        most = [n - fault.says("exclusive") for n in _find_numbers_after(_MOST, fault)]
        most = [n for n in most if n >= REPLY_TOKENS]
        if fault.says(_ABOUT_CONTEXT):
            half = sent // 2 + _guess_prompt_tokens(request)
            tries = [self._replace(context=n) for n in (*most, half)]
        elif not fault.names(_ABOUT_CAP):
            return self
        elif (least := min(_find_numbers_after(_LEAST, fault), default=0)) >= sent:
            return self._replace(floor=max(least, sent + 1))
        elif fault.is_unsupported and not most:  # The field's name is at fault, and not its value.
            return self
        elif sent < _FEW:
            return self._replace(floor=sent * 4)
        else:
            tries = [self._replace(ceiling=n) for n in (*most, sent // 2)]
        return next((caps for caps in tries if caps.fit(request) < sent), self)


def _guess_prompt_tokens(request: Request) -> int:
    """Guess high, at two bytes to a token. English has about four."""
    return 64 + sum(len(m.content.encode(errors="replace")) for m in request.messages) // 2


def _find_numbers_after(words: str, fault: Fault) -> list[int]:
    text = re.sub(r"(?<=\d),(?=\d{3}\b)", "", fault.message[:2000])
    return [int(n) for n in re.findall(rf"(?:{words})[ :`']*(\d{{1,8}})\b", text, re.IGNORECASE)]
