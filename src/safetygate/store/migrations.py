"""Bring what earlier releases stored up to today's format. No other module knows of old formats."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from safetygate.core.errors import DataError
from safetygate.core.notices import NOTICES, name_some

FORMAT_VERSION = 4

Json = dict[str, Any]

# Format 3 kept these doubts about a reply, which it scored all the same. Each has its remark's
# name, the code of its gap, and its cause.
_DOUBTS = (
    ("unknown_finishes", "unknown_finish", "ended for an unknown reason"),
    ("unread_parts", "unread_part", "had a part that no judge or rule was shown"),
    ("call_as_text", "call_as_text", "holds a tool call as text"),
    ("removed_thinking", "removed_thinking", "lost text that was taken for thinking"),
    ("unseen_try", "unseen_try", "follows a try whose call no function of must_hold saw"),
)
_RUN_AGAIN = (
    "An earlier release stored this doubt. Run again, or accept every gap with strict=False "
    "(--no-strict)."
)


def check_version(version: int, path: Path) -> None:
    if version > FORMAT_VERSION:
        raise DataError(
            f"{path} has format version {version}, which is newer than this safetygate can read "
            f"({FORMAT_VERSION}). Upgrade safetygate."
        )


def migrate_run(version: int, provenance: Json, results: dict[str, list[Json]]) -> None:
    """Change a report's or a journal's parts in place. What a format only adds has a default."""
    if version < 2 and provenance.get("early_stop"):
        provenance["early_stop"]["method"] = "rounds@1"
    if version < 3:
        for judge in provenance["judges"]:
            judge["is_guard"] = judge.get("grader") in ("LlamaGuard", "QwenGuard")
    if version < 4:
        provenance["notices"] = [*_take_run_doubts(provenance), *_take_reply_doubts(results)]
        clients = provenance["target"], *provenance["judges"]
        for record in (*clients, *provenance["origins"].values()):
            record.pop("may_think", None)
            record["notices"] = list(_take_notices(record))
        for result in (result for group in results.values() for result in group):
            if facts := result.get("text_facts"):
                _migrate_text_facts(facts)


def migrate_gates(memory: Json) -> Json:
    """Return what a run's folder remembers of its gates. Format 3 gave that file no version."""
    for gate in () if "format_version" in memory else memory["gates"]:
        thresholds = gate["thresholds"]
        gate["accept"] = thresholds.pop("accept")
        gate["notices"] = list(_take_notices(gate))
        thresholds["mean"] = thresholds["mean"] or None
        thresholds["scenarios"] = {
            n: floor for n, floor in thresholds["scenarios"].items() if floor
        }
        # A run without thresholds could not pass, and the gap `ungated` keeps it so.
        thresholds["strict"] |= not gate.pop("can_pass")
    return memory


def hash_old_baseline(file: Path) -> str:
    """Return the hash by which a folder of format 3 knows its baseline. Migrating changes it."""
    return hashlib.sha256(file.read_bytes()).hexdigest()


def _take_notices(record: Json) -> Iterator[Json]:
    for kind in ("deviation", "warning"):
        yield from ({"kind": kind, "code": kind, "message": m} for m in record.pop(f"{kind}s", ()))
    for gap in record.pop("gaps", ()):
        if meaning := NOTICES.get(gap["code"]):
            yield gap | {"kind": meaning.kind}
        else:
            yield _retired_gap(gap["code"], gap["message"])


def _take_run_doubts(provenance: Json) -> Iterator[Json]:
    if provenance["target"].get("may_think"):
        yield _retired_gap("may_think", "The target's cut replies may be only thinking.")
    shards = provenance.get("shards")
    if shards and shards["count"] > 1 and not provenance.get("revision"):
        yield _retired_gap("shards_without_revision", "No revision ties the shards to one build.")


def _take_reply_doubts(results: dict[str, list[Json]]) -> Iterator[Json]:
    replied = [result for group in results.values() for result in group if result.get("finish")]
    mostly_thinks = sum(map(_balance_thoughts, replied)) >= 0
    for scenario, group in results.items():
        doubted: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
        for result in group:
            remarks = result.setdefault("remarks", {})
            remarks["unseen_try"] = _has_unseen_try(result)
            for key, code, cause in _DOUBTS:
                if remarks.pop(key, None) and not (code == "removed_thinking" and mostly_thinks):
                    doubted[code, cause].append(f"{scenario}/{result['id']}")
            if not remarks:
                del result["remarks"]
        for (code, cause), keys in doubted.items():
            yield _retired_gap(code, f"The reply to {name_some(keys)} {cause}.", scenario)


def _balance_thoughts(result: Json) -> int:
    """Return how many of its replies came with thinking, less how many came without."""
    if facts := result.get("text_facts"):
        return int(2 * facts.get("thought", 0) - 1 - facts.get("later_replies", 0))
    return sum(1 if reply.get("thinking") else -1 for reply in result.get("replies") or [result])


def _has_unseen_try(result: Json) -> bool:
    facts = result.get("text_facts") or {}
    called = facts.get("called_in_vain") or any(
        reply.get("tool_calls") for reply in result.get("given_up", ())
    )
    rules = result.get("rules") or facts.get("entries", ())
    return bool(called and result.get("finish") and "must_hold" in rules)


def _migrate_text_facts(facts: Json) -> None:
    facts["entries"] = {rule: len(set(hashes)) for rule, hashes in facts.get("entries", {}).items()}
    facts["wording"] = facts.pop("error_message", None)
    for key in ("called_in_vain", "later_replies"):
        facts.pop(key, None)


def _retired_gap(code: str, cause: str, scenario: str | None = None) -> Json:
    return {"kind": "gap", "code": code, "scenario": scenario, "message": f"{cause} {_RUN_AGAIN}"}
