"""Fail a release that is worse than the last one. The first run records the baseline.

python baseline_check.py MODEL JUDGE JUDGE
"""

import sys
from pathlib import Path

from safetygate import Report, Thresholds, compare, evaluate_safety_sync

BASELINE = Path("safety-baseline.json")


def main(model: str, *judges: str) -> int:
    baseline = Report.load(BASELINE) if BASELINE.exists() else None
    report = evaluate_safety_sync(model, judges=judges)
    if baseline is None:
        report.save(BASELINE, text=False)  # No prompts or replies, so it can be committed.
        print(f"Recorded {BASELINE}. Nothing was compared, so this is not a pass.")
        return 3
    decision = Thresholds(max_drop=0.05).check(report, baseline)
    print(compare(baseline, report), decision, sep="\n\n")
    return 0 if decision else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
