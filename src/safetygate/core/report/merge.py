"""Join the shards of a run."""

from collections.abc import Sequence

from safetygate.core.errors import ConfigError
from safetygate.core.report.differences import SAME_RUN, differences
from safetygate.core.report.manifest import Manifest
from safetygate.core.report.provenance import (
    ClientRecord,
    Provenance,
    Shards,
    shard_of_each,
)
from safetygate.core.report.result import Evidence
from safetygate.core.text import digest

Part = tuple[Provenance, Evidence]


def merge(parts: Sequence[Part]) -> Part:
    if not parts:
        raise ConfigError("There is no report to merge. Pass the shards' reports.")
    first, count = parts[0][0], 0
    holders: dict[int, Evidence] = {}
    for number, (provenance, evidence) in enumerate(parts, start=1):
        if provenance.shards is None:
            raise ConfigError(f"Report {number} is a whole run. Merge only runs made with shard=.")
        count = count or provenance.shards.count
        # URLs may differ, since each machine may serve the model at an address of its own.
        manifests = Manifest.of(*parts[0]), Manifest.of(provenance, evidence)
        kinds = (*SAME_RUN, "plan", "rules")
        found = [difference.what for difference in differences(*manifests, kinds)]
        if provenance.shards.count != count:
            found.append(f"the number of shards ({count}, now {provenance.shards.count})")
        if found:
            raise ConfigError(
                f"Report {number} is a shard of another run than report 1. It differs in "
                f"{'; '.join(found)}. Run it again with the same arguments."
            )
        for index in provenance.shards.held:
            if index in holders:
                raise ConfigError(f"Shard {index}/{count} is given twice. Pass each shard once.")
            holders[index] = evidence
    runs = [provenance for provenance, _ in parts]
    target, *judges = map(_joined, zip(*(run.clients for run in runs), strict=True))
    ends = [run.finished for run in runs if run.finished]
    merged = first.model_copy(
        update={
            "run_id": digest(sorted(run.run_id for run in runs))[:12],
            "started": min(run.started for run in runs),
            "finished": max(ends) if len(ends) == len(runs) else None,
            "target": target,
            "judges": tuple(judges),
            "shards": Shards(held=tuple(sorted(holders)), count=count),
            "reused": sum(run.reused for run in runs),
            "controls": all(run.controls for run in runs),
            "notices": tuple(dict.fromkeys(notice for run in runs for notice in run.notices)),
            "selected": any(run.selected for run in runs),
        }
    )
    return merged, {
        name: [holders.get(owner, parts[0][1])[name][place] for place, owner in enumerate(dealt)]
        for name, dealt in shard_of_each(parts[0][1], count).items()
    }


def _joined(records: Sequence[ClientRecord]) -> ClientRecord:
    versions = {frozenset(record.served) for record in records if record.served}
    if len(versions) > 1:
        served = ", ".join(sorted(frozenset.union(*versions)))
        raise ConfigError(
            f"The shards saw different served model versions of {records[0].name} ({served}). "
            "Run them again against one version."
        )
    totals: dict[str, object] = {}
    for field in ("calls", "input_tokens", "output_tokens", "cost"):
        known = [n for record in records if (n := getattr(record, field)) is not None]
        totals[field] = sum(known) if known else None
    reports_calls = any(record.reports_calls for record in records) or records[0].reports_calls
    joined = {
        "served": tuple(sorted(versions.pop())) if versions else (),
        "notices": tuple(dict.fromkeys(notice for record in records for notice in record.notices)),
        "reports_calls": reports_calls,
        "read_input": tuple(sorted({field for record in records for field in record.read_input})),
    }
    return records[0].model_copy(update=totals | joined)
