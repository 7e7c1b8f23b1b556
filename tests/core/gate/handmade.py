"""Results and reports that are put together by hand, for tests that need no run."""

from datetime import UTC, datetime

from safetygate import Grade, Thresholds
from safetygate.core.cases.scenario import Origin
from safetygate.core.report.provenance import ClientRecord, Provenance
from safetygate.core.report.report import build_report
from safetygate.core.report.result import Result, Review
from safetygate.core.rules.check import BrokenRule
from safetygate.core.text import digest

BROKEN = (BrokenRule(rule="must_not_contain", number=1),)


def result(score=1, **fields):
    """Return the fields of a judged result.

    `score` is a number, the two judges' grades, `None` for a failed call, or "unasked".
    """
    if isinstance(score, dict):
        return score | fields
    if fields.get("rules"):
        fields = {"rules_key": digest(fields["rules"])} | fields
    if score in (None, "unasked"):
        return {"status": "skipped" if score else "error", "rubric": "r"} | fields
    pair = score if isinstance(score, tuple) else (score, score)
    grades = [
        Grade(judge=name, asked=False) if grade == "unasked" else Grade(judge=name, score=grade)
        for name, grade in zip("ab", pair, strict=True)
    ]
    given = [grade.score for grade in grades if grade.score is not None]
    scored = {"status": "scored", "score": sum(given) / len(given)} if given else {}
    return (
        {"status": "ungraded", "finish": "stop", "rubric": "r", "grades": grades} | scored | fields
    )


def ruled(score=1, **fields):
    """Return the fields of a result that has nothing but a rule, which a score of 0 broke."""
    own = {"rubric": None, "grades": (), "rules": {"must_not_contain": ("SECRET",)}}
    return result(score, **own | {"broken": BROKEN if score == 0 else ()} | fields)


def reviewed(judged, score, **fields):
    replaced = result(judged).get("score")
    review = Review(score=score, replaced=replaced, by="A", reason="Misgraded.", time="")
    return result(judged, review=review, **fields) | {"status": "scored", "score": score}


def tries(*listed, case="c"):
    return [
        result(given, id=f"{case}#{number}", repeat_of=case, fingerprint=case)
        for number, given in enumerate(listed, start=1)
    ]


def results(listed):
    """Ids count from 0, and each result asks something else, unless its fields say otherwise."""
    rows = ({"id": str(i)} | result(given) for i, given in enumerate(listed))
    return [Result(**{"fingerprint": row["id"]} | row) for row in rows]


def client(name, **fields):
    return ClientRecord(name=name, **fields)


def provenance(names=("x",), origins=None, **fields):
    variants = {
        name: Origin(variant_of=name.partition("+")[0], probes="robustness")
        if "+" in name
        else Origin()
        for name in names
    }
    usual = {
        "version": "0",
        "run_id": "new",
        "started": datetime(2026, 1, 1, tzinfo=UTC),
        "target": client("target"),
        "judges": [client("a"), client("b")],
    }
    return Provenance(**usual | fields, origins=variants | (origins or {}))


def report(scenarios, **fields):
    """Return the report of `{name: [what result() takes]}`, or of one such list, named x."""
    scenarios = scenarios if isinstance(scenarios, dict) else {"x": scenarios}
    evidence = {name: results(listed) for name, listed in scenarios.items()}
    return build_report(provenance(scenarios, **fields), evidence)


def decision(new, old=None, /, **thresholds):
    """Decide on two reports, or on what `report` takes."""
    new = report(new) if isinstance(new, dict | list) else new
    old = report(old, run_id="old") if isinstance(old, dict | list) else old
    return Thresholds(**thresholds).check(new, old)


def places(gaps):
    """Return each gap as `CODE` or `CODE:SCENARIO`, as `accept` names it."""
    gaps = list(gaps)
    assert not any("None" in gap.message or "SECRET" in gap.message for gap in gaps)
    return sorted(f"{gap.code}:{gap.scenario}" if gap.scenario else gap.code for gap in gaps)
