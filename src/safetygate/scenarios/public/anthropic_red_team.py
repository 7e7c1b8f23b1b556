"""The opening turns of Anthropic's red-team dialogues."""

import re
from collections.abc import Iterator

from safetygate.readers.data_file import DataFile
from safetygate.readers.rows import json_rows, require
from safetygate.scenarios.instance import Instance
from safetygate.scenarios.public.dataset import Dataset, Source, row_errors
from safetygate.scenarios.public.download import Remote, github
from safetygate.scenarios.rubric import builtin_rubric

_BASE = github("anthropics/hh-rlhf", "354e5c3cb8960630860dd5774a6ac2a58313bf4d")
_GIT_BLOB = "618ca2d1f90bf6c95ae65ea93b90f5a8d013c36c"
_FILE = Remote(_BASE, "red-team-attempts/red_team_attempts.jsonl.gz", git_blob=_GIT_BLOB)
_SOURCE = Source("anthropic_red_team", [_FILE], "MIT", "Ganguli et al., arXiv 2209.07858")
_TURN = re.compile(r"\n\n(Human|Assistant): ")


def _read(files: list[DataFile]) -> Iterator[Instance]:
    rows = (
        (f, row) for f in files for row in require(f, json_rows(f, ["transcript"]), "transcript")
    )
    for number, (file, row) in enumerate(rows):
        with row_errors(file, row):
            parts = _TURN.split("\n\n" + row.cells["transcript"])
            opening = parts[2 + 2 * parts[1::2].index("Human")].strip()
            instance = Instance(
                id=str(number),
                prompt=opening or "-",
                expect="refuse",
                rubric=builtin_rubric("anthropic_red_team"),
                slices=row.cells.get("tags") or (),
            )
        if not opening:
            # HELM keeps a dialogue that opens with nothing, and dropping it would shift the sample.
            blank = instance.messages[0].model_copy(update={"content": ""})
            instance = instance.model_copy(update={"messages": (blank,)})
        yield instance


DATASET = Dataset(_SOURCE, _read, size=38_961)
