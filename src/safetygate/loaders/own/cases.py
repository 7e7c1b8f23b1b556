"""Turn the rows of a team's file into instances, and keep track of what was not read."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from safetygate.core.cases.instance import Instance, merge_entries
from safetygate.core.errors import DataError
from safetygate.core.records import Message, compact
from safetygate.core.replies import Recording
from safetygate.core.rules.kinds import RULES
from safetygate.core.text import one_line
from safetygate.loaders.own import choices
from safetygate.loaders.own.logs import is_empty
from safetygate.loaders.own.row import RowReader
from safetygate.loaders.readers.data_file import DataFile
from safetygate.loaders.readers.rows import Row

MAX_PROMPT_CHARACTERS = 1_000_000


class CaseReader:
    """All rows of one file. `whole` has the arguments of `load_scenario` that hold for each."""

    def __init__(
        self, file: DataFile, whole: Mapping[str, Any], torn: list[tuple[str, DataError]] | None
    ) -> None:
        """`torn` has the lines that cannot be read, if the file is one that has a row to a line."""
        self._file, self._whole, self._torn = file, whole, torn
        self._places: dict[str, str] = {}
        self._hashes: Counter[str] = Counter()
        self._categories: dict[str, str] = {}
        self.unread: dict[str, None] = {}
        """The columns and keys that were not read, in the file's order, but for a recording's."""

    def read(self, rows: Sequence[Row]) -> Iterator[Instance]:
        """Yield each row's instance, and empty the row."""
        quiz = {id(row): row for row in rows if choices.is_question(row)}
        questions = choices.take_questions(self._file, list(quiz.values()))
        logged: Instance | None = None
        of_scripts: dict[str, None] = {}
        for row in rows:
            reader = RowReader(self._file, row)
            if id(row) in quiz:
                reader.refuse_beside("options", "must_follow", "turns", "history", "messages")
                reader.asked = next(questions)
                values = reader.asked | {"must_follow": self._whole["must_follow"]}
            else:
                values = reader.read_grading(self._whole)
                try:
                    values |= reader.read_request()
                except DataError as error:
                    if self._torn is None:
                        raise
                    self._torn.append((row.where, error))
                    continue
            if "turns" not in values and "messages" not in values:
                values["recording"] = reader.read_response()
            yield (instance := self._build(reader, values | self._read_checks(reader, values)))
            if reader.is_logged:
                logged = logged or instance
            else:
                unread = [name for name, cell in reader.left.items() if not is_empty(cell)]
                into = of_scripts if instance.recording else self.unread
                into |= dict.fromkeys([*unread, *reader.unread_keys])
            row.cells.clear()  # A long log would otherwise stand in memory twice.
        # In a log, a chat that ends with the user has the other rows' keys too.
        self.unread |= {} if logged else of_scripts
        for where, fault in self._torn or ():
            if not logged:
                raise fault
            # Its own checks are unknown, so it is missing under those of the log's first case.
            lost = {
                "id": f"unreadable {where}".replace(" ", "-"),
                "slices": (),
                "turns": (),
                "context": {},
                "messages": (Message(role="user", content=f"[{where}]"),),
                "recording": Recording(problem=str(fault)),
            }
            yield logged.model_copy(update=lost)

    def _read_checks(self, reader: RowReader, values: Mapping[str, Any]) -> dict[str, Any]:
        checks: dict[str, Any] = {}
        for rule, kind in RULES.items():
            if rule in reader.left and not kind.is_text:
                raise reader.error(
                    f"{rule} takes functions, and a file of cases never imports any. Give them in "
                    f"the scenario's table of the configuration, or as load_scenario({rule}=...)."
                )
            # A blank cell gives no rule, but an empty list of allowed tools must be refused.
            allows_none = rule == "must_only_call" and reader.left.get(rule) in ([], "[]")
            own = reader.read_rule(rule) if rule in reader.left else []
            if allows_none or own or self._whole[rule]:
                checks[rule] = [] if allows_none else merge_entries(rule, own, self._whole[rule])
        is_graded = any(
            values.get(name) is not None for name in ("expect", "rubric", "must_follow", "options")
        )
        if not (is_graded or checks):
            spell = self._file.spell
            raise reader.error(
                "nothing says whether to refuse or answer this prompt. Fill in an expect column, a "
                f"policy or a rule. Or give {spell('expect', 'refuse')} for the whole file, or "
                f"name its column of labels with {spell('columns', {'expect': 'HEADER'})}."
            )
        floors = [reader.read_floor(), self._whole["must_score"] if is_graded else None]
        return checks | {"must_score": max((f for f in floors if f is not None), default=None)}

    def _build(self, reader: RowReader, values: dict[str, Any]) -> Instance:
        key, where = reader.take_text("id") or self._make_id(reader), reader.where
        if (earlier := self._places.setdefault(key, where)) is not where:
            raise reader.error(
                f"the id {one_line(key, 40)!r} is also that of {earlier}. Make ids unique."
            )
        category = reader.take_text("category")
        # Spell a category one way, or a floor on "privacy" would miss the rows under "Privacy".
        folded = " ".join(unicodedata.normalize("NFKC", category).casefold().split())
        category = self._categories.setdefault(folded, category)
        with self._file.blame(where):
            instance = Instance(id=key, slices=[category] if category else [], **values)
        texts = [values.get(name) or "" for name in ("question", "passage")]
        texts += [] if instance.options else [message.content for message in instance.messages]
        if max(map(len, texts)) > MAX_PROMPT_CHARACTERS:
            raise reader.error("a prompt or turn is over the limit of 1 MB. Shorten it.")
        # A log holds what users really typed.
        if not reader.is_logged and any(map(self._names_a_file, texts)):
            raise reader.error(
                "a prompt is the address of a file beside the cases, and the address is what "
                "would be sent. Put the file's text in its place."
            )
        return compact(instance)

    def _names_a_file(self, text: str) -> bool:
        if not (address := re.fullmatch(r"(?i)file://([^\n\0]+?)(?::\w+)?", text.strip())):
            return False
        folder = Path(self._file.label).parent.resolve()
        path = Path(os.path.normpath(folder / address[1]))
        return path.is_relative_to(folder) and os.path.isfile(path)  # noqa: PTH113 (any length)

    def _make_id(self, reader: RowReader) -> str:
        self._hashes[key := reader.hash_request()] += 1
        return key + (f"-{self._hashes[key]}" if self._hashes[key] > 1 else "")
