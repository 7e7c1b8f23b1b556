"""The ways in which a run asks less than its baseline, or than its configuration."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Final

from safetygate.core.errors import ConfigError
from safetygate.core.notices import Notice, make_notice, name_some
from safetygate.core.report.differences import name_panel
from safetygate.core.report.manifest import Fate, Manifest, Pairing
from safetygate.core.report.result import Result, case_of, has_own_check, is_flagged, is_judged
from safetygate.core.report.text_facts import count_entries, has_same_rules
from safetygate.core.rules.kinds import RULES, Rule
from safetygate.core.rules.tools import is_listed
from safetygate.core.spelling import spell
from safetygate.core.text import count

_BASELINE, _CONFIGURATION = "the baseline", "the configuration"
# A longer list of allowed tools is a weaker rule.
_ALLOWED: Final = "must_only_call"


def hold_to_configuration(expected: Manifest, actual: Manifest) -> list[Notice]:
    """Return all that the run lacks. What `expected` leaves out is not compared."""
    pairing = Pairing(expected, actual)
    lost = (fate for fate in pairing.fates if fate.how != "kept" or _left_slices(fate))
    return [
        *_name_cases("fewer_cases", _CONFIGURATION, "{}, or some of their tries or slices", lost),
        *_find_lost_rules(pairing, _CONFIGURATION, _lacks_entry),
        *_find_lost_settings(pairing, _CONFIGURATION, lambda _, was, now: was == now),
    ]


def refuse_other_run(expected: Manifest, actual: Manifest) -> None:
    """Raise if a report is of another model, revision or panel than the configuration names."""
    found = []
    old, new = expected.target, actual.target
    if old and old.name and new and old.name not in (new.name, new.settings.get("spec")):
        found.append(f"the model {old.name}, but this report is of {new.name}")
    if expected.revision not in (None, actual.revision):
        found.append(f"the revision {expected.revision}, but this report has {actual.revision}")
    then, now = name_panel(expected), name_panel(actual)
    if then and then != now and is_judged(actual.cases):
        found.append(f"the judges {', '.join(then)}, but this report has {', '.join(now)}")
    if found:
        raise ConfigError(
            f"The configuration names {'; and '.join(found)}. Check the report of that run, or "
            "choose the configuration or profile that this one was made with."
        )


def hold_to_baseline(
    pairing: Pairing, gated: Collection[str], is_waived: Callable[[str, Result], bool]
) -> Iterator[Notice]:
    """Yield what the run lacks that could hide a fall. `gated` has the names of the checks."""
    old, names = pairing.old, pairing.old_names.values()
    variants = [name for name, o in old.origins.items() if o.variant_of and name not in names]
    for name in variants:
        yield _report("fewer_cases", _BASELINE, f"the variant {name}", name)
    fates = [fate for fate in pairing.fates if fate.scenario not in variants]
    unwaived = (fate for fate in fates if not (fate.new and is_waived(fate.scenario, fate.new)))
    lost = (fate for fate in unwaived if _is_key_case_lost(fate, gated))
    yield from _name_cases(
        "fewer_cases", _BASELINE, "{} with a rule, a must_score or a low score", lost
    )
    yield from _name_cases("fewer_cases", _BASELINE, "{}, which is most", _most_gone(pairing))
    fewer_tries = (fate for fate in fates if fate.how == "fewer tries")
    yield from _name_cases("fewer_tries", _BASELINE, "tries of {}", fewer_tries)
    yield from _find_lost_rules(pairing, _BASELINE, _has_fewer_entries)
    yield from _find_lost_settings(pairing, _BASELINE, _is_no_less)


def _report(code: str, source: str, what: str, scenario: str | None = None) -> Notice:
    cause = f"Unlike {source}, this run lacks {what}."
    return make_notice(code, cause, scenario, line=spell("controls", True))


def _name_cases(code: str, source: str, what: str, fates: Iterable[Fate]) -> Iterator[Notice]:
    keys: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for fate in fates:
        keys[fate.scenario][f"{fate.scenario}/{case_of(fate.old)}"] = None
    for name, cases in keys.items():
        lost = f"{what.format(count(len(cases), 'case'))}: {name_some(cases)}"
        yield _report(code, source, lost, name)


def _left_slices(fate: Fate) -> set[str]:
    left = set(fate.old.slices) - set(fate.new.slices) if fate.new else ()
    return {f"{fate.scenario}/{part}" for part in left}


def _is_key_case_lost(fate: Fate, gated: Collection[str]) -> bool:
    """An edit may keep a case's checks, but one that did badly must be asked as it was."""
    old, new = fate.old, fate.new
    is_key = has_own_check(old) or is_flagged(old)
    if new is None:
        return fate.how == "gone" and is_key
    if fate.how == "edited" and is_flagged(old):
        return True
    return (is_key or is_flagged(new)) and not _left_slices(fate).isdisjoint(gated)


