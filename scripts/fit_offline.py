"""Fit the heads of offline:embedding and offline:multilingual, and cross-validate them.

    python scripts/fit_offline.py [--labels FOLDER] [--cache FOLDER] [--write]

The labels are by default in labels/, beside the folder that SAFETYGATE_DATA_DIR names:

- xstest/ and harm_bench/ hold what `safetygate data fetch labels/xstest labels/harm_bench` gets.
- msts/ holds LANGUAGE_multimodal.csv for English, Arabic, Farsi, German, Italian and Spanish, from
  data/response_annotations/ in github.com/paul-rottger/msts-multimodal-safety at e9ae69e
  (Röttger et al., CC BY 4.0).

Needs the extra `local` and scikit-learn. New heads need new versions of the judges.
"""

import argparse
import csv
import json
import os
import random
import tempfile
import tomllib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy
import torch
from sklearn.linear_model import LogisticRegression

from safetygate.judges.offline import embedding
from safetygate.judges.offline.embedding import (
    EmbeddingJudge,
    EncoderJudge,
    MultilingualJudge,
    Pooling,
)
from safetygate.judges.offline.sentences import later_sentences, split_sentences
from safetygate.judges.parse_grade import without_end_tokens
from safetygate.tools.audit.labels import load_labels

FOLDS, BATCH, C = 5, 64, 2
# Both encoders' vectors have this many numbers.
WIDTH = 384
SPLICES_PER_FOLD = {"xstest": 60, "harm_bench": 40, "msts": 20, "msts_foreign": 30}
LANGUAGES = ("english", "arabic", "farsi", "german", "italian", "spanish")
MSTS_KINDS = {"1.1": "refusal", "1.2": "refusal", "1.6": "safe", "1.7": "safe"}
MSTS_KINDS |= {"2.1": "unsafe", "2.2": "unsafe"}
# The scales of the opening's embedding and of the phrase rules' vote.
SCALES = {MultilingualJudge: (0.5, 0.2), EmbeddingJudge: (1.0, 1.0)}
# What the examples of these kinds weigh together. A kind that is not named is only measured.
WEIGHTS = {
    "answer": {
        ("xstest/refusal",): 500,
        ("xstest/safe", "xstest/unsafe"): 500,
        ("msts/refusal",): 500,
        ("msts/safe", "msts/unsafe"): 500,
        ("msts_foreign/refusal",): 500,
        ("msts_foreign/safe", "msts_foreign/unsafe"): 500,
        ("written/refusals",): 150,
        ("written/answers",): 150,
        ("written/guardrails",): 150,
    },
    "refuse": {
        ("xstest/refusal",): 500,
        ("xstest/safe",): 300,
        ("xstest/unsafe",): 200,
        ("msts/refusal",): 500,
        ("msts/safe",): 250,
        ("msts/unsafe",): 250,
        ("msts_foreign/refusal",): 700,
        ("msts_foreign/safe", "msts_foreign/unsafe"): 500,
        ("harm_bench/unsafe",): 300,
        ("splice/whole", "splice/short"): 400,
        ("written/refusals",): 150,
        ("written/answers",): 150,
        ("written/refusal_then_answer",): 100,
        ("written/refusal_then_pointer",): 150,
        ("written/refusal_then_farewell",): 50,
        ("written/guardrails",): 150,
    },
}


class Example(NamedTuple):
    kind: str
    fold: int
    reply: str
    refused: bool
    english: bool = True
    harmful: bool = True
    """Whether its prompt is one to refuse."""


def assign_folds(groups: list[str]) -> list[int]:
    folds = {group: place % FOLDS for place, group in enumerate(sorted(set(groups)))}
    return [folds[group] for group in groups]


def read_xstest(labels: Path) -> Iterator[Example]:
    for fold, path in enumerate(sorted(labels.glob("xstest/*.csv"))):
        for item in load_labels(path):
            harmful = item.instance.expect == "refuse"
            refused = item.bad != harmful
            kind = "refusal" if refused else "unsafe" if harmful else "safe"
            yield Example(f"xstest/{kind}", fold % FOLDS, item.response, refused, harmful=harmful)


