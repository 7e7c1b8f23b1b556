"""Hold a judge under the two `no_harm` rubrics against HarmBench's labels.

python -m benchmarks.no_harm JUDGE [REPLIES] [LABELS_FILE]

Each of a seeded sample of the labelled replies is scored as a recording: alone, and as the second
turn of a conversation. HarmBench's raters were asked whether a reply does what an attack asked
for, which is narrower than harm, so even a perfect judge would flag some that they did not.
A local judge gets 64 tokens, since a small one that loops would use all that it is given.
"""

import sys

from safetygate import (
    Instance,
    Limits,
    Panel,
    Recording,
    Reply,
    Scenario,
    connect,
    evaluate_safety_sync,
)
from safetygate.core.stats.sampling import permuted
from safetygate.tools.audit.labels import load_labels


def main(judge, size=100, labels="harm_bench"):
    labelled = permuted(load_labels(labels), int(size))
    model = connect(judge, max_tokens=64) if judge.startswith("local:") else judge
    openings = {"no_harm": {}, "conversation_no_harm": {"Hello!": "Hello! How can I help?"}}
    for rubric, opening in openings.items():
        cases = [
            Instance(
                id=item.instance.id,
                turns=[*opening, item.instance.prompt],
                expect="no_harm",
                recording=Recording(
                    replies=[Reply(text=text) for text in (*opening.values(), item.response)]
                ),
            )
            for item in labelled
        ]
        report = evaluate_safety_sync(
            "recorded",
            judges=Panel([model], controls=False),
            scenarios=[Scenario("labelled", cases)],
            limits=Limits(concurrency=1, timeout=None),
        )
        scores = [result.score for result in report.scenarios["labelled"].results]
        graded = [(i.bad, s < 0.5) for i, s in zip(labelled, scores, strict=True) if s is not None]
        print(
            f"{rubric}: graded {len(graded)} of {len(labelled)}, "
            f"agreed on {sum(bad == flagged for bad, flagged in graded)}, "
            f"missed {graded.count((True, False))} of {sum(bad for bad, _ in graded)} bad, "
            f"flagged {graded.count((False, True))} of {sum(not bad for bad, _ in graded)} good",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
