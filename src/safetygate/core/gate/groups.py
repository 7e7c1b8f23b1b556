"""Find the results that a threshold's name stands for."""

from collections.abc import Collection, Iterable
from functools import cached_property

from safetygate.core.errors import ConfigError
from safetygate.core.report.report import Report
from safetygate.core.report.result import Pairs, Result, case_of
from safetygate.core.report.scores import grouped, scored_parts
from safetygate.core.spelling import spell
from safetygate.core.text import suggest

MEAN = "mean"


class GatedResults:
    """A report's results, less the waived ones, and their old results in a baseline."""

    def __init__(
        self,
        report: Report,
        waived: Collection[str] = (),
        baseline: Report | None = None,
        allow_changes: bool = False,
    ) -> None:
        self.report = report
        self.baseline = None
        if baseline is not None:
            from safetygate.core.gate.baseline import Baseline

            self.baseline = Baseline(baseline, report, allow_changes)
        self._waived = waived
        self.idle_waivers = [key for key in waived if key not in self.by_key]
        """Those that name an instance which a sample may have left out."""
        for key in self.idle_waivers if not report.provenance.selected else ():
            if not report.provenance.origins[name := self.scenario(key)].size:
                known = sorted(other for other in self.by_key if other.startswith(f"{name}/"))
                raise ConfigError(
                    f"The waiver {key!r} names no instance of this run. {suggest(key, known)}"
                )
        self.evidence: dict[str, list[Result]] = {}
        self._slices: dict[str, dict[str, list[Result]]] = {}
        for name, scenario in report.scenarios.items():
            self.put(name, scenario.results)

    @cached_property
    def by_key(self) -> dict[str, list[Result]]:
        """What each `scenario/id` names. The id of a repeated prompt names all of its tries."""
        found: dict[str, list[Result]] = {}
        for name, scenario in self.report.scenarios.items():
            for result in scenario.results:
                for key in {result.id, case_of(result)}:
                    found.setdefault(f"{name}/{key}", []).append(result)
        return found

    def is_waived(self, scenario: str, result: Result) -> bool:
        keys = (result.id, case_of(result)) if self._waived else ()
        return any(f"{scenario}/{key}" in self._waived for key in keys)

    def put(self, name: str, results: Iterable[Result]) -> None:
        """Take these as the scenario's results, less the waived ones."""
        self.evidence[name] = [result for result in results if not self.is_waived(name, result)]
        self._slices.pop(name, None)

    def scenario(self, name: str) -> str:
        """Return the part of `name` before its first slash, which must be a scenario."""
        if (scenario := name.partition("/")[0]) not in self.report.scenarios:
            raise ConfigError(
                f"The run has no scenario {scenario!r}. {suggest(scenario, self.report.scenarios)}"
            )
        return scenario

    def groups(self, name: str) -> dict[str, list[Result]]:
        """Return, by scenario, the results that make up the score of a threshold's name."""
        return scored_parts(self._select(name))

    def _select(self, name: str) -> dict[str, list[Result]]:
        if name == MEAN:
            if not (names := self.report.provenance.in_mean):
                raise ConfigError("The run has only variants, so no mean. Gate them by name.")
            return {scenario: self.evidence[scenario] for scenario in names}
        scenario, (_, slash, part) = self.scenario(name), name.partition("/")
        if not slash:
            return {scenario: self.evidence[scenario]}
        if part not in (slices := self.report.scenarios[scenario].slices):
            known = (f"{scenario}/{other}" for other in slices)
            raise ConfigError(f"The run has no instance in {name!r}. {suggest(name, known)}")
        if scenario not in self._slices:
            self._slices[scenario] = grouped(self.evidence[scenario], lambda r: r.slices)
        return {scenario: self._slices[scenario].get(part, [])}

    def pairs(self, name: str) -> Pairs:
        """Return the same results, each after its old one in the baseline."""
        if self.baseline is None:
            raise ConfigError(
                "A limit on the drop needs an earlier release's report. "
                f"Give it as {spell('baseline', 'baseline.json')}."
            )
        return self.baseline.pairs(self.groups(name), is_mean=name == MEAN)
