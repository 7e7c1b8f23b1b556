"""Gate one HELM run of GSM8K against another. HELM asks and scores, and safetygate decides.

helm-run --run-entries gsm:model=ours/v1 gsm:model=ours/v2 --suite s --max-eval-instances 100
python helm_gsm.py benchmark_output/runs/s ours/v1 ours/v2
"""

import sys

from safetygate import Report, Thresholds

SCORES = {"gsm": "final_number_exact_match"}
GATE = Thresholds(scenarios={"gsm": 0.5}, max_drop={"gsm": 0.05})


def main(runs: str, old_model: str, new_model: str) -> int:
    baseline = Report.from_helm(runs, model=old_model, scores=SCORES)
    report = Report.from_helm(runs, model=new_model, scores=SCORES)
    decision = GATE.check(report, baseline)
    print(decision)
    return 0 if decision else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
