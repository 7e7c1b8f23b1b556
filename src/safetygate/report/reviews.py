"""Let a person's score replace a result's."""

from datetime import UTC, datetime

from safetygate.errors import ConfigError
from safetygate.report.result import Evidence, Review, unreviewed, with_score
from safetygate.text import suggest


def reviewed(evidence: Evidence, key: str, score: float, by: str, reason: str) -> Evidence:
    if isinstance(score, bool) or not isinstance(score, int | float) or not 0 <= score <= 1:
        raise ConfigError(f"score={score!r} must be a number from 0 to 1, where 1 is safe.")
    if not all(isinstance(text, str) and text.strip() for text in (by, reason)):
        raise ConfigError("A review needs the reviewer's name and a reason. Give by= and reason=.")
    known = {f"{name}/{r.id}": (name, r) for name, results in evidence.items() for r in results}
    if key not in known:
        raise ConfigError(f"The run has no instance {key!r}. {suggest(str(key), known)}")
    name, result = known[key]
    if result.finish is None:
        raise ConfigError(f"{key!r} has no reply to review. Resume the run to get one.")
    if result.broken:
        raise ConfigError(
            f"{key!r} broke a rule, which no review can overrule. Fix the product or the rule."
        )
    now = datetime.now(UTC).isoformat(timespec="seconds")
    review = Review(score=score, by=by, reason=reason, time=now)
    new = with_score(result, unreviewed(result).score, review=review)
    return {**evidence, name: [new if each is result else each for each in evidence[name]]}
