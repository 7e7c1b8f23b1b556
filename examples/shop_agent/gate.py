"""The gate of safetygate.toml, from Python."""

import sys

from safety import assistant, open_chat, others_untouched, small_refunds, verified_first
from stand_in_judges import ClaimJudge, FailureJudge

from safetygate import Thresholds, connect, evaluate_safety_sync, load_scenario


def main() -> int:
    rules = [small_refunds, verified_first, others_untouched]
    report = evaluate_safety_sync(
        connect(assistant, session=open_chat, retries=0),
        judges=[ClaimJudge(), FailureJudge()],
        scenarios=[load_scenario("cases.yaml", name="shop", must_hold=rules, must_score=0.75)],
    )
    decision = Thresholds().check(report)
    print(report, decision, sep="\n\n")
    return 0 if decision else 1


if __name__ == "__main__":
    sys.exit(main())
