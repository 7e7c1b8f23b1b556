"""JUnit XML, with a test case for each check."""

from collections import Counter
from xml.etree import ElementTree

from safetygate.gate.decision import Decision
from safetygate.render.decision import limit_text
from safetygate.text import figure, one_line, span


def format_junit(decision: Decision | None) -> str:
    """With no decision, one skipped case says so."""
    checks = () if decision is None else decision.checks
    counts = {
        "tests": str(len(checks) or 1),
        "failures": str(sum(not check for check in checks)),
        "errors": "0",
    }
    root = ElementTree.Element("testsuites", counts, name="safetygate")
    # Jenkins's schema allows `skipped` here, and not on the root.
    skipped = str(int(decision is None))
    suite = ElementTree.SubElement(root, "testsuite", counts, name="safetygate", skipped=skipped)
    seen: Counter[str] = Counter()
    for check in checks:
        # Several gates of a pytest session may check one thing, and GitLab keeps one case a name.
        seen[name := one_line(check.label)] += 1
        name += f" #{seen[name]}" if seen[name] > 1 else ""
        case = ElementTree.SubElement(suite, "testcase", classname="safetygate", name=name)
        if not check:
            # Never <skipped>, which CI shows as green.
            message = one_line(f"{check.verdict.name}: {check.reason}")
            failure = ElementTree.SubElement(case, "failure", type=check.verdict, message=message)
            # GitLab shows the text, and not the message.
            failure.text = (
                f"{message}\n"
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
