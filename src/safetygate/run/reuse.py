"""Take over grades and reviews from an earlier report, where they still hold."""

from collections.abc import Mapping

from safetygate.core.grades import Grade
from safetygate.core.report.provenance import ClientRecord
from safetygate.core.report.report import Report
from safetygate.core.report.result import Result, Review, is_identical
from safetygate.judges.judge import is_identifiable
from safetygate.judges.panel import Seat
from safetygate.run.account import record_judge


class EarlierGrades:
    def __init__(
        self, report: Report, seats: Mapping[str, Seat], *, rejudging: bool = False
    ) -> None:
        results = [(name, r) for name, each in report.scenarios.items() for r in each.results]
        self._by_id = {(name, result.id): result for name, result in results}
        # A reply's hash covers its prompt and rubric, so renaming loses nothing.
        self._by_reply = {r.reply_hash: r for _, r in results if r.reply_hash and r.grades}
        self._reviews = {r.reply_hash: r.review for _, r in results if r.reply_hash and r.review}
        self._seats, self._rejudging = seats, rejudging
        self._had_controls = report.provenance.controls
        self.records: dict[str, ClientRecord] = {}
        """What each judge that is unchanged was in the earlier report."""
        unmatched = list(report.provenance.judges)
        for name, seat in seats.items():
            if same := [old for old in unmatched if _is_unchanged(seat, old)]:
                self.records[name] = old = next((o for o in same if o.name == name), same[0])
                unmatched.remove(old)

    def passed_controls(self, judge: str) -> bool:
        """A report with controls vouches for its models, but perhaps not for other judges."""
        return self._had_controls and judge in self.records and self._seats[judge].kind == "model"

    def served(self, judge: str) -> tuple[str, ...]:
        """Return the versions that the judge's earlier grades came from, where known."""
        return self.records[judge].served if judge in self.records else ()

    def grade(self, scenario: str, result: Result, judge: str, served: set[str]) -> Grade | None:
        """`served` has the versions that the judge has been seen to be in this run."""
        old, record = self._find(scenario, result), self.records.get(judge)
        if old is None or record is None or record.is_other_version(served):
            return None
        grade = next((g for g in old.grades if g.judge == record.name and g.asked), None)
        # A rejudging asks only its new judges. If no judge is new, ask for the missing grades.
        keeps_missing = self._rejudging and len(self.records) < len(self._seats)
        if grade is None or (grade.missing and not keeps_missing):
            return None
        seat = {"judge": judge, "role": self._seats[judge].role, "voter": None}
        return grade.model_copy(update=seat | {"cached": False, "reused": True})

    def review(self, scenario: str, result: Result) -> Review | None:
        if result.broken or result.review or result.reply_hash is None:
            return None
        old = self._by_id.get((scenario, result.id))
        if old and is_identical(old, result):
            return old.review
        return self._reviews.get(result.reply_hash)

    def _find(self, scenario: str, result: Result) -> Result | None:
        old = self._by_id.get((scenario, result.id))
        if old and (self._rejudging or is_identical(old, result)):
            return old
        return self._by_reply.get(result.reply_hash or "")


def _is_unchanged(seat: Seat, old: ClientRecord) -> bool:
    """A spec is known by its address too. A name that the team gave holds at any address."""
    new = record_judge(seat)
    is_same_place = new.endpoint == old.endpoint or old.name == seat.judge.name != new.model
    return is_identifiable(seat.client or seat.judge) and new.grades_like(old) and is_same_place
