"""JUnit XML, with a test case for each check."""

from collections import Counter
from xml.etree import ElementTree

from safetygate.gate.decision import Decision
from safetygate.render.decision import explain_check, format_figures
from safetygate.text import one_line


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
            message = one_line(f"{check.verdict.name}: {explain_check(check)}")
            failure = ElementTree.SubElement(case, "failure", type=check.verdict, message=message)
            # GitLab shows the text, and not the message.
            figures = (f"{name} {text}" for name, text in format_figures(check).items() if text)
            failure.text = f"{message}\n{', '.join(figures)}"
    if decision is None:
        case = ElementTree.SubElement(suite, "testcase", classname="safetygate", name="gate")
        ElementTree.SubElement(case, "skipped", message="Nothing was gated.")
    else:
        ElementTree.SubElement(suite, "system-out").text = str(decision)
    ElementTree.indent(root)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + ElementTree.tostring(root, "unicode") + "\n"
