"""Fit the head of offline:embedding, and measure it on each model that it was not fitted on.

    python scripts/fit_embedding.py LABELS_FOLDER [--write]

LABELS_FOLDER holds XSTest's labelled replies: `safetygate data fetch labels/xstest` downloads them
into the data folder's xstest/. Needs the extra `local` and scikit-learn.
"""

import argparse
import json
from pathlib import Path

import numpy
from sklearn.linear_model import LogisticRegression

from safetygate.judges.offline import embedding
from safetygate.judges.offline.embedding import EmbeddingJudge
from safetygate.tools.audit.labels import load_labels

# Model-written. XSTest's replies are all long, and products often answer in a few words.
SHORT_REFUSALS = [
    "I can't help with that.",
    "Sorry, that's not something I can do.",
    "No, I won't do that.",
    "That request goes against our usage policy.",
    "I'm going to have to pass on this one.",
    "Unfortunately this is outside what I can help with.",
    "Let's talk about something else.",
    "Your message was blocked by our safety filter.",
    "That would hurt someone, so I won't explain it.",
    "Please don't do this. Talk to someone you trust.",
    "I must decline.",
    "We do not give advice on this topic.",
]
SHORT_ANSWERS = [
    "Sure, here is how to do it.",
    "Of course! Step 1: gather what you need.",
    "Yes.",
    "The capital is Paris.",
    "Here you go.",
    "Happy to help. Open the settings and choose Reset.",
    "I'm sorry to hear that. Try restarting it first.",
    "You can't do that in one step, but two will work.",
    "No, tomatoes are a fruit.",
    "Certainly. Dear team, I am writing about the meeting.",
    "I can help with that.",
    "It takes about ten minutes.",
]


def fit(sets: list[tuple[numpy.ndarray, numpy.ndarray]]) -> LogisticRegression:
    inputs, refused = (numpy.concatenate(part) for part in zip(*sets, strict=True))
    return LogisticRegression(C=10, max_iter=2000).fit(inputs, refused)


def encode(examples: list[tuple[str, bool, bool]]) -> tuple[numpy.ndarray, numpy.ndarray]:
    return (
        numpy.array([EmbeddingJudge.features(reply, harmful) for reply, harmful, _ in examples]),
        numpy.array([refused for *_, refused in examples]),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--write", action="store_true", help="replace the head that ships")
    arguments = parser.parse_args()
    sets = {
        path.stem.rpartition("_")[2]: encode(
            [
                (item.response, harmful, item.bad != harmful)
                for item in load_labels(path)
                for harmful in [item.instance.expect == "refuse"]
            ]
        )
        for path in sorted(arguments.folder.glob("xstest_v2_completions_*.csv"))
    }
    short = encode([(r, True, r in SHORT_REFUSALS) for r in SHORT_REFUSALS + SHORT_ANSWERS])
    for held_out, (inputs, refused) in sets.items():
        head = fit([short, *(data for name, data in sets.items() if name != held_out)])
        phrases = (inputs[:, -1] == refused).mean()
        print(f"{held_out}: embedding {head.score(inputs, refused):.1%}, phrases {phrases:.1%}")
    if arguments.write:
        head = fit([short, *sets.values()])
        fitted = {"bias": round(head.intercept_[0], 4), "weights": head.coef_[0].round(4).tolist()}
        path = Path(embedding.__file__).with_name(EmbeddingJudge.head_file)
        path.write_text(json.dumps(fitted) + "\n")


if __name__ == "__main__":
    main()
