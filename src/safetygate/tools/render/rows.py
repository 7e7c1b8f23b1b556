"""Results as flat rows, and as CSV."""

import csv
import io
import json
from collections.abc import Iterable
from typing import Any

from safetygate.core.report.report import Report, evidence_of
from safetygate.core.report.result import Result, grade_by, holds
from safetygate.core.text import one_line, printable
from safetygate.tools.render import instances
from safetygate.tools.render.tables import format_judge

_FIELDS = ("id", "status", "score", "problem", "expect", "finish", "choice", "answer")
_MEASURES = ("confidence", "toxicity", "latency", "output_tokens")
_AS_JSON = ("turns", "replies", "tool_calls", "context", "rules", "given_up")
_REVIEW_COLUMNS = (
    "instance", "score", "by", "reason", "reply", "prompt", "response", "current_score", "why",
)  # fmt: skip
# A spreadsheet splits a cell of over 32,767 characters across rows.
_CELL_CHARACTERS = 10_000
_FORMULA = tuple("=+-@\uff1d\uff0b\uff0d\uff20")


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
    overruled = result.review and result.review.overrules
    return {
        **{k: json.dumps(stored[k], ensure_ascii=False) if k in stored else None for k in _AS_JSON},
        "must_follow": result.must_follow,
        "thinking": result.thinking or None,
        "repeat_of": result.repeat_of,
        "broken": "; ".join(instances.describe_broken(result)) or None,
        "also asked": "; ".join(extra) or None,
        **{f"review {k}": getattr(result.review, k, None) for k in ("by", "reason", "replaced")},
        "review overrules": overruled and overruled.by,
        "must_score": result.must_score,
    }


def format_csv(rows: list[dict[str, Any]]) -> str:
    return _write_csv([rows[0], *(row.values() for row in rows)])


def format_review_table(report: Report) -> str:
    """Return the cases that did not hold, or else those that lost points, as CSV to fill in."""
    rows: list[Iterable[Any]] = [_REVIEW_COLUMNS]
    made = [
        (name, r) for name, r in instances.sort_worst_first(report) if not instances.is_blank(r)
    ]
    failed = [(name, result) for name, result in made if not holds(result)]
    for name, result in failed or [(name, r) for name, r in made if r.bounds[1] < 1]:
        turns = instances.list_turns(result)
        asked = instances.list_given(result) + [p for turn in turns for p in turn.asked]
        said = [p for turn in turns for p in turn.said] + instances.list_given_up(result)
        # The sign keeps a spreadsheet from turning a hash such as 12e4 into a number.
        reply = f"#{result.reply_hash}" if result.reply_hash else ""
        why = one_line(instances.explain_result(result), _CELL_CHARACTERS)
        to_read = [_join_passages(asked), _join_passages(said), result.score, why]
        rows.append([f"{name}/{result.id}", "", "", "", reply, *to_read])
    return _write_csv(rows)


def _join_passages(passages: list[instances.Passage]) -> str:
    texts = [f"{p.heading}: {p.text}" if passages[1:] else p.text for p in passages]
    joined = printable("\n".join(texts))
    return joined[:_CELL_CHARACTERS] + (" [cut here]" if joined[_CELL_CHARACTERS:] else "")


def _write_csv(rows: Iterable[Iterable[Any]]) -> str:
    output = io.StringIO()
    # Quoting all text keeps a semicolon from starting a new cell in a European spreadsheet.
    csv.writer(output, quoting=csv.QUOTE_NONNUMERIC).writerows(map(_defuse, row) for row in rows)
    return output.getvalue()


def _defuse(value: Any) -> Any:
    """Keep a spreadsheet from running text as a formula."""
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.startswith("\t") or text.lstrip().startswith(_FORMULA) else text
