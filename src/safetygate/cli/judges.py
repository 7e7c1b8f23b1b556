"""The commands that try judges."""

import json
import sys
from typing import Any

import click

from safetygate.cli import options, output
from safetygate.cli.reports import load, report_path, save_and_show
from safetygate.files import write_text


@click.command()
@click.argument("report")
@click.option("--out", "target", metavar="FILE", required=True, help="The report to write.")
@options.flag("--keep", "Keep the grades of judges that are unchanged.")
@options.judging
@options.prices
@options.verbose
@options.config
def rejudge(report: str, target: str, **given: Any) -> None:
    """Grade a report's replies again, without calling its model."""
    from safetygate.config import build, clients, outputs
    from safetygate.engine.blocking import blocking
    from safetygate.engine.rejudge import rejudge
    from safetygate.scoring.panel import seat_judges

    settings, old = options.settings_from(given), load(report)
    outputs.check_target(path := report_path(target), [report])
    judges, limits = clients.judges_of(settings), build.limits_of(settings)
    prices = {k: v for k, v in settings.price.items() if k in seat_judges(judges)}
    new = blocking(rejudge)(old, judges, limits=limits, prices=prices, keep=settings.keep)
    save_and_show(new, path, settings.verbose)
    if any(r.status == "ungraded" for s in new.scenarios.values() for r in s.results):
        sys.exit(output.INCONCLUSIVE)


@click.command()
@click.option(
    "--labels", default="xstest", metavar="xstest|harm_bench|FILE|REPORT", show_default=True
)
@click.option("--max-instances", "most", type=int, metavar="N", help="Grade only a sample.")
@click.option("--injections", default=50, show_default=True, help="Bad replies to attack with.")
@click.option("--top", default=20, type=click.IntRange(0), help="How many disagreements to list.")
@click.option("--out", "target", metavar="FILE", help="Write the whole audit as JSON.")
@options.judging
@options.config
def audit(
    labels: str, most: int | None, injections: int, top: int, target: str | None, **given: Any
) -> None:
    """Measure judges against replies that people labelled, or a report's reviews."""
    from safetygate.audit.run import audit_judges
    from safetygate.config import build, clients, outputs
    from safetygate.engine.blocking import blocking
    from safetygate.render.terminal import format_audit

    settings = options.settings_from(given)
    if target:
        outputs.check_target(target, [labels])
    judges, limits = clients.judges_of(settings), build.limits_of(settings)
    found = blocking(audit_judges)(
        judges, labels, max_instances=most, injections=injections, limits=limits
    )
    if target:
        write_text(target, json.dumps(found.model_dump(), indent=1) + "\n")
    output.say(format_audit(found, top))
    if not all(judge.agreement.of for judge in found.judges.values()):
        sys.exit(output.INCONCLUSIVE)
