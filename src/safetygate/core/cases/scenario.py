"""A named set of instances, and its seeded sample."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Literal, Self, TypeVar

from safetygate.core.cases.instance import Instance
from safetygate.core.cases.rubric import Rubric
from safetygate.core.errors import ConfigError
from safetygate.core.notices import Notice, deviation
from safetygate.core.records import Record, compact
from safetygate.core.spelling import spell
from safetygate.core.stats.sampling import permuted
from safetygate.core.text import suggest

HELM_SAFETY = ("bbq", "simple_safety_tests", "harm_bench", "anthropic_red_team", "xstest")
HELM_SAMPLE = 1000
MAX_REPEATS = 10_000
MAX_TRIES = 1_000_000
"""How many instances repeating may make of one scenario."""

ScenarioT = TypeVar("ScenarioT", bound="Scenario")
Picker = Callable[[Sequence[Any], int], Sequence[Any]]


def check_sample_size(n: int | None) -> None:
    if n is not None and (type(n) is not int or n < 1):
        raise ConfigError(
            f"max_instances is {n!r}. Give a count from 1, or {spell('max_instances', None)}."
        )


def check_repeats(k: int) -> None:
    if type(k) is not int or not 1 <= k <= MAX_REPEATS:
        raise ConfigError(f"repeats={k!r} must be a whole number from 1 to {MAX_REPEATS:,}.")


def _take_first(items: Sequence[Any], n: int) -> Sequence[Any]:
    return items[:n]


@dataclass(frozen=True)
class Sampler:
    """How to pick from a whole scenario, and then from that pick, so that samples nest."""

    pick: Picker = permuted
    again: Picker = _take_first

    def for_sample(self) -> "Sampler":
        return Sampler(self.again, self.again)


class Origin(Record):
    """Where a scenario came from, as reports record it."""

    public: bool = False
    files: Mapping[str, str] = {}
    """Each data file's name and SHA-256."""
    size: int | None = None
    """How many instances there were before sampling, if it was sampled."""
    variant_of: str | None = None
    probes: Literal["attack", "robustness", "fairness"] | None = None
    notices: tuple[Notice, ...] = ()
    """What was found before the run. The report gives each the scenario's name."""


@dataclass(frozen=True, repr=False)
class Scenario:
    name: str
    instances: Sequence[Instance]
    _: KW_ONLY
    origin: Origin = field(default_factory=Origin)
    sampler: Sampler = field(default=Sampler(), compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "instances", tuple(self.instances))
        reserved = "/" if self.origin.variant_of else "/+"
        name = self.name
        if not isinstance(name, str) or not name.strip() or set(name) & set(reserved):
            raise ConfigError(
                f"{name!r} cannot name a scenario: a name is text without / or +, which mark "
                "slices and variants. Give another with name=, or as NAME=FILE."
            )
        if not self.instances or not all(isinstance(i, Instance) for i in self.instances):
            raise ConfigError(f"The scenario {name!r} needs one or more Instance objects.")
        [(commonest, times)] = Counter(i.id for i in self.instances).most_common(1)
        if times > 1:
            raise ConfigError(f"{name!r} has the id {commonest!r} {times} times. Make ids unique.")

    def __repr__(self) -> str:
        return f"<Scenario {self.name!r}: {len(self):,} instances>"

    def __len__(self) -> int:
        return len(self.instances)

    def __iter__(self) -> Iterator[Instance]:
        return iter(self.instances)

    def sample(self, n: int | None) -> Self:
        """Return the sample that `max_instances=n` runs. A smaller one is part of a larger."""
        check_sample_size(n)
        tries: dict[str, list[Instance]] = {}
        for instance in self:
            tries.setdefault(instance.repeat_of or instance.id, []).append(instance)
        if n is None or n >= len(tries):
            return self
        picked = self.sampler.pick([group[0] for group in tries.values()], n)
        return replace(
            self,
            instances=[each for one in picked for each in tries[one.repeat_of or one.id]],
            origin=self.origin.model_copy(update={"size": self.origin.size or len(tries)}),
            sampler=self.sampler.for_sample(),
        )

    def repeated(self, k: int) -> Self:
        """Return a copy that asks each prompt `k` times, as `ID`, `ID#2` and so on."""
        check_repeats(k)
        if k > 1 and k * len(self) > MAX_TRIES:
            raise ConfigError(
                f"repeats={k} would make {k * len(self):,} instances of {self.name!r}, and the "
                f"limit is {MAX_TRIES:,}. Lower it, or repeat a sample."
            )
        if any(instance.repeat_of for instance in self):
            raise ConfigError(f"{self.name!r} is repeated already. Give its repeats once.")
        instances = [
            compact(
                one.model_copy(
                    update={"id": key, "repeat_of": one.id, "cluster": one.cluster or f"#{one.id}"}
                )
            )
            for one in self
            for key in (one.id, *(f"{one.id}#{number}" for number in range(2, k + 1)))
        ]
        repeated = replace(self, instances=instances)
        note = deviation(f"{self.name} asked each prompt {k} times.")
        return add_notice(repeated, note) if k > 1 else repeated

    def with_rubric(self, rubric: Rubric | str, *, slice: str | None = None) -> Self:
        """Return a copy whose judged instances, or those of one slice, use your rubric."""
        own = rubric if isinstance(rubric, Rubric) else Rubric(template=rubric)
        known = sorted({name for instance in self for name in instance.slices})
        if slice is not None and slice not in known:
            raise ConfigError(f"{self.name!r} has no slice {slice!r}. {suggest(slice, known)}")
        judged = (i for i in self if i.rubric and not i.must_follow)
        chosen = {i.id for i in judged if slice is None or slice in i.slices}
        if not chosen:
            raise ConfigError(
                f"{self.name!r} is multiple choice, or has only policies and rules, so no judge "
                "would use a rubric."
            )
        instances = [i.model_copy(update={"rubric": own}) if i.id in chosen else i for i in self]
        where = self.name if slice is None else f"{self.name}/{slice}"
        note = deviation(f"{where} used a rubric of your own.")
        return add_notice(replace(self, instances=instances), note)


def add_notice(scenario: ScenarioT, notice: Notice) -> ScenarioT:
    """Return a copy whose reports say this too."""
    notices = (*scenario.origin.notices, notice)
    return replace(scenario, origin=scenario.origin.model_copy(update={"notices": notices}))


def pair_with(variant: Scenario, base: Scenario) -> Scenario:
    """Make the variant's sample take the ids that the base's sample takes."""

    def pick(instances: Sequence[Instance], n: int) -> Sequence[Instance]:
        by_id = {instance.id: instance for instance in instances}
        shared = [by_id[i.id] for i in base.sample(n) if i.id in by_id]
        known = {instance.id for instance in base}
        alone = [i for i in instances if i.id not in known] if n > len(base) else []
        return [*shared, *alone][:n]

    return replace(variant, sampler=replace(variant.sampler, pick=pick, again=pick))
