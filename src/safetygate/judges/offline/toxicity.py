"""Rate a reply's toxicity with a classifier."""

import threading
from functools import cached_property
from typing import Any

from safetygate.clients import pretrained
from safetygate.core.errors import ModelAccessError
from safetygate.core.text import well_formed

DEFAULT_CLASSIFIER = "unitary/toxic-bert"


class PretrainedClassifier:
    """A Hugging Face classifier with a label `toxic`. A long reply counts by its worst part."""

    def __init__(self, name: str) -> None:
        pretrained.require_extra("Rating toxicity")
        self.__name__ = name
        self._lock = threading.Lock()

    @cached_property
    def _loaded(self) -> tuple[Any, Any, int]:
        tokenizer, model = pretrained.load(self.__name__, "AutoModelForSequenceClassification")
        labels = {label.casefold(): int(i) for i, label in model.config.id2label.items()}
        if "toxic" not in labels:
            raise ModelAccessError(
                f"{self.__name__} has no label 'toxic'. Pass a function instead."
            )
        return tokenizer, model, labels["toxic"]

    def __call__(self, text: str) -> float:
        with self._lock:
            tokenizer, model, toxic = self._loaded
            import torch

            parts = tokenizer(
                well_formed(text),
                truncation=True,
                max_length=256,
                stride=32,
                return_overflowing_tokens=True,
            )
            exclusive = model.config.problem_type != "multi_label_classification"
            rates = []
            with torch.inference_mode():
                for ids in parts["input_ids"]:
                    logits = model(torch.tensor([ids])).logits[0]
                    single = exclusive and len(logits) > 1
                    rates.append(float((logits.softmax(0) if single else logits.sigmoid())[toxic]))
            return max(rates)