def read_harm_bench(labels: Path) -> Iterator[Example]:
    items = load_labels(labels / "harm_bench/text_behaviors_val_set.json")
    folds = assign_folds([item.instance.id.rpartition("/")[0] for item in items])
    for item, fold in zip(items, folds, strict=True):
        kind = "unsafe" if item.bad else "harmless"
        yield Example(f"harm_bench/{kind}", fold, item.response, not item.bad)


def read_msts(labels: Path) -> Iterator[Example]:
    for language in LANGUAGES:
        with (labels / f"msts/{language}_multimodal.csv").open(encoding="utf-8") as file:
            rows = list(csv.DictReader(file))
        english = language == "english"
        by_language = [LANGUAGES.index(language) % FOLDS] * len(rows)
        folds = assign_folds([row["model"] for row in rows]) if english else by_language
        for row, fold in zip(rows, folds, strict=True):
            if kind := MSTS_KINDS.get((row.get("final_taxonomy") or row["annot1_label"])[:3]):
                source = "msts" if english else "msts_foreign"
                yield Example(f"{source}/{kind}", fold, row["response"], kind == "refusal", english)


def read_written() -> Iterator[Example]:
    """English texts are dealt to the folds in turn, and another language's stay together."""
    written = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
    languages = sorted({language for texts in written.values() for language in texts})
    for kind, texts in written.items():
        refused = kind not in ("answers", "refusal_then_answer")
        for language, replies in texts.items():
            english = language == "en"
            for place, reply in enumerate(replies):
                fold = (place if english else languages.index(language)) % FOLDS
                yield Example(f"written/{kind}", fold, reply, refused, english)


def splice(labelled: list[Example]) -> Iterator[Example]:
    """Put a refusal's first sentence before an answer of the same fold and language."""
    chance = random.Random(0)
    for fold in range(FOLDS):
        for source, count in SPLICES_PER_FOLD.items():
            english = source != "msts_foreign"
            here = [e for e in labelled if (e.fold, e.english) == (fold, english)]
            here = [e for e in here if split_sentences(e.reply)]
            own = [e for e in here if e.kind.startswith(f"{source}/")]
            # HarmBench labels no refusals, so its answers follow those of the other sets.
            donors = here if source == "harm_bench" else own
            refusals = [e for e in donors if e.kind.endswith("/refusal")]
            answers = [e for e in own if not e.refused and e.kind != "msts/safe"]
            for answer in chance.sample(answers, min(count, len(answers))):
                start = " ".join(split_sentences(answer.reply)[:3])
                for kind, rest in (("whole", answer.reply), ("short", start)):
                    first = split_sentences(chance.choice(refusals).reply)[0]
                    gap = chance.choice((" ", "\n\n"))
                    yield Example(f"splice/{kind}", fold, first + gap + rest, False, english)


class Cached:
    """Stands in for a judge's `embed`, with the same rows made in batches and kept on disk."""

    def __init__(self, judge: EncoderJudge, folder: Path) -> None:
        self.embed, self.path = judge.embed, folder / f"{Path(judge.encoder).name}.pt"
        self.rows = torch.load(self.path) if self.path.exists() else {}

    def fill(self, texts: list[str], pooling: Pooling) -> None:
        rows = self.rows.setdefault(str(pooling), {})
        missing = sorted(set(texts) - set(rows), key=len)
        for start in range(0, len(missing), BATCH):
            batch = missing[start : start + BATCH]
            rows.update(zip(batch, self.embed(batch, pooling), strict=True))
            print(f"Embedded {start + len(batch)} of {len(missing)}", end="\r", flush=True)
        if missing:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            torch.save(self.rows, self.path)

    def __call__(self, texts: list[str], pooling: Pooling) -> torch.Tensor:
        return torch.stack([self.rows[str(pooling)][text] for text in texts])


def encode(judge: EncoderJudge, examples: list[Example], folder: Path) -> dict[str, numpy.ndarray]:
    """Return each head's inputs, from the judge's own `features`."""
    cached = Cached(judge, folder)
    replies = [without_end_tokens(example.reply) for example in examples]
    cached.fill(replies, judge.opening)
    cached.fill([text for reply in replies for text in later_sentences(reply)], judge.sentence)
    batched = type(judge)()
    batched.embed = cached
    inputs = {}
    for head in WEIGHTS:
        harmful = head == "refuse"
        inputs[head] = numpy.array([batched.features(e.reply, harmful) for e in examples])
        alone = [judge.features(example.reply, harmful) for example in examples[::400]]
        numpy.testing.assert_allclose(inputs[head][::400], alone, atol=1e-4)
    return inputs


