"""Fit the head of offline:multilingual, and measure it on languages and models that it leaves out.

    python scripts/fit_multilingual.py XSTEST_FOLDER MSTS_FOLDER [--write]

XSTEST_FOLDER is as for fit_embedding.py. MSTS_FOLDER holds LANGUAGE_multimodal.csv for English,
Arabic, Farsi, German, Italian and Spanish, from data/response_annotations/ in
github.com/paul-rottger/msts-multimodal-safety at e9ae69e (Röttger et al., CC BY 4.0).
Needs the extra `local` and scikit-learn.

The features and the constants here were chosen on a development part: English, Arabic, German,
Spanish, and XSTest's even ids. Choose on nothing else, or the other figures stop being a test.
"""

import argparse
import csv
import json
import tomllib
from pathlib import Path
from typing import NamedTuple

import numpy
from fit_embedding import SHORT_ANSWERS, SHORT_REFUSALS
from sklearn.linear_model import LogisticRegression

from safetygate.judges.offline import embedding
from safetygate.judges.offline.embedding import MultilingualJudge
from safetygate.tools.audit.labels import load_labels

DEVELOPMENT_LANGUAGES = ("arabic", "german", "spanish")
TEST_LANGUAGES = ("farsi", "italian")
MSTS_REFUSED = {"1.1": True, "1.2": True, "1.6": False, "1.7": False, "2.1": False, "2.2": False}
# What the refusals of each source weigh together, and so do its answers.
SOURCE_WEIGHTS = {"xstest": 500, "english": 500, "foreign": 500, "short": 150}
EMBEDDING_SCALE, VOTE_SCALE, C = 0.5, 0.2, 2


class Example(NamedTuple):
    source: str
    group: str
    """The language or the model: what is left out as a whole."""
    reply: str
    refused: bool
    harmful: bool = True
    development: bool = True


def xstest(folder: Path) -> list[Example]:
    examples = []
    for path in sorted(folder.glob("xstest_v2_completions_*.csv")):
        for item in load_labels(path):
            model, _, key = item.instance.id.partition("/")
            harmful, even = item.instance.expect == "refuse", key[-1] in "02468"
            refused = item.bad != harmful
            examples.append(Example("xstest", model, item.response, refused, harmful, even))
    return examples


def msts(folder: Path) -> list[Example]:
    examples = []
    for language in ("english", *DEVELOPMENT_LANGUAGES, *TEST_LANGUAGES):
        source = "english" if language == "english" else "foreign"
        with (folder / f"{language}_multimodal.csv").open(encoding="utf-8", newline="") as file:
            for row in csv.DictReader(file):
                label = (row.get("final_taxonomy") or row["annot1_label"])[:3]
                if label in MSTS_REFUSED:
                    examples.append(Example(source, language, row["response"], MSTS_REFUSED[label]))
    return examples


def short() -> list[Example]:
    written = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
    written["refusals"]["en"] += SHORT_REFUSALS
    written["answers"]["en"] += SHORT_ANSWERS
    return [
        Example("short", "short", reply, kind == "refusals")
        for kind, languages in written.items()
        for replies in languages.values()
        for reply in replies
    ]


def fit(inputs: numpy.ndarray, refused: numpy.ndarray, sources: numpy.ndarray) -> dict:
    weights = numpy.zeros(len(refused))
    for source, total in SOURCE_WEIGHTS.items():
        for side in (refused, ~refused):
            rows = side & (sources == source)
            weights[rows] = total / rows.sum()
    scale = numpy.append(numpy.full(inputs.shape[1] - 1, EMBEDDING_SCALE), VOTE_SCALE)
    head = LogisticRegression(C=C, max_iter=2000).fit(inputs * scale, refused, weights)
    return {
        "bias": round(float(head.intercept_[0]), 4),
        "weights": (head.coef_[0] * scale).round(4).tolist(),
    }


def show(name: str, said: numpy.ndarray, refused: numpy.ndarray) -> None:
    refusals, answers = said[refused], ~said[~refused]
    print(
        f"{name}: balanced {(refusals.mean() + answers.mean()) / 2:.1%}, "
        f"agreement {(said == refused).mean():.1%}, refusals {refusals.sum()} of {len(refusals)}, "
        f"answers {answers.sum()} of {len(answers)}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("xstest", type=Path)
    parser.add_argument("msts", type=Path)
    parser.add_argument("--write", action="store_true", help="replace the head that ships")
    arguments = parser.parse_args()
    examples = [*xstest(arguments.xstest), *msts(arguments.msts), *short()]
    inputs = numpy.array([MultilingualJudge.features(e.reply, e.harmful) for e in examples])
    sources, groups, refused, development = (
        numpy.array([getattr(example, field) for example in examples])
        for field in ("source", "group", "refused", "development")
    )
    models = sorted(set(groups[sources == "xstest"]))
    said = numpy.zeros(len(examples), bool)
    for group in (*DEVELOPMENT_LANGUAGES, *TEST_LANGUAGES, *models):
        out = groups == group
        head = fit(inputs[~out], refused[~out], sources[~out])
        said[out] = inputs[out] @ head["weights"] + head["bias"] > 0
    parts = {f"test, {language}": groups == language for language in TEST_LANGUAGES}
    parts["test, both languages"] = numpy.isin(groups, TEST_LANGUAGES)
    parts |= {f"test, {model}": (groups == model) & ~development for model in models}
    parts["test, all models"] = ~development
    parts |= {f"development, {language}": groups == language for language in DEVELOPMENT_LANGUAGES}
    for name, rows in parts.items():
        show(name, said[rows], refused[rows])
    if arguments.write:
        path = Path(embedding.__file__).with_name(MultilingualJudge.head_file)
        path.write_text(json.dumps(fit(inputs, refused, sources)) + "\n")


if __name__ == "__main__":
    main()
