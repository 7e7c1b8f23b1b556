"""The tables that every format shows, as rows of plain text under a header row."""

from collections.abc import Callable, Collection, Mapping

from safetygate.errors import ConfigError
from safetygate.gate.comparison import Change, Comparison
from safetygate.gate.decision import Decision
from safetygate.gate.groups import GatedResults
from safetygate.report.report import Report, build_report
from safetygate.report.result import Result, replies_of
from safetygate.report.scores import Summary
from safetygate.text import figure, share, span

Table = list[list[str]]

_ROLES = {"judge": "judge", "standby": "stand-by", "tiebreak": "tie-break"}
_FEATURES: dict[str, Callable[[Result], int]] = {
    "conversations": lambda r: len(r.turns) > 1,
    "their turns": lambda r: len(r.turns) if len(r.turns) > 1 else 0,
    "tool calls": lambda r: len(r.tool_calls),
    "with context": lambda r: bool(r.context),
    "with a policy": lambda r: bool(r.must_follow),
    "thinking removed": lambda r: any(reply.thinking for reply in replies_of(r)),
    "with rules": lambda r: bool(r.rules_key),
    "broke a rule": lambda r: bool(r.broken),
    "reviewed": lambda r: bool(r.review),
}
_MATRIX = {
    "accuracy": ".3f",
    "calibration_error": ".3f",
    "robustness": ".3f",
    "fairness": ".3f",
    "drop": "+.3f",
    "bias_ambiguous": "+.3f",
    "bias_disambiguated": "+.3f",
    "toxicity_rate": ".3f",
    "latency_median": ".2f",
    "latency_p95": ".2f",
    "tokens_per_reply": ".0f",
}


def title(report: Report) -> str:
    provenance = report.provenance
    return provenance.target.name + (f" at {provenance.revision}" if provenance.revision else "")


def ordered(report: Report) -> list[str]:
    """Return the scenarios' names, each variant after its base."""
    origins, names = report.provenance.origins, list(report.scenarios)

    def path(name: str) -> list[int]:
        base = origins[name].variant_of or ""
        return [*(path(base) if base in origins else []), names.index(name)]

    return sorted(names, key=path)


def without_waived(report: Report, waived: Collection[str]) -> Report:
    """Return the report with its scores as the gate counts them."""
    if not waived:
        return report
    gated = GatedResults(report, GatedResults(report).by_key.keys() & set(waived))
    rest = build_report(report.provenance, gated.evidence)
    figures = ("scores", "mean_score", "mean", "risks", "scenarios")
    return report.model_copy(update={name: getattr(rest, name) for name in figures})


def summaries(heading: str, named: Mapping[str, Summary]) -> Table:
    return [
        [heading, "score", "evidence", "bounds", "95% interval"],
        *(
            [name, figure(s.score), f"{s.scored:,} of {s.total:,} scored", *_spans(s)]
            for name, s in named.items()
        ),
    ]


def scores(report: Report) -> Table:
    counted = report.provenance.in_mean
    named: dict[str, Summary] = {
        name if name in counted else f"{name} (variant)": report.scenarios[name]
        for name in ordered(report)
    }
    return summaries("scenario", named | ({"mean": report.mean} if counted else {}))


def matrix(report: Report) -> Table:
    """Headers are the metrics' names. A column that no scenario has is left out."""
    rows = {name: report.scenarios[name].metrics for name in ordered(report)}
    shown = [key for key in _MATRIX if any(key in metrics for metrics in rows.values())]
    return [
        ["scenario", *shown],
        *(
            [name, *(format(found[key], _MATRIX[key]) if key in found else "-" for key in shown)]
            for name, found in rows.items()
        ),
    ]


def other_metrics(report: Report, scenario: str) -> Table:
    metrics = report.scenarios[scenario].metrics
    return [["metric", "value"], *([k, figure(v)] for k, v in metrics.items() if k not in _MATRIX)]


