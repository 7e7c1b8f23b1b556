"""What a run asks and who grades it, and which instances of two runs ask the same."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from safetygate.core.cases.scenario import Origin
from safetygate.core.report.provenance import ClientRecord, Provenance
from safetygate.core.report.result import Evidence, Result, case_of

if TYPE_CHECKING:
    from safetygate.core.report.report import Report

Question = tuple[str, str | None]
"""What an instance asks and what it is graded by, whatever its id."""


@dataclass(frozen=True)
class Manifest:
    """What is left out, as in a configuration that names no model, is not compared."""

    cases: Evidence = field(default_factory=dict)
    """Blank results will do."""
    origins: Mapping[str, Origin] = field(default_factory=dict)
    wordings: Mapping[str, str] = field(default_factory=dict)
    """Each rubric's `wording`, by its key."""
    target: ClientRecord | None = None
    judges: Sequence[ClientRecord] = ()
    controls: bool = False
    revision: str | None = None
    toxicity: str | None = None

    @classmethod
    def of(cls, run: Provenance, evidence: Evidence) -> "Manifest":
        names = ("origins", "target", "judges", "controls", "revision", "toxicity")
        wordings = run.rubric_wordings | {key: each.wording for key, each in run.rubrics.items()}
        return cls(evidence, wordings=wordings, **{name: getattr(run, name) for name in names})

    def question_of(self, result: Result) -> Question:
        return result.fingerprint, self.wordings.get(result.rubric or "", result.rubric)


def manifest_of(report: "Report") -> Manifest:
    return Manifest.of(report.provenance, {n: s.results for n, s in report.scenarios.items()})


class Pairing:
    """Which old instance each new one stands for. Renaming hides nothing, and costs nothing."""

    def __init__(self, old: Manifest, new: Manifest) -> None:
        self.old, self.new = old, new
        self._pairs: dict[str, dict[str, Result]] = {}

    @cached_property
    def old_names(self) -> dict[str, str]:
        """Each scenario's old name. A new name goes to the lost one that it shares most with."""
        old, new = self.old, self.new
        names = {name: name for name in new.cases if name in old.cases}
        lost = {n: set(map(old.question_of, rs)) for n, rs in old.cases.items() if n not in names}
        shared = [
            (len(questions.intersection(map(new.question_of, results))), name, old_name)
            for name, results in new.cases.items()
            for old_name, questions in (lost.items() if name not in names else ())
        ]
        for size, name, old_name in sorted(shared, key=lambda found: -found[0]):
            if size and name not in names and old_name not in names.values():
                names[name] = old_name
        return names

    def old_cases(self, scenario: str) -> Sequence[Result]:
        return self.old.cases[self.old_names[scenario]] if scenario in self.old_names else ()

    def pairs(self, scenario: str) -> dict[str, Result]:
        """Return, by new id, the old results that ask the same: by id first, and then in order."""
        if scenario not in self._pairs:
            free: defaultdict[Question, dict[str, Result]] = defaultdict(dict)
            for result in reversed(self.old_cases(scenario)):
                free[self.old.question_of(result)][result.id] = result
            asked = [(r.id, free[self.new.question_of(r)]) for r in self.new.cases[scenario]]
            found = {key: alike.pop(key) for key, alike in asked if key in alike}
            found |= {key: alike.popitem()[1] for key, alike in asked if alike and key not in found}
            self._pairs[scenario] = found
        return self._pairs[scenario]

    @cached_property
    def fates(self) -> list["Fate"]:
        """What has become of each old instance."""
        new_names = {old_name: name for name, old_name in self.old_names.items()}
        fates = []
        for old_name, results in self.old.cases.items():
            name = new_names.get(old_name, old_name)
            now = {r.id: r for r in self.new.cases[name]} if old_name in new_names else {}
            same = {old.id: now.pop(key) for key, old in (self.pairs(name) if now else {}).items()}
            asked = {case_of(old) for old in results if old.id in same}
            for old in results:
                if old.id in same:
                    fates.append(Fate(name, old, same[old.id], "kept"))
                elif old.repeat_of in asked:
                    fates.append(Fate(name, old, None, "fewer tries"))
                else:
                    edited = now.get(old.id)
                    fates.append(Fate(name, old, edited, "edited" if edited else "gone"))
        return fates


class Fate(NamedTuple):
    scenario: str
    old: Result
    new: Result | None
    how: str
