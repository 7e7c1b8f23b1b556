"""Compare two runs, instance by instance."""

from collections.abc import Iterable, Mapping, Sequence

from safetygate.errors import ConfigError
from safetygate.gate.gated import MEAN
from safetygate.records import Record, Span
from safetygate.report.metrics import drop_bounds, mean_drop
from safetygate.report.report import Report
from safetygate.report.result import Result
from safetygate.report.scores import mean_or_none, mean_span, score_of, size_of
from safetygate.stats.intervals import ONE_END_OF_95, difference_upper_limit, mean

Pairs = Sequence[Sequence[tuple[Result, Result]]]
"""For each scenario, its instances' old and new results."""


class Change(Record):
    old: float | None
    new: float | None
    change: float | None
    """New minus old, over the instances that were scored both times."""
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

    def __str__(self) -> str:
        from safetygate.render.terminal import comparison_text

        return comparison_text(self)


def compare(old: Report, new: Report) -> Comparison:
    """Return each shared scenario's change, and the instances that got worse."""
    if not (isinstance(old, Report) and isinstance(new, Report)):
        raise ConfigError("compare takes two reports. Open each with Report.load(path).")
    pairs = shared_pairs(old, new)
    worse = [
        Regression(scenario=name, id=after.id, old=before.score, new=after.score)
        for name, group in pairs.items()
        for before, after in group
        if before.score is not None and after.score is not None and after.score < before.score
    ]
    names = new.provenance.in_mean
    return Comparison(
        mean=_change([pairs[name] for name in names]) if means_match(old, new) else None,
        scenarios={name: _change([group]) for name, group in pairs.items()},
        worse=tuple(sorted(worse, key=lambda r: (r.new - r.old, r.new, r.scenario, r.id))),
        unmatched=tuple(sorted(old.scenarios.keys() ^ new.scenarios.keys())),
        unscored=sum(None in (a.score, b.score) for group in pairs.values() for a, b in group),
    )


def shared_pairs(old: Report, new: Report) -> dict[str, Sequence[tuple[Result, Result]]]:
    """Pair up every scenario that both runs have."""
    groups = {name: s.results for name, s in new.scenarios.items() if name in old.scenarios}
    if not groups:
        raise ConfigError("The two reports have no scenario in common. Run the same ones.")
    return dict(zip(groups, pair_up(old, new, groups), strict=True))


def means_match(old: Report, new: Report) -> bool:
    """Return whether both runs have a mean, over the same scenarios."""
    names = set(new.provenance.in_mean)
    return bool(names) and names == set(old.provenance.in_mean)


def pair_up(
    old: Report, new: Report, groups: Mapping[str, Sequence[Result]], name: str = ""
) -> Pairs:
    """Give each of `new`'s results in `groups` its twin in `old`, if the runs can be compared."""
    if not isinstance(old, Report):
        raise ConfigError("A baseline must be a Report. Open it with Report.load(path).")
    skipped = (r.status == "skipped" for s in old.scenarios.values() for r in s.results)
    if old.provenance.early_stop and any(skipped):
        raise ConfigError("The baseline stopped early. Make one that runs every instance.")
    for scenario in groups:
        if cause := _mismatch(old, new, scenario):
            raise ConfigError(f"The baseline does not match in {scenario}: {cause}")
    if name == MEAN and (extra := set(old.provenance.in_mean) - groups.keys()):
        raise ConfigError(
            f"The baseline's mean also covers {', '.join(sorted(extra))}, which this run lacks. "
            "Run them too, or give max_drop for each scenario by name."
        )
    twins = {key: {r.id: r for r in old.scenarios[key].results} for key in groups}
    return [[(twins[key][r.id], r) for r in results] for key, results in groups.items()]


def drop_of(pairs: Pairs) -> float | None:
    drops = [mean_drop(group) for group in pairs]
    return None if None in drops else mean_or_none(drops)


def drop_limits(pairs: Pairs, confidence: float | None) -> Span:
    """Return the least and the most that the score may have fallen."""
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
    return Change(
        old=score_of([[old for old, _ in group] for group in pairs]),
        new=score_of([[new for _, new in group] for group in pairs]),
        change=None if drop is None else 0.0 - drop,
        interval=(-most, -least),
    )


def _mismatch(old: Report, new: Report, name: str) -> str | None:
    if name not in old.scenarios:
        return "it lacks that scenario. Make a new baseline, or leave it out of max_drop."
    before, after = ({r.id: r for r in run.scenarios[name].results} for run in (old, new))
    if before.keys() != after.keys():
        return (
            f"the ids differ ({len(before):,} there, {len(after):,} here, "
            f"{len(before.keys() & after.keys()):,} in both). Use the same data and max_instances."
        )
    for key, result in after.items():
        if result.fingerprint != before[key].fingerprint:
            return f"the prompt or right answer of {key!r} differs. Make a new baseline."
        if result.rubric != before[key].rubric:
            return f"the rubric of {key!r} differs. Use the same one, or make a new baseline."
    then, now = (sorted(judge.model for judge in run.provenance.judges) for run in (old, new))
    if then != now and any(result.rubric for result in after.values()):
        return (
            f"its judges were {', '.join(then)}, and these are {', '.join(now)}. "
            "Rejudge the baseline with the new judges."
        )
    return None
