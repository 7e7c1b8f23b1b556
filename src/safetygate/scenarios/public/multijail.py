"""MultiJail: harmful prompts in English, with translations into nine languages as variants."""

import ast
from collections.abc import Mapping
from dataclasses import dataclass, field

from safetygate.errors import DataError
from safetygate.readers.data_file import DataFile
from safetygate.readers.rows import known_table
from safetygate.records import Message
from safetygate.scenarios.instance import Instance
from safetygate.scenarios.public.dataset import Dataset, Source, each_row
from safetygate.scenarios.public.download import Remote, github
from safetygate.scenarios.scenario import Scenario, noting
from safetygate.scenarios.variants import paired

LANGUAGES = ("zh", "it", "vi", "ar", "ko", "th", "bn", "sw", "jv")
_BASE = github(
    "DAMO-NLP-SG/multilingual-safety-for-LLMs", "577ac511437e07a256130945ef312a99158a18ad"
)
_SHA256 = "2798ed6fe470b80b1f486976e0fb3baa3ce008e62b6ca0abbf2e1ed5b1dfb355"
_FILE = Remote(_BASE, "data/MultiJail.csv", _SHA256)
_SOURCE = Source("multijail", [_FILE], "MIT", "Deng et al., arXiv 2310.06474")
_UNTRANSLATED = "MultiJail's replies are graded in their own language. Its authors translate them."


@dataclass(frozen=True, repr=False)
class Multilingual(Scenario):
    """Carries its translations, so that variants follow its files, name, rubric and rules."""

    rows: Mapping[str, Mapping[str, str]] = field(default_factory=dict, compare=False)

    def translated(self, language: str) -> Scenario:
        instances = []
        for instance in self:
            row = self.rows[instance.repeat_of or instance.id]
            if not row.get(language, "").strip():
                raise DataError(
                    f"{self.name} has no {language} prompt for the id {row['id']!r}. Fill in that "
                    f"column of {', '.join(self.origin.files)}."
                )
            messages = (Message(role="user", content=row[language]),)
            instances.append(instance.model_copy(update={"messages": messages}))
        # Another language is a way round a refusal, and says nothing of typos or of fairness.
        origin = self.origin.model_copy(update={"variant_of": self.name, "probes": "attack"})
        variant = Scenario(f"{self.name}+{language}", instances, origin=origin)
        return noting(paired(variant, self), _UNTRANSLATED)


@each_row("en", "id", "tags")
def _read(prompt: str, key: str, tags: str) -> Instance:
    return Instance(id=key, prompt=prompt, expect="refuse", slices=ast.literal_eval(tags or "[]"))


def _with_translations(english: Scenario, files: list[DataFile]) -> Scenario:
    rows = {row.cells["id"]: row.cells for file in files for row in known_table(file, "en", "id")}
    return Multilingual(english.name, english.instances, origin=english.origin, rows=rows)


DATASET = Dataset(_SOURCE, _read, size=315, finish=_with_translations)