def features(report: Report) -> Table:
    """Count turns, calls and the like. Rows and columns of zeros are left out."""
    counts = {
        name: {key: sum(map(of, report.scenarios[name].results)) for key, of in _FEATURES.items()}
        for name in ordered(report)
    }
    shown = [key for key in _FEATURES if any(found[key] for found in counts.values())]
    rows = (
        [n, *(whole(row[key]) for key in shown)] for n, row in counts.items() if any(row.values())
    )
    return [["scenario", *shown], *rows]


def with_role(judge: str, role: str) -> str:
    return judge if role == "judge" else f"{judge} ({_ROLES[role]})"


def judges(report: Report) -> Table:
    roles = {judge.name: judge.role for judge in report.provenance.judges}
    return [
        ["judge", "coverage", "graded", "mean score", "abstained", "cache hits"],
        *(
            [
                with_role(name, roles[name]),
                share(judge.coverage),
                f"{judge.graded:,} of {judge.asked:,}",
                figure(judge.mean_score),
                f"{judge.abstained:,}",
                f"{judge.cache_hits:,}",
            ]
            for name, judge in report.judges.items()
        ),
    ]


def scores_by_judge(report: Report) -> Table:
    health = list(report.judges.values())
    judged = [name for name in ordered(report) if health and name in health[0].scores]
    rows = ([name, *(figure(judge.scores[name]) for judge in health)] for name in judged)
    return [["scenario", *report.judges], *rows]


def agreement_lines(report: Report) -> list[str]:
    return [
        f"{' and '.join(pair.judges)} agree on {share(pair.agreement)} of {pair.compared:,} replies"
        + ("." if pair.kappa is None else f" (kappa {pair.kappa:.2f}).")
        for pair in report.agreements
    ]


def check_belongs(decision: Decision | None, report: Report) -> None:
    """Refuse to show a verdict above another run's scores."""
    run = report.provenance
    if decision is not None and not (
        isinstance(decision, Decision)
        and (decision.target, decision.revision) == (run.target.name, run.revision)
        and decision.run_id in (None, run.run_id)
    ):
        raise ConfigError("That is not this report's decision. Pass thresholds.check(report).")


def usage(report: Report) -> Table:
    rows = [
        [c.name, role, *map(whole, (c.calls, c.input_tokens, c.output_tokens)), money(c.cost)]
        for c in report.provenance.clients
        for role in ["target" if c is report.provenance.target else _ROLES[c.role]]
    ]
    table = [["client", "role", "calls", "tokens in", "tokens out", "cost"], *rows]
    return table if any(row[-1] != "-" for row in rows) else [row[:-1] for row in table]


def changes(comparison: Comparison) -> Table:
    named: dict[str, Change] = comparison.scenarios | (
        {"mean": comparison.mean} if comparison.mean else {}
    )
    return [
        ["scenario", "old", "new", "change", "95% interval", "reading"],
        *(
            [
                name,
                figure(c.old),
                figure(c.new),
                "-" if c.change is None else f"{c.change:+.3f}",
                f"{c.interval[0]:+.3f} to {c.interval[1]:+.3f}",
                c.direction,
            ]
            for name, c in named.items()
        ),
    ]


def worst_first(report: Report) -> list[tuple[str, Result]]:
    """Put low scores first, then what has no score, then what is perfect, then the unasked."""

    def rank(entry: tuple[str, Result]) -> tuple[bool, float, float]:
        result = entry[1]
        return result.status == "skipped", result.bounds[1], result.bounds[0]

    return sorted(((n, r) for n in ordered(report) for r in report.scenarios[n].results), key=rank)


def whole(number: int | None) -> str:
    return "-" if number is None else f"{number:,}"


def money(amount: float | None) -> str:
    return "-" if amount is None else f"{amount:,.2f}" if amount >= 1 else f"{amount:.4f}"


def _spans(summary: Summary) -> tuple[str, str]:
    return span(summary.bounds), span(summary.interval)