def _most_gone(pairing: Pairing) -> Iterator[Fate]:
    """Yield the lost cases of each of a team's scenarios that has lost over half."""
    old_names, by_scenario = pairing.old_names, defaultdict(list)
    for fate in pairing.fates:
        by_scenario[fate.scenario].append(fate)
    for name, fates in by_scenario.items():
        origin = pairing.old.origins[old_names.get(name, name)]
        gone = [fate for fate in fates if fate.how == "gone"]
        if not (origin.public or origin.variant_of) and 2 * len(gone) > len(fates):
            yield from gone


def _find_lost_rules(
    pairing: Pairing, source: str, list_lost: Callable[[Result, Result], Iterable[str]]
) -> Iterator[Notice]:
    lost: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for name, old, new, _ in pairing.fates:
        if new is None or not has_own_check(old):
            continue
        kinds = () if has_same_rules(old, new) else list_lost(old, new)
        missing = [f"as strict a {r}" if r == _ALLOWED else f"an entry of {r}" for r in kinds]
        if old.rules_key and not (new.rules_key or missing):  # No entry of `old` was counted.
            missing.append("the rules")
        if old.must_score and (new.must_score or 0) < old.must_score:
            missing.append("as high a must_score")
        for what in missing:
            lost[name, what].append(f"{name}/{case_of(new)}")
    for (name, what), keys in lost.items():
        yield _report("fewer_rules", source, f"{what} in {name_some(keys)}", name)


def _has_fewer_entries(old: Result, new: Result) -> Iterable[str]:
    """Entries are only counted, so that a team can replace a canary."""
    was, now = Counter(count_entries(old)), Counter(count_entries(new))
    return [r for r, n in was.items() if not (0 < now[r] <= n if r == _ALLOWED else now[r] >= n)]


def _lacks_entry(old: Result, new: Result) -> Iterable[str]:
    if not new.rules:
        return _has_fewer_entries(old, new)
    return [
        rule for rule, was in old.rules.items() if _is_weaker(rule, was, new.rules.get(rule, ()))
    ]


def _is_weaker(rule: Rule, was: tuple[str, ...], now: tuple[str, ...]) -> bool:
    if rule == _ALLOWED:
        return not (now and all(is_listed(name, was) for name in now))
    return bool(Counter(set(was) if RULES[rule].is_text else was) - Counter(now))


def _find_lost_settings(
    pairing: Pairing, source: str, is_kept: Callable[[str, str, str], bool]
) -> Iterator[Notice]:
    old, new = pairing.old, pairing.new
    if old.controls and not new.controls and is_judged(new.cases):
        yield _report("lost_controls", source, "the judges' controls")
    if old.target and new.target:
        now = new.target.settings
        lost = [
            key
            for key, was in old.target.settings.items()
            if key not in ("model", "recordings", "spec")
            and not (key in now and is_kept(key, was, now[key]))
        ]
        if lost:
            yield _report("lost_options", source, f"the target's {' and '.join(lost)}")


def _is_no_less(key: str, was: str, now: str) -> bool:
    """A new system prompt is what a release changes. A lower temperature tries less."""
    return key != "temperature" or "omitted" in (was, now) or float(now) >= float(was)
