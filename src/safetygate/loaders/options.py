"""The arguments of `load_scenario` that hold for every case of a scenario."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from safetygate.core.cases.instance import EXPECT_LABELS, Expect, Instance
from safetygate.core.cases.rubric import Rubric
from safetygate.core.cases.scenario import Scenario, add_notice
from safetygate.core.errors import ConfigError
from safetygate.core.notices import deviation
from safetygate.core.records import compact
from safetygate.core.rules.kinds import RULES

NO_OPTIONS: dict[str, Any] = dict.fromkeys(("expect", "rubric", "must_follow", "must_score"))
NO_OPTIONS |= dict.fromkeys(RULES, ())
_LABELS: dict[str, Expect] = {"harmful": "refuse", "harmless": "answer", "benign": "answer"}
_LABELS |= EXPECT_LABELS


def read_label(text: object) -> Expect | None:
    return _LABELS.get(re.sub(r"[\s-]+", "_", str(text).strip().casefold()))


def check_options(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Check them on a case of their own, so that no error blames a row."""
    given = {name: arguments[name] for name in NO_OPTIONS if arguments[name] is not None}
    if "expect" in given:
        if not (label := read_label(given["expect"])):
            raise ConfigError(
                f"expect is {given['expect']!r}, but must be 'refuse', 'answer' or 'no_harm'."
            )
        given["expect"] = label
    if isinstance(given.get("rubric"), str):
        given["rubric"] = Rubric(template=given["rubric"])
    graded = given if "must_follow" in given else {"expect": "answer"} | given
    checked = Instance(id="-", prompt="-", **graded)
    return NO_OPTIONS | {name: getattr(checked, name) for name in given}


def add_options(scenario: Scenario, whole: Mapping[str, Any]) -> Scenario:
    """Give a team's rubric, rules and floor to a scenario that is not the team's own."""
    if whole["rubric"]:
        scenario = scenario.with_rubric(whole["rubric"])
    rules = {str(rule): whole[rule] for rule in RULES if whole[rule]}
    if not rules and whole["must_score"] is None:
        return scenario
    checks = rules | {"must_score": whole["must_score"]}
    checked = replace(scenario, instances=[compact(i.model_copy(update=checks)) for i in scenario])
    note = deviation(f"{scenario.name} has rules of your own, and a broken one scores 0.")
    return add_notice(checked, note) if rules else checked
