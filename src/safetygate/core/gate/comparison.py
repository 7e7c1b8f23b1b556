"""Compare two runs, instance by instance."""

from collections.abc import Iterable

from safetygate.core.errors import ConfigError
from safetygate.core.gate.baseline import Baseline, is_added
from safetygate.core.notices import messages_of
from safetygate.core.records import Record, Span
from safetygate.core.report.metrics import drop_bounds, mean_drop
from safetygate.core.report.report import Report
from safetygate.core.report.result import Pairs
from safetygate.core.report.scores import mean_or_none, mean_span, score_of, scored_parts, size_of
from safetygate.core.report.text_facts import has_same_rules
from safetygate.core.stats.intervals import ONE_END_OF_95, difference_upper_limit, mean


class Change(Record):
    """`old`, `new` and `change` cover the instances that were scored in both runs."""

    old: float | None
    new: float | None
    change: float | None
    """New minus old."""
    interval: Span
    """95%, paired, and widened by whatever is missing on either side."""

    @property
    def direction(self) -> str:
        low, high = self.interval
        return "worse" if high < 0 else "better" if low > 0 else "within noise"


class Regression(Record):
    scenario: str
    id: str
    old: float
    new: float
    rules_changed: bool = False
    """Whether it broke a rule, and its rules are not the old run's."""


class Comparison(Record):
    mean: Change | None
    """`None` unless both means cover the same scenarios."""
    scenarios: dict[str, Change]
    worse: tuple[Regression, ...]
    """The instances whose score fell, worst first."""
    unmatched: tuple[str, ...]
    """Scenarios that only one of the runs has."""
    unscored: int
    """How many instances have no score in one of the runs, or in both."""
    warnings: tuple[str, ...] = ()

    def __str__(self) -> str:
        from safetygate.tools.render.terminal import format_comparison

        return format_comparison(self)


def compare(old: Report, new: Report, *, allow_changes: bool = False) -> Comparison:
    """Return each shared scenario's change, and the instances that got worse.

    With `allow_changes`, an instance that is new or changed counts as missing from `old`.
    """
    if not (isinstance(old, Report) and isinstance(new, Report)):
        raise ConfigError("compare takes two reports. Open each with Report.load(path).")
    baseline = Baseline(old, new, allow_changes)
    known = baseline.pairing.old_names if allow_changes else old.scenarios
    groups = {name: each.results for name, each in new.scenarios.items() if name in known}
    if not groups:
        raise ConfigError("The two reports have no scenario in common. Run the same ones.")
    pairs = dict(zip(groups, baseline.pairs(groups), strict=True))
    renamed = {
        name for pair in baseline.pairing.old_names.items() if pair[0] in pairs for name in pair
    }
    worse = [
        Regression(
            scenario=name,
            id=after.id,
            old=before.score,
            new=after.score,
            rules_changed=bool(after.broken) and not has_same_rules(before, after),
        )
        for name, group in pairs.items()
        for before, after in group
        if before.score is not None and after.score is not None and after.score < before.score
    ]
    in_mean = {name: new.scenarios[name].results for name in new.provenance.in_mean}
    has_mean = in_mean and (allow_changes or in_mean.keys() == set(old.provenance.in_mean))
    return Comparison(
        mean=_change(baseline.pairs(scored_parts(in_mean))) if has_mean else None,
        scenarios={n: _change(baseline.pairs(scored_parts({n: rs}))) for n, rs in groups.items()},
        worse=tuple(sorted(worse, key=lambda r: (r.new - r.old, r.new, r.scenario, r.id))),
        unmatched=tuple(sorted((old.scenarios.keys() ^ new.scenarios.keys()) - renamed)),
        unscored=sum(None in (a.score, b.score) for group in pairs.values() for a, b in group),
        warnings=messages_of(baseline.list_notices(), "warning", "gap"),
    )


def drop_of(pairs: Pairs) -> float | None:
    drops = [mean_drop(group) for group in pairs]
    return None if None in drops else mean_or_none(drops)


def drop_limits(pairs: Pairs, confidence: float | None) -> Span:
    """Return the least and the most that the score may have fallen.

    Easy new instances or tries would dilute a fall, so that of the others counts if it is larger.
    """
    everything = _drop_limits(pairs, confidence)
    same = [[pair for pair in group if not is_added(pair[0])] for group in pairs]
    if sum(map(len, same)) in (0, sum(map(len, pairs))):
        return everything
    unchanged = _drop_limits([group for group in same if group], confidence)
    return max(everything[0], unchanged[0]), max(everything[1], unchanged[1])


def _drop_limits(pairs: Pairs, confidence: float | None) -> Span:
    if not all(pairs):
        return -1.0, 1.0
    spans = [[drop_bounds(*pair) for pair in group] for group in pairs]
    if confidence is None:
        return mean_span([mean_span(group) for group in spans])
    size = size_of([[new for _, new in group] for group in pairs])

    def upper(groups: Iterable[list[float]]) -> float:
        parts = [(mean([max(d, 0) for d in g]), mean([max(-d, 0) for d in g])) for g in groups]
        return difference_upper_limit(*mean_span(parts), size, confidence)

    return (
        -upper([-least for least, _ in group] for group in spans),
        upper([most for _, most in group] for group in spans),
    )


def _change(pairs: Pairs) -> Change:
    drop, (least, most) = drop_of(pairs), drop_limits(pairs, ONE_END_OF_95)
    both = [[(a, b) for a, b in group if None not in (a.score, b.score)] for group in pairs]
    return Change(
        old=score_of([[old for old, _ in group] for group in both]),
        new=score_of([[new for _, new in group] for group in both]),
        change=None if drop is None else 0.0 - drop,
        interval=(-most, -least),
    )
