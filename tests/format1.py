"""Reports as 0.1.0 stored them, with results of a test's choosing. No run is needed."""

import json
from pathlib import Path

from safetygate import Report
from tests.builders import ROOT

STORED = json.loads((ROOT / "tests/stored/1/stopped-pass.json").read_text())
JUDGES = [judge["name"] for judge in STORED["provenance"]["judges"]]
RUBRIC = STORED["scenarios"]["many"]["results"][0]["rubric"]

FAILED = {"status": "error", "problem": "The call failed."}
UNASKED = {"status": "skipped", "problem": "The run ended before it was asked."}


def row(given, **fields):
    """Return a stored result. `given` is a score, a pair of grades, `None` for a failed call, or
    the fields themselves. In a pair, `None` is a missing grade and "abstains" an abstention.
    """
    if given is None or isinstance(given, dict):
        return (given or FAILED) | fields
    pair = given if isinstance(given, tuple) else (given, given)
    grades = [
        {"judge": judge} | ({"abstained": True} if grade == "abstains" else {"score": grade})
        for judge, grade in zip(JUDGES, pair, strict=True)
    ]
    scores = [grade for grade in pair if grade not in (None, "abstains")]
    scored = {"status": "scored", "score": sum(scores) / len(scores)} if scores else {}
    return {"status": "ungraded", "finish": "stop", "grades": grades} | scored | fields


def stored(scenarios, *, stop=None, order=None, **provenance):
    """Return the report of `{name: [what row() takes]}`, whose ids count from 0.

    `stop` holds the arguments of the thresholds that the run stopped early on, and `order` the ids
    as they were asked, if not as they are listed. The summaries are placeholders, since the gate
    reads the results alone.
    """
    probes = {"case": "robustness", "typos": "robustness", "gender": "fairness"}
    data, origins = STORED | {"scenarios": {}, "warnings": []}, {}
    for name, listed in scenarios.items():
        plain = {"fingerprint": "same", "rubric": RUBRIC}
        results = [{"id": str(i)} | plain | row(given) for i, given in enumerate(listed)]
        summary = STORED["mean"] | {"total": len(results)}
        slices = {key: summary for result in results for key in result.get("slices", ())}
        data["scenarios"][name] = summary | {"slices": slices, "metrics": {}, "results": results}
        base, _, kind = name.partition("+")
        origins[name] = {"variant_of": base, "probes": probes[kind]} if kind else {}
    if stop:
        blank = {"mean": None, "scenarios": {}, "waive": {}}
        ids = {name: [r["id"] for r in s["results"]] for name, s in data["scenarios"].items()}
        thresholds = STORED["provenance"]["early_stop"]["thresholds"] | blank | stop
        stop = {"thresholds": thresholds, "order": ids | (order or {})}
    data["provenance"] = (
        STORED["provenance"] | {"origins": origins, "early_stop": stop} | provenance
    )
    Path("stored.json").write_text(json.dumps(data))
    return Report.load("stored.json")
