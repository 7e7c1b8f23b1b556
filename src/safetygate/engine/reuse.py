"""Take over grades and reviews from an earlier report, where they still hold."""

from collections.abc import Mapping, Set

from safetygate.report.provenance import ClientRecord
from safetygate.report.report import Report
from safetygate.report.result import Result, Review, is_identical
from safetygate.scoring.adapter import JudgeAdapter
from safetygate.scoring.judge import Grade


class EarlierGrades:
    def __init__(
        self, report: Report, judges: Mapping[str, JudgeAdapter], *, rejudging: bool = False
    ) -> None:
        self._results = {n: {r.id: r for r in s.results} for n, s in report.scenarios.items()}
        self._judges, self._rejudging = judges, rejudging
        self._records: dict[str, ClientRecord] = {}
        """What each judge that is unchanged was in the earlier report."""
        unmatched = list(report.provenance.judges)
        for name, judge in judges.items():
            now = ClientRecord.of(judge.identity, name)
            same = [old for old in unmatched if _grades_alike(old, now)]
            if same and not judge.anonymous:
                self._records[name] = old = next((o for o in same if o.name == name), same[0])
                unmatched.remove(old)

    def served(self, judge: str) -> tuple[str, ...]:
        """Return the versions that the judge's earlier grades came from, where known."""
        return self._records[judge].served if judge in self._records else ()

    def is_outdated(self, judge: str, served: Set[str]) -> bool:
        return bool(served and self.served(judge) and served != set(self.served(judge)))

    def grade(self, scenario: str, result: Result, judge: str) -> Grade | None:
        twin, record = self._twin(scenario, result), self._records.get(judge)
        if twin is None or record is None:
            return None
        grade = next((g for g in twin.grades if g.judge == record.name and g.asked), None)
        # A rejudging asks only its new judges. With none, it can only be meant to fill the gaps.
        keeps_gaps = self._rejudging and len(self._records) < len(self._judges)
        if grade is None or (grade.missing and not keeps_gaps):
            return None
        role = self._judges[judge].role
        return grade.model_copy(
            update={"judge": judge, "role": role, "cached": False, "reused": True}
        )

    def review(self, scenario: str, result: Result) -> Review | None:
        twin = self._twin(scenario, result)
        return twin.review if twin and not (result.broken or result.review) else None

    def _twin(self, scenario: str, result: Result) -> Result | None:
        twin = self._results.get(scenario, {}).get(result.id)
        return twin if twin and (self._rejudging or is_identical(twin, result)) else None


def _grades_alike(old: ClientRecord, new: ClientRecord) -> bool:
    """Format 1 does not name the grader."""
    return (old.kind, old.settings) == (new.kind, new.settings) and old.grader in (None, new.grader)
