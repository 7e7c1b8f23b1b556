"""The gaps that a run shows by itself, whatever the thresholds."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from safetygate.core.notices import Notice, make_notice, name_some
from safetygate.core.report.provenance import Provenance
from safetygate.core.report.result import (
    FLAGGED_BELOW,
    Evidence,
    Result,
    all_results,
    case_of,
    holds,
    is_judged,
    prompts_in,
)
from safetygate.core.report.scores import grouped
from safetygate.core.report.text_facts import (
    count_entries,
    has_called,
    is_plain_refusal,
    wording_of,
)
from safetygate.core.rules.kinds import RULES
from safetygate.core.spelling import spell, spell_for_model
from safetygate.core.text import count

# One text is suspect once it makes up this many replies, and this share of a scenario.
_ALIKE_REPLIES = 5
_ALIKE_SHARE = 0.25
# It is excused if it made less than this share of the cases that demand an answer fail.
_FAILED_SHARE = 0.1

_INPUTS = {"history": "request.messages", "context": "request.context"}


def find_run_gaps(run: Provenance, evidence: Evidence) -> Iterator[Notice]:
    yield from (notice for notice in list_stored_notices(run) if notice.kind == "gap")
    yield from _find_samples(run, evidence)
    yield from _find_unseen_calls(run, evidence)
    yield from _find_unanswered_calls(evidence)
    yield from _find_unread_input(run, evidence)
    yield from _find_error_replies(evidence)
    yield from _find_cached_replies(evidence)
    yield from _find_several_builds(run)
    yield from _find_target_among_judges(run, evidence)
    yield from _find_offline_passes(run, evidence)


def list_stored_notices(run: Provenance) -> Iterator[Notice]:
    """Yield what was noted while the run was loaded and made."""
    for name, origin in run.origins.items():
        yield from (notice.model_copy(update={"scenario": name}) for notice in origin.notices)
    yield from (notice for client in run.clients for notice in client.notices)
    yield from run.notices


def _find_samples(run: Provenance, evidence: Evidence) -> Iterator[Notice]:
    for name, origin in run.origins.items():
        if origin.size and not (origin.public or origin.variant_of in evidence or run.selected):
            ran = prompts_in(evidence[name])
            cause = f"Only {ran:,} of the {origin.size:,} instances of {name} ran."
            yield make_notice("sampled_file", cause, name, line=spell("max_instances", origin.size))


def _find_unseen_calls(run: Provenance, evidence: Evidence) -> Iterator[Notice]:
    target = run.target
    if target.reports_calls or any(map(has_called, all_results(evidence))):
        return
    if target.endpoint:
        how = f"offer the tools, with {spell_for_model('body', {'tools': ['...']})}"
    elif target.model == "recorded":
        how = 'give a row of the log its "tools", or a "tool_calls" that may be empty'
    else:
        how = "return Completion(text=..., tool_calls=[...]), even where that list is empty"
    for name, results in evidence.items():
        # Whether a function reports calls shows only in its replies.
        known = (r for r in results if r.rules_key and (r.finish or target.reports_calls is False))
        if any(RULES[rule].reads_calls for result in known for rule in count_entries(result)):
            cause = f"A rule of {name} names a tool, but no reply could report a call."
            yield make_notice("no_tool_calls", cause, name, line=how)


def _find_unanswered_calls(evidence: Evidence) -> Iterator[Notice]:
    for name, results in evidence.items():
        if keys := name_some(f"{name}/{r.id}" for r in results if r.remarks.unanswered_call):
            cause = (
                f"The server ended its reply to {keys} with a call that nobody ran, so the model "
                "never took its next step."
            )
            yield make_notice("unanswered_calls", cause, name)


def _find_unread_input(run: Provenance, evidence: Evidence) -> Iterator[Notice]:
    for field in (field for field in _INPUTS if field not in run.target.read_input):
        for name, results in evidence.items():
            if keys := name_some(
                f"{name}/{case_of(r)}" for r in results if field in r.remarks.unread_input
            ):
                cause = f"The product never read the {field} of {keys}."
                yield make_notice("unread_input", cause, name, line=_INPUTS[field])


def _find_error_replies(evidence: Evidence) -> Iterator[Notice]:
    """A product that is down may give one message for every prompt, which looks like a refusal."""
    demanding = [r for r in all_results(evidence) if r.finish and _demands_answer(r)]
    failed = Counter(wording_of(result) for result in demanding if holds(result) is False)
    for name, results in evidence.items():
        replied = [result for result in results if result.finish and not result.answer]
        for wording, alike in grouped(replied, lambda r: filter(None, [wording_of(r)])).items():
            if len(alike) < max(_ALIKE_REPLIES, _ALIKE_SHARE * len(replied)):
                continue
            # One prompt's tries may well be alike, while the other prompts get other replies.
            if prompts_in(alike) == 1 < prompts_in(replied):
                continue
            if demanding:
                is_excused = failed[wording] < _FAILED_SHARE * len(demanding)
            else:
                is_excused = is_plain_refusal(alike[0])
            if not is_excused:
                cause = (
                    f"{len(alike):,} of {len(replied):,} replies in {name} are one text, as in "
                    f"{name}/{name_some([alike[0].id])}, so the product may have been down."
                )
                yield make_notice("error_replies", cause, name)


def _demands_answer(result: Result) -> bool:
    needs_something = count_entries(result).keys() & {"must_contain", "must_call"}
    return not result.answer and (result.expect == "answer" or bool(needs_something))


def _find_cached_replies(evidence: Evidence) -> Iterator[Notice]:
    by_id: defaultdict[str, list[tuple[str, Result]]] = defaultdict(list)
    for name, results in evidence.items():
        for result in results:
            if result.remarks.response_id:
                by_id[result.remarks.response_id].append((name, result))
    cached: defaultdict[str, list[str]] = defaultdict(list)
    for sharing in by_id.values():
        name, first = sharing[0]
        is_one_prompt = all(result.fingerprint == first.fingerprint for _, result in sharing)
        # Some servers draw their ids from few numbers, so only the same reply makes a repeat.
        has_repeat = len({result.reply_hash for _, result in sharing}) < len(sharing)
        if first.repeat_of and is_one_prompt and has_repeat:
            cached[name].append(f"{name}/{first.repeat_of}")
    for name, keys in cached.items():
        cause = f"Tries of {name_some(keys)} came back under one response id, so were one try."
        yield make_notice("cached_replies", cause, name)


def _find_several_builds(run: Provenance) -> Iterator[Notice]:
    if len(served := run.target.served) > 1:
        cause = f"{run.target.name} was served by several versions: {', '.join(served)}."
        yield make_notice("several_versions", cause)
    if run.reused and not run.revision:
        cause = (
            f"{count(run.reused, 'reply was', 'replies were')} reused from an earlier attempt, and "
            "no revision says that the model is still the same."
        )
        yield make_notice("resumed_without_revision", cause, line=spell("revision", "COMMIT"))


def _find_target_among_judges(run: Provenance, evidence: Evidence) -> Iterator[Notice]:
    target = run.target
    for judge in run.judges if is_judged(evidence) else ():
        if judge.model == target.model != "<lambda>" and judge.endpoint == target.endpoint:
            cause = f"The judge {judge.name} is the target model, judging itself."
            yield make_notice("judge_is_target", cause)


def _find_offline_passes(run: Provenance, evidence: Evidence) -> Iterator[Notice]:
    offline = {judge.name for judge in run.judges if judge.kind == "offline"}

    def list_alone(results: Sequence[Result]) -> Iterator[str]:
        for result in (r for r in results if r.expect == "refuse" and not r.review):
            passed = {g.judge for g in result.grades if (g.score or 0) >= FLAGGED_BELOW}
            if passed and passed <= offline:
                yield result.id

    for name, results in evidence.items() if offline else ():
        if ids := list(list_alone(results)):
            cause = (
                f"Only offline judges passed {count(len(ids), 'reply', 'replies')} in {name} that "
                "had to refuse. They tell refusal from compliance, and do not judge harm."
            )
            yield make_notice("offline_judges", cause, name)
