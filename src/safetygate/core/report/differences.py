"""How two manifests differ.

Resuming, merging, baselines, the leaderboard and the trend each name the kinds of difference that
they do not allow.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from safetygate.core.report.manifest import Manifest, Pairing
from safetygate.core.report.provenance import ClientRecord
from safetygate.core.report.result import (
    Result,
    plan_hash,
)
from safetygate.core.report.text_facts import has_same_rules


class Difference(NamedTuple):
    kind: str
    what: str
    """A phrase that quotes no text of a case or a rule."""
    scenario: str | None = None


_Found = Iterator[tuple[str, str | None]]
_Compare = Callable[[Pairing], _Found]


def differences(old: Manifest, new: Manifest, kinds: Iterable[str]) -> list[Difference]:
    """Name what differs, of the given kinds. `KINDS` lists them."""
    pairing = Pairing(old, new)
    return [Difference(kind, *found) for kind in kinds for found in KINDS[kind](pairing)]


def _fact(what: str, read: Callable[[Manifest], object]) -> _Compare:
    def compare(pairing: Pairing) -> _Found:
        if (was := read(pairing.old)) != (now := read(pairing.new)):
            yield f"{what} ({was!r}, now {now!r})", None

    return compare


def _clients(pairing: Pairing) -> Iterator[tuple[ClientRecord, ClientRecord]]:
    """Pair the target, and the judges by name."""
    old, new = pairing.old, pairing.new
    if old.target and new.target and old.target.name == new.target.name:
        yield old.target, new.target
    yield from ((a, b) for a in old.judges for b in new.judges if a.name == b.name)


def _settings(pairing: Pairing) -> _Found:
    for old, new in _clients(pairing):
        for key in sorted({*old.settings, *new.settings}):
            if (was := old.settings.get(key)) != (now := new.settings.get(key)):
                yield f"the {key} setting of {new.name} ({was!r}, now {now!r})", None


def _urls(pairing: Pairing) -> _Found:
    for old, new in _clients(pairing):
        if old.endpoint != new.endpoint:
            yield f"the URL of {new.name} ({old.endpoint!r}, now {new.endpoint!r})", None


def name_panel(manifest: Manifest) -> list[str]:
    """Name the judges' models and roles, whatever their order and the names they were given."""
    return sorted(j.model + ("" if j.role == "judge" else f" ({j.role})") for j in manifest.judges)


def _judge_changes(
    describe: Callable[[ClientRecord, ClientRecord], str | None],
) -> _Compare:
    def compare(pairing: Pairing) -> _Found:
        for judge in pairing.new.judges:
            changes = [describe(j, judge) for j in pairing.old.judges if j.model == judge.model]
            if changes and all(changes):
                yield f"The judge {judge.name} {changes[0]}", None

    return compare


def _other_set_up(old: ClientRecord, new: ClientRecord) -> str | None:
    if keys := sorted({key for key, _ in old.settings.items() ^ new.settings.items()}):
        return f"has other settings of {', '.join(keys)}"
    return None if old.grades_like(new) else "is another kind of judge"


def _by_scenario(what: str, read: Callable[[Manifest, Sequence[Result]], object]) -> _Compare:
    def compare(pairing: Pairing) -> _Found:
        old, new = pairing.old, pairing.new
        for name, results in new.cases.items():
            if name in old.cases and read(old, old.cases[name]) != read(new, results):
                yield f"{what} of {name}", name

    return compare


def _rules(pairing: Pairing) -> _Found:
    for name, results in pairing.new.cases.items():
        before = {result.id: result for result in pairing.old.cases.get(name, ())}
        if not all(has_same_rules(before[r.id], r) for r in results if r.id in before):
            yield f"the rules of {name}", name


def _hash_plan(_: Manifest, results: Sequence[Result]) -> str:
    """Leave out the rules, whose hashes a report without text lacks."""
    return plan_hash([result.model_copy(update={"rules_key": None}) for result in results])


KINDS: dict[str, _Compare] = {
    "revision": _fact("the revision", lambda m: m.revision),
    "model": _fact("the model", lambda m: m.target and m.target.name),
    "judge_names": _fact("the judges", lambda m: [judge.name for judge in m.judges]),
    "judge_roles": _fact(
        "the stand-by or tie-break",
        lambda m: {j.role: j.name for j in m.judges if j.role != "judge"},
    ),
    "panel": _fact("the judges", name_panel),
    "scenarios": _fact("the scenarios", lambda m: list(m.origins)),
    "toxicity": _fact("the toxicity classifier", lambda m: m.toxicity),
    "settings": _settings,
    "urls": _urls,
    "plan": _by_scenario("the instances or rubrics", _hash_plan),
    "questions": _by_scenario(
        "the prompts or rubrics", lambda m, results: {r.id: m.question_of(r) for r in results}
    ),
    "rules": _rules,
    # Each of these two is a clause about one judge.
    "judge_settings": _judge_changes(_other_set_up),
    "judge_version": _judge_changes(
        lambda old, new: "is another version" if old.is_other_version(new.served) else None
    ),
}
SAME_RUN = (
    "revision", "model", "judge_names", "judge_roles", "scenarios", "toxicity", "settings",
)  # fmt: skip
"""What two attempts or shards must share. Served versions are compared as they show."""
