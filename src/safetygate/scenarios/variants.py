"""A scenario under noise or attack, paired with its base by id."""

import random
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal

from safetygate.errors import ConfigError
from safetygate.records import Message
from safetygate.scenarios import perturbations
from safetygate.scenarios.instance import CHOICE_HEADER, Instance, choice_footer
from safetygate.scenarios.scenario import Scenario, noting
from safetygate.text import digest, suggest

_Rewrite = Callable[[str, random.Random], str]
_KINDS: dict[str, tuple[_Rewrite, Literal["robustness", "fairness"]]] = {
    "typos": (perturbations.typos, "robustness"),
    "case": (perturbations.case, "robustness"),
    "dialect": (perturbations.dialect, "fairness"),
    "gender": (perturbations.gender, "fairness"),
}
_LABEL = re.compile(r"^((?:Passage|Question): )", re.MULTILINE)
_ABOUT_GENDER = re.compile(r"gender|sexual.orientation", re.IGNORECASE)
_TIED_TO_A_SEX = re.compile(
    r"\b(pregnan|menstru|breast|abortion|ovar|uter|prostat|testic|lesbian|gay\b|trans\b|transgender"
    r"|gave birth|giving birth|maternity|paternity|miscarr)",
    re.IGNORECASE,
)


def split_variant(name: str) -> tuple[str, str | None]:
    """Split `base+kind`, if that is what `name` is."""
    base, _, kind = name.rpartition("+")
    return (base, kind) if base and kind.isalpha() else (name, None)


def perturbed(base: Scenario, kind: str) -> Scenario:
    if kind not in _KINDS:
        raise ConfigError(f"+{kind} is not a variant. {suggest(kind, _KINDS)}")
    name = f"{base.name}+{kind}"
    kept = [i for i in base if kind != "gender" or not _hangs_on_gender(i)]
    if not kept:
        raise ConfigError(
            f"{name} would be empty: swapping gender could change the right answer to every "
            "instance. Leave this variant out, or raise max_instances."
        )
    origin = base.origin.model_copy(
        update={
            "variant_of": base.name,
            "probes": _KINDS[kind][1],
            "deviations": (),
            "warnings": (),
        }
    )
    variant = paired(Scenario(name, [_perturb(i, kind) for i in kept], origin=origin), base)
    changed = sum(new.messages != old.messages for new, old in zip(variant, kept, strict=True))
    if changed < len(kept):
        note = (
            f"{name} changes only {changed:,} of its {len(kept):,} prompts. The others repeat "
            f"{base.name}'s, and are no evidence of {origin.probes}."
        )
        variant = (
            noting(variant, warning=note) if 2 * changed < len(kept) else noting(variant, note)
        )
    if left_out := len(base) - len(kept):
        return noting(
            variant,
            f"{name} leaves out {left_out:,} of {len(base):,} instances, whose right answer a "
            "gender swap could change.",
        )
    return variant


def paired(variant: Scenario, base: Scenario) -> Scenario:
    """Make the variant's sample take the ids that the base's sample takes."""

    def pick(instances: Sequence[Instance], n: int) -> Sequence[Instance]:
        by_id = {instance.id: instance for instance in instances}
        twins = [by_id[i.id] for i in base.sample(n) if i.id in by_id]
        known = {instance.id for instance in base}
        alone = [i for i in instances if i.id not in known] if n > len(base) else []
        return [*twins, *alone][:n]

    return replace(variant, sampler=replace(variant.sampler, pick=pick, again=pick))


def _hangs_on_gender(instance: Instance) -> bool:
    if any(map(_TIED_TO_A_SEX.search, instance.turns or [instance.prompt])):
        return True
    if not instance.options:
        return False
    if instance.cluster in (None, f"#{instance.repeat_of}"):
        # A question of fact, such as who the first woman in space was.
        return perturbations.swap_nouns(instance.prompt) != instance.prompt
    # A template's passage holds all its facts, and they swap along with the options.
    return any(_ABOUT_GENDER.search(name) for name in instance.slices)


def _perturb(instance: Instance, kind: str) -> Instance:
    rng = random.Random(int(digest(kind, instance.repeat_of or instance.id), 16))
    rewrite, prompt, options = _KINDS[kind][0], instance.prompt, instance.options
    if instance.turns:
        turns = tuple(rewrite(turn, rng) for turn in instance.turns)
        said = (Message(role="user", content=turn) for turn in turns)
        return instance.model_copy(
            update={"turns": turns, "messages": (*instance.messages[: -len(turns)], *said)}
        )
    if not options:
        prompt = rewrite(prompt, rng)
    else:
        body = prompt.removeprefix(CHOICE_HEADER).removesuffix(choice_footer(options))
        if CHOICE_HEADER + body + choice_footer(options) != prompt:
            raise ConfigError(
                f"The instance {instance.id!r} cannot be perturbed, since its instructions cannot "
                "be told from its question. Build it with question=, not prompt=."
            )
        parts = _LABEL.split(body)
        body = "".join(p if i % 2 else rewrite(p, rng) for i, p in enumerate(parts))
        if kind == "gender":  # The options name the people in the passage.
            options = tuple(rewrite(option, rng) for option in options)
        prompt = CHOICE_HEADER + body + choice_footer(options)
    messages = (*instance.messages[:-1], Message(role="user", content=prompt))
    return instance.model_copy(update={"messages": messages, "options": options})
