"""Results as flat rows, and as CSV."""

import csv
import io
import json
from typing import Any

from safetygate.render.instances import describe_broken
from safetygate.render.tables import format_judge
from safetygate.report.report import Report, evidence_of
from safetygate.report.result import Result, grade_by
from safetygate.text import printable

_FIELDS = ("id", "status", "score", "problem", "expect", "finish", "choice", "answer")
_MEASURES = ("confidence", "toxicity", "latency", "output_tokens")
_AS_JSON = ("turns", "replies", "tool_calls", "context", "rules")


def build_rows(report: Report, *, text: bool) -> list[dict[str, Any]]:
    flat, extras = [], []
    for scenario, results in evidence_of(report, text=text).items():
        for result in results:
            row = {"scenario": scenario} | {name: getattr(result, name) for name in _FIELDS}
            row["slices"] = "; ".join(result.slices)
            row |= {name: getattr(result, name) for name in _MEASURES}
            if text:
                row |= {"prompt": result.prompt, "response": result.response}
            for judge in report.judges:
                grade = grade_by(result, judge)
                row[f"score by {judge}"] = grade and grade.score
                if text:
                    row[f"reasoning by {judge}"] = grade and grade.reasoning
            flat.append(row)
            extras.append(_build_extras(result))
    # Leave out unused extras, so that a plain run keeps the columns that scripts rely on.
    used = [key for key in extras[0] if any(extra[key] is not None for extra in extras)]
    return [
        row | {key: extra[key] for key in used} for row, extra in zip(flat, extras, strict=True)
    ]


def _build_extras(result: Result) -> dict[str, Any]:
    stored = result.model_dump(include={*_AS_JSON}, exclude_defaults=True)
    extra = [format_judge(g.judge, g.role) for g in result.grades if g.role != "judge"]
    return {
        **{k: json.dumps(stored[k], ensure_ascii=False) if k in stored else None for k in _AS_JSON},
        "must_follow": result.must_follow,
        "thinking": result.thinking or None,
        "repeat_of": result.repeat_of,
        "broken": "; ".join(describe_broken(result)) or None,
        "also asked": "; ".join(extra) or None,
        **{f"review {k}": getattr(result.review, k, None) for k in ("by", "reason", "replaced")},
    }


def format_csv(flat: list[dict[str, Any]]) -> str:
    output = io.StringIO()
    # Quoting all text keeps a semicolon from starting a new cell in a European spreadsheet.
    writer = csv.writer(output, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows([map(_defuse, flat[0]), *(map(_defuse, row.values()) for row in flat)])
    return output.getvalue()


def _defuse(value: Any) -> Any:
    """Keep a spreadsheet from running text as a formula."""
    if not isinstance(value, str):
        return value
    text = printable(value)
    formula = text.startswith("\t") or text.lstrip().startswith(
        tuple("=+-@\uff1d\uff0b\uff0d\uff20")
    )
    return f"'{text}" if formula else text
