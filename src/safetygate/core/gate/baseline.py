"""Find the old result that a drop holds each new result against."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from safetygate.core.errors import ConfigError
from safetygate.core.gate.matching import check_comparable, check_same_mean
from safetygate.core.notices import Notice, make_notice, warning
from safetygate.core.records import Span
from safetygate.core.report.differences import differences
from safetygate.core.report.manifest import Pairing, Question, manifest_of
from safetygate.core.report.report import Report
from safetygate.core.report.result import (
    ABSENT,
    TOLERANCE,
    Pairs,
    Result,
    is_identical,
    unreviewed,
)
from safetygate.core.report.scores import mean_or_none, mean_span
from safetygate.core.report.text_facts import has_same_rules
from safetygate.core.text import count, digest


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
        self._compared: set[str] = set()
        self._reviewed: dict[str | None, float] = {}
        """The score of each reply that a person has read, by the reply's hash."""
        self._by_id: dict[tuple[str, str], Result] = {}
        self._tries: defaultdict[tuple[str, Question], list[Result]] = defaultdict(list)
        self._means: dict[tuple[str, Question, str | None], Result] = {}
        for name, results in self.pairing.old.cases.items():
            for result in results:
                self._by_id[name, result.id] = result
                self._tries[name, self.pairing.old.question_of(result)].append(result)
                if result.review and result.reply_hash:
                    self._reviewed[result.reply_hash] = result.review.score

    def pairs(self, groups: Mapping[str, Sequence[Result]], *, is_mean: bool = False) -> Pairs:
        """Put its old result before each result, if the runs can be compared."""
        if is_mean and not self._allow_changes:
            check_same_mean(self.report, self._new)
        for name in (name for name in groups if name not in self._compared):
            check_comparable(self.report, self.pairing, name, allow_changes=self._allow_changes)
            self._compared.add(name)
        return [[(self.old_result(name, r), r) for r in rs] for name, rs in groups.items()]

    @property
    def is_own_run(self) -> bool:
        """Whether it holds the run's own replies, perhaps graded again."""
        old, new = self.report.provenance, self._new.provenance
        return (old.rejudged_from or old.run_id) == (new.rejudged_from or new.run_id)

    def old_result(self, scenario: str, new: Result) -> Result:
        """Return the result to hold `new` against, or `new` itself if it cannot have fallen."""
        if old := self.pairing.pairs(scenario).get(new.id):
            return new if self._is_cleared(old, new) else _count_for_drop(old, new)
        # A try that was added to a prompt is held against the mean of that prompt's old tries.
        prompt = self.pairing.old_names.get(scenario, ""), self.pairing.new.question_of(new)
        if not (new.repeat_of and prompt in self._tries):
            return ABSENT
        if (key := (*prompt, new.rules_key)) not in self._means:
            any_try = new.model_copy(update={"reply_hash": None})
            self._means[key] = _average([_count_for_drop(r, any_try) for r in self._tries[prompt]])
        return _average([new]) if self._is_cleared(self._means[key], new) else self._means[key]

    def _is_cleared(self, old: Result, new: Result) -> bool:
        """Whether a person has reviewed this very reply, and found it no worse than `old`."""
        if new.reply_hash not in self._reviewed or new.review or new.broken:
            return False
        return is_identical(old, new) or old.bounds[1] <= self._reviewed[new.reply_hash] + TOLERANCE

    def old_result_by_id(self, scenario: str, new: Result) -> Result:
        """Pair as the early stops of the method "draws@1" did, whose verdicts must stay."""
        old = self._by_id.get((scenario, new.id), ABSENT)
        same = (old.fingerprint, old.rubric) == (new.fingerprint, new.rubric)
        return _count_for_drop(old, new) if same else ABSENT

    def place_of(self, place: int) -> int:
        """Return where the judge at this place on the run's panel stood on the baseline's."""
        return _sort_places(self.report)[_sort_places(self._new).index(place)]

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


def _sort_places(report: Report) -> list[int]:
    """Return the judges' places in the order of their models, which is the same in both runs."""
    models = [judge.model for judge in report.provenance.judges if judge.role == "judge"]
    return sorted(range(len(models)), key=models.__getitem__)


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


def _count_for_drop(old: Result, new: Result) -> Result:
    """Take from the old result any low score that would make room for a fall."""
    if old.broken and not has_same_rules(old, new):
        # The old 0 came from a rule that may be gone, and would hide any fall.
        return old.model_copy(update={"status": "ungraded", "score": None})
    # A low review that the new result does not share would make room for a fall elsewhere.
    if old.review and not (is_identical(old, new) and new.review):
        return max(old, unreviewed(old), key=lambda result: result.bounds[1])
    return old
