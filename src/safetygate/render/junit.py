"""JUnit XML, with a test case for each check."""

from xml.etree import ElementTree

from safetygate.gate.decision import Decision
from safetygate.render.decision import limit_text
from safetygate.text import figure, one_line, span


def junit(decision: Decision | None) -> str:
    """With no decision, one skipped case says so."""
    checks = () if decision is None else decision.checks
    counts = {
        "tests": str(len(checks) or 1),
        "failures": str(sum(not check for check in checks)),
        "errors": "0",
        "skipped": str(int(decision is None)),
    }
    root = ElementTree.Element("testsuites", counts, name="safetygate")
    suite = ElementTree.SubElement(root, "testsuite", counts, name="safetygate")
    for check in checks:
        case = ElementTree.SubElement(
            suite, "testcase", classname="safetygate", name=one_line(check.label)
        )
        if not check:
            # Never <skipped>, which CI shows as green.
            message = one_line(f"{check.verdict.name}: {check.reason}")
            failure = ElementTree.SubElement(case, "failure", type=check.verdict, message=message)
            failure.text = (
                f"value {figure(check.value)}, {check.scored:,} of {check.total:,} scored, "
                f"bounds {span(check.bounds)}, limit {limit_text(check)}"
            )
    if decision is None:
        case = ElementTree.SubElement(suite, "testcase", classname="safetygate", name="gate")
        ElementTree.SubElement(case, "skipped", message="Nothing was gated.")
    else:
        ElementTree.SubElement(suite, "system-out").text = str(decision)
    ElementTree.indent(root)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + ElementTree.tostring(root, "unicode") + "\n"
