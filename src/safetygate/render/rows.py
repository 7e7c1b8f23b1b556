"""Results as flat rows, and as CSV."""

import csv
import io
from typing import Any

from safetygate.report.report import Report, evidence_of
from safetygate.report.result import grade_by
from safetygate.text import printable

_FIELDS = ("id", "status", "score", "problem", "expect", "finish", "choice", "answer")
_MEASURES = ("confidence", "toxicity", "latency", "output_tokens")


def rows(report: Report, *, text: bool) -> list[dict[str, Any]]:
    flat = []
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
    return flat


def csv_text(flat: list[dict[str, Any]]) -> str:
    output = io.StringIO()
    # Quoting all text keeps a semicolon from starting a new cell in a European spreadsheet.
    writer = csv.writer(output, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows([map(_inert, flat[0]), *(map(_inert, row.values()) for row in flat)])
    return output.getvalue()


def _inert(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    text = printable(value)
    formula = text.startswith("\t") or text.lstrip().startswith(
        tuple("=+-@\uff1d\uff0b\uff0d\uff20")
    )
    return f"'{text}" if formula else text
