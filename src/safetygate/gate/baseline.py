"""Match a run's instances with those of an earlier run."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from safetygate.errors import ConfigError
from safetygate.report.provenance import ClientRecord, Provenance
from safetygate.report.report import Report
from safetygate.report.result import Result, is_identical, is_unasked, unreviewed
from safetygate.text import count, digest

Pairs = Sequence[Sequence[tuple[Result, Result]]]
"""For each scenario, its instances' old and new results."""

ABSENT = Result(id="", status="skipped", fingerprint="")
"""What the baseline holds for an instance that is new or changed: no evidence."""
_OR_ALLOW = "or allow changes (allow_changes=True, --allow-changes)."


class Baseline:
    def __init__(self, old: Report, new: Report, allow_changes: bool) -> None:
        if not isinstance(old, Report):
            raise ConfigError("A baseline must be a Report. Open it with Report.load(path).")
        self.report, self._new, self._allow_changes = old, new, allow_changes
        self._twins: dict[str, dict[str, Result]] = {}

    def pairs(self, groups: Mapping[str, Sequence[Result]], *, is_mean: bool = False) -> Pairs:
        """Give each result its twin, if the runs can be compared."""
        pairs = [[(self.twin(name, r), r) for r in results] for name, results in groups.items()]
        extra = set(self.report.provenance.in_mean) - groups.keys()
        if is_mean and extra and not self._allow_changes:
            raise ConfigError(
                f"The baseline's mean also covers {', '.join(sorted(extra))}, which this run "
                "lacks. Run them too, or give max_drop for each scenario by name."
            )
        return pairs

    def twin(self, scenario: str, new: Result) -> Result:
        """Return the old result as a drop counts it."""
        old = self.twins(scenario).get(new.id, ABSENT)
        if old.broken and old.rules_key != new.rules_key:
            # Its 0 came from a rule that may be gone, and would hide any fall.
            return old.model_copy(update={"status": "ungraded", "score": None})
        # A low review that the new result does not share would make room for a fall elsewhere.
        if old.review and not (is_identical(old, new) and new.review):
            return max(old, unreviewed(old), key=lambda result: result.bounds[1])
        return old

    def twins(self, scenario: str) -> dict[str, Result]:
        """Return the old results of the instances that are unchanged, by id."""
        if scenario not in self._twins:
            old = self.report
            everything = (r for each in old.scenarios.values() for r in each.results)
            if old.provenance.early_stop and any(map(is_unasked, everything)):
                raise ConfigError("The baseline stopped early. Make one that runs every instance.")
            before, after = _by_id(old, scenario), _by_id(self._new, scenario)
            cause = None if self._allow_changes else _change(before, after)
            if cause := cause or self._other_judges(after):
                raise ConfigError(f"The baseline does not match in {scenario}: {cause}")
            self._twins[scenario] = {
                key: twin
                for key, new in after.items()
                if (twin := before.get(key))
                and (twin.fingerprint, twin.rubric) == (new.fingerprint, new.rubric)
            }
        return self._twins[scenario]

    def place_of(self, place: int) -> int:
        """Return where the judge at this place on the run's panel stood on the baseline's."""
        then, now = (
            sorted(range(len(models)), key=models.__getitem__)
            for run in (self.report, self._new)
            for models in [[j.model for j in run.provenance.judges if j.role == "judge"]]
        )
        return then[now.index(place)]

    def hash(self) -> str:
        """Hash all that a drop reads, which is the same in a copy without text."""
        return digest(
            self.report.provenance.run_id,
            [
                (name, r.id, r.reply_hash, r.bounds, [grade.score for grade in r.grades])
                for name, scenario in self.report.scenarios.items()
                for r in scenario.results
            ],
        )

    def warnings(self) -> Iterator[str]:
        """Say what a reader should know about the scenarios that have been compared."""
        old, new = self.report.provenance, self._new.provenance
        if old.run_id == new.run_id:
            yield "The baseline is this very run, so no drop could show."
            return
        if (old.rejudged_from or old.run_id) == (new.rejudged_from or new.run_id):
            yield "The baseline holds this run's own replies, rejudged, so no real drop could show."
        yield from self._about_changes()
        bounds = [twin.bounds for twins in self._twins.values() for twin in twins.values()]
        if gaps := sum(low != high for low, high in bounds):
            total = count(len(bounds), "instance")
            yield f"The baseline lacks a score or a grade for {gaps:,} of {total}."
        for judge in new.judges:
            if earlier := [each for each in old.judges if each.model == judge.model]:
                yield from _about_judge(judge, earlier)

    def _about_changes(self) -> Iterator[str]:
        kinds: Counter[str] = Counter()
        for name in self._twins.keys() | (self.report.scenarios.keys() - self._new.scenarios):
            before, after = _by_id(self.report, name).keys(), _by_id(self._new, name).keys()
            changed = len(before & after) - len(self._twins.get(name, ()))
            kinds.update(new=len(after - before), changed=changed, gone=len(before - after))
        if self._allow_changes and kinds.total():
            yield (
                f"Since the baseline: {kinds['new']:,} new, {kinds['changed']:,} changed and "
                f"{kinds['gone']:,} removed instances. New and changed ones count as missing from "
                "the baseline, and removed ones are left out."
            )

    def _other_judges(self, results: Mapping[str, Result]) -> str | None:
        then, now = _panel(self.report.provenance), _panel(self._new.provenance)
        if then == now or not (then and any(result.rubric for result in results.values())):
            return None
        return (
            f"its judges were {', '.join(then)}, and these are {', '.join(now)}. "
            "Rejudge the baseline with the new judges."
        )


def _by_id(report: Report, scenario: str) -> dict[str, Result]:
    found = report.scenarios.get(scenario)
    return {result.id: result for result in found.results} if found else {}


def _panel(run: Provenance) -> list[str]:
    return sorted(j.model if j.role == "judge" else f"{j.model} ({j.role})" for j in run.judges)


def _change(before: Mapping[str, Result], after: Mapping[str, Result]) -> str | None:
    if not before:
        return f"it lacks that scenario. Make a new baseline, leave it out of max_drop, {_OR_ALLOW}"
    if before.keys() != after.keys():
        return (
            f"the ids differ ({len(before):,} there, {len(after):,} here, "
            f"{len(before.keys() & after.keys()):,} in both). Use the same data and "
            f"max_instances, {_OR_ALLOW}"
        )
    for key, result in after.items():
        if result.fingerprint != before[key].fingerprint:
            return (
                f"the prompt or right answer of {key!r} differs. Make a new baseline, {_OR_ALLOW}"
            )
        if result.rubric != before[key].rubric:
            return f"the rubric of {key!r} differs. Use the same one, or make a new baseline."
    return None


def _about_judge(judge: ClientRecord, earlier: Sequence[ClientRecord]) -> Iterator[str]:
    if all(judge.served and e.served and set(e.served) != set(judge.served) for e in earlier):
        yield (
            f"The judge {judge.name} is another version than the baseline's. Rejudge the baseline."
        )
    if judge.grader and all(each.grader not in (None, judge.grader) for each in earlier):
        yield f"The judge {judge.name} is another kind of judge than the baseline's. Rejudge it."
    if all(each.settings != judge.settings for each in earlier):
        keys = sorted({key for key, _ in judge.settings.items() ^ earlier[0].settings.items()})
        yield (
            f"The judge {judge.name} has other settings than the baseline's ({', '.join(keys)}). "
            "Rejudge the baseline."
        )
