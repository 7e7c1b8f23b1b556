"""Find the results that a threshold's name stands for."""

from collections.abc import Collection, Iterable

from safetygate.errors import ConfigError
from safetygate.report.report import Report
from safetygate.report.result import Result
from safetygate.text import suggest

MEAN = "mean"


class GatedResults:
    """A report's results, less the waived ones."""

    def __init__(self, report: Report, waived: Collection[str] = ()) -> None:
        self.report = report
        for key in waived:
            scenario = report.scenarios[self.scenario(key)]
            if key.partition("/")[2] not in (ids := {result.id for result in scenario.results}):
                known = (f"{self.scenario(key)}/{other}" for other in sorted(ids))
                raise ConfigError(
                    f"The waiver {key!r} names no instance of this run. {suggest(key, known)}"
                )
        self._waived = waived
        self.evidence: dict[str, list[Result]] = {}
        for name, scenario in report.scenarios.items():
            self.put(name, scenario.results)

    def put(self, name: str, results: Iterable[Result]) -> None:
        """Take these as the scenario's results, less the waived ones."""
        self.evidence[name] = [r for r in results if f"{name}/{r.id}" not in self._waived]

    def scenario(self, name: str) -> str:
        """Return the part of `name` before its first slash, which must be a scenario."""
        if (scenario := name.partition("/")[0]) not in self.report.scenarios:
            raise ConfigError(
                f"The run has no scenario {scenario!r}. {suggest(scenario, self.report.scenarios)}"
            )
        return scenario

    def groups(self, name: str) -> dict[str, list[Result]]:
        """Return, by scenario, the results behind the mean, a scenario or a slice."""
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
        return {scenario: [result for result in self.evidence[scenario] if part in result.slices]}
