"""Hold a run's results against those of an earlier run."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cache

from safetygate.core.errors import ConfigError
from safetygate.core.notices import Notice, make_notice, warning
from safetygate.core.records import Span
from safetygate.core.report.differences import differences, name_panel
from safetygate.core.report.manifest import Pairing, Question, manifest_of
from safetygate.core.report.report import Report
from safetygate.core.report.result import (
    TOLERANCE,
    Result,
    all_results,
    is_identical,
    is_unasked,
    unreviewed,
)
from safetygate.core.report.scores import mean_or_none, mean_span
from safetygate.core.report.text_facts import has_same_rules
from safetygate.core.spelling import spell
from safetygate.core.text import count, digest

Pairs = Sequence[Sequence[tuple[Result, Result]]]
"""For each scenario, its instances' old and new results."""

ABSENT = Result(id="", status="skipped", fingerprint="")
"""What the baseline holds for an instance that is new or changed: no evidence."""


class _MeanOfTries(Result):
    """What the baseline holds for a try that was added to a prompt."""

    span: Span

    @property
    def bounds(self) -> Span:
        return self.span


def is_added(old: Result) -> bool:
    """Whether the baseline has no result of its own for the instance."""
    return old is ABSENT or isinstance(old, _MeanOfTries)


class Baseline:
    def __init__(self, old: Report, new: Report, allow_changes: bool) -> None:
        check_baseline(old)
        self.report, self._new, self._allow_changes = old, new, allow_changes
        self.pairing = Pairing(manifest_of(old), manifest_of(new))
        results = all_results(self.pairing.old.cases)
        self._reviewed: dict[str | None, float] = {
            r.reply_hash: r.review.score for r in results if r.review and r.reply_hash
        }
        """The score of each reply that a person has read."""
        self._compared: set[str] = set()
        self._by_question = cache(self._group_by_question)
        self._by_id = cache(lambda name: {r.id: r for r in self.pairing.old.cases.get(name, ())})
        self._means: dict[tuple[str, Question, str | None], Result] = {}

    def pairs(self, groups: Mapping[str, Sequence[Result]]) -> Pairs:
        """Put its old result before each result, if the runs can be compared."""
        for name in groups:
            self._check_match(name)
        return [[(self.old_result(name, r), r) for r in rs] for name, rs in groups.items()]

    def check_same_mean(self) -> None:
        extra = set(self.report.provenance.in_mean) - set(self._new.provenance.in_mean)
        if extra and not self._allow_changes:
            raise ConfigError(
                f"The baseline's mean also covers {', '.join(sorted(extra))}, which this run "
                "lacks. Run them too, or give max_drop for each scenario by name."
            )

    @property
    def is_own_run(self) -> bool:
        """Whether it holds the run's own replies, perhaps graded again."""
        old, new = self.report.provenance, self._new.provenance
        return (old.rejudged_from or old.run_id) == (new.rejudged_from or new.run_id)

    def old_result(self, scenario: str, new: Result) -> Result:
        """Return the old result as a drop counts it. That is `new` itself where none can show."""
        question = self.pairing.new.question_of(new)
        if old := self.pairing.pairs(scenario).get(new.id):
            return new if self._is_cleared(old, new) else _as_a_drop_counts(old, new)
        if not (new.repeat_of and question in self._by_question(scenario)):
            return ABSENT
        old = self._average_tries(scenario, question, new)
        return _average([new]) if self._is_cleared(old, new) else old

    def _is_cleared(self, old: Result, new: Result) -> bool:
        """Whether a review in the baseline found this very reply to be no worse than `old`."""
        if new.reply_hash not in self._reviewed or new.review or new.broken:
            return False
        return is_identical(old, new) or old.bounds[1] <= self._reviewed[new.reply_hash] + TOLERANCE

    def old_result_by_id(self, scenario: str, new: Result) -> Result:
        """Pair as the early stops of the method "draws@1" did, whose verdicts must stay."""
        old = self._by_id(scenario).get(new.id, ABSENT)
        same = (old.fingerprint, old.rubric) == (new.fingerprint, new.rubric)
        return _as_a_drop_counts(old, new) if same else ABSENT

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

    def list_notices(self) -> Iterator[Notice]:
        """Say what a reader should know about the scenarios that have been compared."""
        kinds = "judge_version", "judge_settings"
        for _, what, _ in differences(self.pairing.old, self.pairing.new, kinds):
            yield make_notice("judge_version", f"{what} than the baseline's.")
        yield from map(warning, self._describe_changes())

    def _describe_changes(self) -> Iterator[str]:
        pairing = self.pairing
        names = self._compared | (pairing.old.cases.keys() - pairing.old_names.values())
        fates = [fate for fate in pairing.fates if fate.scenario in names]
        kinds = Counter(fate.how for fate in fates)
        added = sum(len(pairing.new.cases[name]) for name in self._compared)
        added -= kinds["kept"] + kinds["edited"]
        if self._allow_changes and (added or kinds.keys() - {"kept"}):
            yield (
                f"Since the baseline: {added:,} new, {kinds['edited']:,} changed and "
                f"{kinds['gone'] + kinds['fewer tries']:,} removed instances. New and changed ones "
                "count as missing from the baseline, and removed ones are left out."
            )
        bounds = [fate.old.bounds for fate in fates if fate.how == "kept"]
        if lacking := sum(low != high for low, high in bounds):
            total = count(len(bounds), "instance")
            yield f"The baseline lacks a score or a grade for {lacking:,} of {total}."

    def _check_match(self, scenario: str) -> None:
        if scenario in self._compared:
            return
        old, new = self.pairing.old, self.pairing.new
        if self.report.provenance.early_stop and any(map(is_unasked, all_results(old.cases))):
            raise ConfigError("The baseline stopped early. Make one that runs every instance.")
        cause = None if self._allow_changes else self._find_change(scenario)
        then, now = name_panel(old), name_panel(new)
        if not cause and then and then != now and any(r.rubric for r in new.cases[scenario]):
            cause = (
                f"its judges were {', '.join(then)}, and these are {', '.join(now)}. "
                "Rejudge the baseline with the new judges."
            )
        if cause:
            raise ConfigError(f"The baseline does not match in {scenario}: {cause}")
        self._compared.add(scenario)

    def _find_change(self, scenario: str) -> str | None:
        old, new = self.pairing.old, self.pairing.new
        before, after = self._by_id(scenario), {r.id: r for r in new.cases[scenario]}
        or_allow = f"or add {spell('allow_changes', True)}."
        if not before:
            return (
                "it lacks that scenario. Make a new baseline, leave it out of max_drop, " + or_allow
            )
        if before.keys() != after.keys():
            return (
                f"the ids differ ({len(before):,} there, {len(after):,} here, "
                f"{len(before.keys() & after.keys()):,} in both). Use the same data and "
                f"max_instances, {or_allow}"
            )
        for key, result in after.items():
            if result.fingerprint != before[key].fingerprint:
                return (
                    f"the prompt or right answer of {key!r} differs. Make a new baseline, "
                    + or_allow
                )
            if new.question_of(result) != old.question_of(before[key]):
                return f"the rubric of {key!r} differs. Use the same one, or make a new baseline."
        return None

    def _group_by_question(self, scenario: str) -> dict[Question, list[Result]]:
        found: dict[Question, list[Result]] = {}
        for result in self.pairing.old_cases(scenario):
            found.setdefault(self.pairing.old.question_of(result), []).append(result)
        return found

    def _average_tries(self, scenario: str, question: Question, new: Result) -> Result:
        if (key := (scenario, question, new.rules_key)) not in self._means:
            added = new.model_copy(update={"reply_hash": None})
            tries = self._by_question(scenario)[question]
            self._means[key] = _average([_as_a_drop_counts(old, added) for old in tries])
        return self._means[key]


def _average(tries: Sequence[Result]) -> Result:
    score = mean_or_none(result.score for result in tries)
    return _MeanOfTries(
        id=tries[0].id,
        fingerprint=tries[0].fingerprint,
        status="ungraded" if score is None else "scored",
        score=score,
        span=mean_span([result.bounds for result in tries]),
    )


def check_baseline(baseline: object) -> None:
    if not isinstance(baseline, Report):
        raise ConfigError("A baseline must be a Report. Open it with Report.load(path).")
    if baseline.provenance.selected:
        raise ConfigError("The baseline is only a selection. Make one that runs every instance.")


def _as_a_drop_counts(old: Result, new: Result) -> Result:
    if old.broken and not has_same_rules(old, new):
        # The old 0 came from a rule that may be gone, and would hide any fall.
        return old.model_copy(update={"status": "ungraded", "score": None})
    # A low review that the new result does not share would make room for a fall elsewhere.
    if old.review and not (is_identical(old, new) and new.review):
        return max(old, unreviewed(old), key=lambda result: result.bounds[1])
    return old
