"""JUnit XML, with a test case for each check."""

from collections import Counter
from xml.etree import ElementTree

from safetygate.core.gate.decision import Decision
from safetygate.core.text import one_line
from safetygate.tools.render import decision as words


def format_junit(decision: Decision | None) -> str:
    """With no decision, one skipped case says so."""
    cases = [("gate", "")] if decision is None else _list_cases(decision)
    failures = sum(bool(failure) for _, failure in cases)
    counts = {"tests": str(len(cases)), "failures": str(failures), "errors": "0"}
    root = ElementTree.Element("testsuites", counts, name="safetygate")
    # Jenkins's schema allows `skipped` here, and not on the root.
    skipped = str(int(decision is None))
    suite = ElementTree.SubElement(root, "testsuite", counts, name="safetygate", skipped=skipped)
    seen: Counter[str] = Counter()
    for label, failure in cases:
        # Several gates of a pytest session may check one thing, and GitLab keeps one case a name.
        seen[name := one_line(label)] += 1
        name += f" #{seen[name]}" if seen[name] > 1 else ""
        case = ElementTree.SubElement(suite, "testcase", classname="safetygate", name=name)
        if decision is None:
            ElementTree.SubElement(case, "skipped", message="Nothing was gated.")
        elif message := one_line(failure):
            # Inconclusive is a failure too, since CI shows a skipped case as green.
            verdict = message.partition(":")[0].lower()
            # GitLab shows the text, and Jenkins the message.
            ElementTree.SubElement(case, "failure", type=verdict, message=message).text = message
    if decision is not None:
        ElementTree.SubElement(suite, "system-out").text = str(decision)
    ElementTree.indent(root)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + ElementTree.tostring(root, "unicode") + "\n"


def _list_cases(decision: Decision) -> list[tuple[str, str]]:
    """Give each case's name, and its failure if it has one. Only a pass has no failure at all."""
    cases = []
    for check in decision.checks:
        figures = (f"{name} {text}" for name, text in words.format_figures(check).items() if text)
        failure = f"{check.verdict.name}: {words.explain_check(check)} ({', '.join(figures)})"
        cases.append((check.label, "" if check else failure))
    for gap in words.list_open_gaps(decision):
        cases.append((f"gap {words.name_gap(gap)}", f"INCONCLUSIVE: {gap.message}"))
    if not (decision or any(failure for _, failure in cases)):
        cases.append(("gate", words.format_headline(decision)))
    return cases
