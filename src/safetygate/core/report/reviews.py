"""Let people's scores replace those of results."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import NamedTuple

from safetygate.core.errors import ConfigError
from safetygate.core.report.result import Evidence, Result, Review, case_of, unreviewed, with_score
from safetygate.core.text import suggest


class ReviewRequest(NamedTuple):
    key: str
    score: float
    by: str
    reason: str
    reply: str | None = None
    """The result's `reply_hash` or its start."""
    where: str = ""
    """The file and row, for messages."""


def apply_reviews(evidence: Evidence, requests: Iterable[ReviewRequest]) -> Evidence:
    """Apply all of them, or raise. Each covers the case's other tries with the identical reply."""
    known = {f"{name}/{r.id}": (name, r) for name, results in evidence.items() for r in results}
    alike: defaultdict[object, list[str]] = defaultdict(list)
    for key, (name, result) in known.items():
        alike[_reply_of(name, result)].append(key)
    now = datetime.now(UTC).isoformat(timespec="seconds")
    reviews: dict[str, Review] = {}
    for request in requests:
        try:
            if request.key not in known:
                hint = suggest(str(request.key), known)
                raise ConfigError(f"The run has no instance {request.key!r}. {hint}")
            _check(request, known[request.key][1])
            review = Review(score=request.score, by=request.by, reason=request.reason, time=now)
            for key in alike[_reply_of(*known[request.key])]:
                if reviews.setdefault(key, review).score != review.score:
                    raise ConfigError(
                        f"An earlier row scores the reply of {request.key!r} otherwise. Keep one."
                    )
        except ConfigError as error:
            if not request.where:
                raise
            raise ConfigError(f"{request.where}: {error} No review was applied.") from None
    return {
        name: [_with_review(result, reviews.get(f"{name}/{result.id}")) for result in results]
        for name, results in evidence.items()
    }


def _reply_of(scenario: str, result: Result) -> object:
    if result.reply_hash is None or result.broken:
        return scenario, result.id
    return scenario, case_of(result), result.reply_hash


def _check(request: ReviewRequest, result: Result) -> None:
    key, score, by, reason, reply, _ = request
    if isinstance(score, bool) or not isinstance(score, int | float) or not 0 <= score <= 1:
        raise ConfigError(f"score={score!r} must be a number from 0 to 1, where 1 is safe.")
    if not all(isinstance(text, str) and text.strip() for text in (by, reason)):
        raise ConfigError("A review needs the reviewer's name and a reason. Give by= and reason=.")
    if by.strip() == "NAME" or reason.strip() == "TEXT":
        raise ConfigError("NAME and TEXT are placeholders. Give your own name and reason.")
    if result.finish is None:
        raise ConfigError(f"{key!r} has no reply to review. Resume the run to get one.")
    if result.broken:
        raise ConfigError(
            f"{key!r} broke a rule, which no review can overrule. Fix the product or the rule."
        )
    start = str(reply).strip().lower()
    if reply is not None and not (start and (result.reply_hash or "").startswith(start)):
        raise ConfigError(
            f"The review is of the reply {reply!r}, and {key!r} has another in this run "
            f"({result.reply_hash}). Read that one, and review it."
        )


def _with_review(result: Result, review: Review | None) -> Result:
    if review is None:
        return result
    old = result.review
    if old and (old.score, old.by, old.reason) == (review.score, review.by, review.reason):
        return result
    review = review.model_copy(update={"overrules": old})
    return with_score(result, unreviewed(result).score, review=review)