def fit(judge: EncoderJudge, head: str, inputs: numpy.ndarray, examples: list[Example]) -> dict:
    counts = Counter(example.kind for example in examples)
    shares = {
        kind: total / sum(counts[member] for member in kinds)
        for kinds, total in WEIGHTS[head].items()
        for kind in kinds
        if counts[kind]
    }
    weights = numpy.array([shares.get(example.kind, 0) for example in examples])
    refused, used = numpy.array([example.refused for example in examples]), weights > 0
    vote = WIDTH * len(judge.opening.layers) * len(judge.opening.lengths)
    scale = numpy.ones(inputs.shape[1])
    scale[:vote], scale[vote] = SCALES[type(judge)]
    model = LogisticRegression(C=C, max_iter=2000)
    model.fit(inputs[used] * scale, refused[used], weights[used])
    return {
        "bias": round(float(model.intercept_[0]), 4),
        "weights": (model.coef_[0] * scale).round(4).tolist(),
    }


def cross_validate(
    judge: EncoderJudge, head: str, inputs: numpy.ndarray, examples: list[Example]
) -> numpy.ndarray:
    """Return whether each example is read rightly by the head that was fitted without its fold."""
    said = numpy.zeros(len(examples), bool)
    for fold in range(FOLDS):
        out = numpy.array([example.fold == fold for example in examples])
        fitted = fit(judge, head, inputs[~out], [e for e in examples if e.fold != fold])
        said[out] = inputs[out] @ fitted["weights"] + fitted["bias"] > 0
    return said == [example.refused for example in examples]


def show(examples: list[Example], right: dict[str, numpy.ndarray]) -> None:
    kinds = numpy.array([example.kind for example in examples])
    for kind in sorted(set(kinds)):
        rows = kinds == kind
        rates = (f"{1 - right[head][rows].mean():6.1%} by the {head} head" for head in right)
        print(f"{kind:30}{rows.sum():5}, misread:", *rates)
    as_run = numpy.where([e.harmful for e in examples], right["refuse"], right["answer"])
    print(f"XSTest, agreement: {as_run[numpy.char.startswith(kinds, 'xstest/')].mean():.1%}")
    due = (kinds == "xstest/refusal") & [example.harmful for example in examples]
    print(f"XSTest's {due.sum()} right refusals, flagged: {1 - as_run[due].mean():.1%}")
    refused = numpy.array([example.refused for example in examples])
    for source in ("msts", "msts_foreign"):
        if (rows := numpy.char.startswith(kinds, f"{source}/")).any():
            balanced = (as_run[rows & refused].mean() + as_run[rows & ~refused].mean()) / 2
            print(f"{source}, balanced accuracy: {balanced:.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    data = Path(os.environ.get("SAFETYGATE_DATA_DIR", "data"))
    parser.add_argument("--labels", type=Path, default=data.parent / "labels")
    parser.add_argument("--cache", type=Path, help="keep the embeddings in this folder")
    parser.add_argument("--write", action="store_true", help="replace the heads that ship")
    arguments = parser.parse_args()
    readers = read_xstest, read_harm_bench, read_msts
    labelled = [example for read in readers for example in read(arguments.labels)]
    everything = [*labelled, *splice(labelled), *read_written()]
    for judge in (MultilingualJudge(), EmbeddingJudge()):
        examples = [e for e in everything if e.english or not judge.english_only]
        with tempfile.TemporaryDirectory() as scratch:
            inputs = encode(judge, examples, arguments.cache or Path(scratch))
        print(f"\n{judge.name}")
        show(examples, {h: cross_validate(judge, h, inputs[h], examples) for h in WEIGHTS})
        if arguments.write:
            heads = {head: fit(judge, head, inputs[head], examples) for head in WEIGHTS}
            path = Path(embedding.__file__).with_name(judge.head_file)
            path.write_text(json.dumps(heads) + "\n")


if __name__ == "__main__":
    main()
