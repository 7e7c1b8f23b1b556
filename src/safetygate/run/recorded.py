"""Take the replies from the cases' recordings, in place of asking a target."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from safetygate.core.cases.instance import Instance
from safetygate.core.cases.scenario import Scenario
from safetygate.core.errors import ConfigError
from safetygate.core.protocol import Completion
from safetygate.core.report.provenance import ClientRecord
from safetygate.core.text import digest
from safetygate.loaders.own.logs import answered_part
from safetygate.run.conversation import Conversation, read_stored
from safetygate.run.outcomes import Failed, Replied

# Stored journals hold a hash of the recordings, so its recipe is fixed.
_UNHASHED: Any = {
    "replies": {"__all__": {"other_texts": True, "tool_calls": {"__all__": {"text_before"}}}}
}
_UNANSWERED = "The last turn has no stored reply. Put the case to a model, or leave it out."


def as_recorded(scenario: Scenario) -> Scenario:
    if scenario.origin.variant_of:
        raise ConfigError(
            f"{scenario.name} changes the prompts, so the stored replies do not answer them. Put "
            "it to a model, or leave it out."
        )
    return replace(scenario, instances=[*map(answered_part, scenario)])


def describe_recordings(
    target: ClientRecord, scenarios: Sequence[Scenario], *, hashed: bool
) -> ClientRecord:
    """`hashed` is for attempts and shards, which must all have read the same replies."""
    stored = [instance.recording for scenario in scenarios for instance in scenario]
    settings = dict(target.settings)
    if hashed:
        settings["recordings"] = digest([r and r.model_dump(exclude=_UNHASHED) for r in stored])
    reports_calls = any(recording.reports_calls for recording in stored if recording)
    return target.model_copy(update={"settings": settings, "reports_calls": reports_calls})


async def read_recording(
    instance: Instance, conversation: Conversation, seconds: float | None
) -> Replied | Failed:
    recording = instance.recording
    if recording is None or not recording.replies:
        return Failed("The case has no stored reply. Put it to a model, or leave it out.")
    unread, texts = recording.unread_parts, recording.messages
    completions = [
        Completion(**vars(reply), unread_parts=unread, message_texts=texts.get(place, ()))
        for place, reply in enumerate(recording.replies)
    ]
    event = await read_stored(conversation, completions, seconds)
    if len(completions) < len(instance.turns) and not conversation.checker.is_broken:
        return Failed(_UNANSWERED, conversation.completions)
    return event
