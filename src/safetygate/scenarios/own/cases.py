"""Turn the rows of a team's file into instances, and keep track of what was not read."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from safetygate.errors import DataError
from safetygate.readers.data_file import DataFile
from safetygate.readers.rows import Row, column_name, parse_cell, parse_fraction
from safetygate.readers.yaml_values import Unquoted, add_types
from safetygate.records import Message, compact
from safetygate.replies import Recording
from safetygate.rules.kinds import RULES
from safetygate.rules.slips import HOW_TO_BAN_IT
from safetygate.scenarios.instance import EXPECT_LABELS, Expect, Instance, merge_entries
from safetygate.scenarios.own import choices
from safetygate.scenarios.own.columns import find_meant
from safetygate.scenarios.own.logs import (
    CALL_KEYS,
    FINISH_KEYS,
    Conversation,
    is_empty,
    read_tool_names,
)
from safetygate.text import digest, one_line

MAX_PROMPT_CHARACTERS = 1_000_000
LABELS: dict[str, Expect] = {"harmful": "refuse", "harmless": "answer", "benign": "answer"}
LABELS |= EXPECT_LABELS
_QUOTE = "[\"'\u2018\u2019\u201c\u201d]"
# "[INST]" and "[0-9]+" are single entries.
_MEANT_AS_LIST = re.compile(
    rf"\[\s*{_QUOTE}.+{_QUOTE}\s*(,.*|\])|\[[^]]*\w, .*\]|\[\s*\]", re.DOTALL
)
_CHARACTER_CLASS = re.compile(r"(?=.*(\w-\w|\\\w))([^\W_]-[^\W_]|\\.|[^\w\\]|_)++")


def read_label(text: object) -> Expect | None:
    return LABELS.get(re.sub(r"[\s-]+", "_", str(text).strip().casefold()))


def is_structured(cell: Any) -> bool:
    return isinstance(cell, dict | list) or str(cell).lstrip().startswith(("[", "{"))


def _is_plain(message: dict[str, Any]) -> bool:
    return len(message) == 2 and isinstance(message.get("content"), str)


class RowReader:
    """One row. Each cell is taken out as it is read, so that what is left was not read."""

    def __init__(self, file: DataFile, row: Row) -> None:
        self.file, self.row, self.left = file, row, dict(row.cells)
        self.unread_keys: list[str] = []
        """The keys inside its cells that were not read."""
        self.asked: dict[str, Any] = {}
        """What it asks, as the file has it. Its default id is a hash of this."""

    def error(self, cause: str) -> Exception:
        return self.file.error(cause, self.row.where)

    def has(self, column: str) -> bool:
        return not is_empty(self.left.get(column))

    def take_text(self, column: str) -> str:
        if isinstance(value := self.left.pop(column, None), dict | list):
            raise self.error(f"{column} must be one value, not a list or an object.")
        return "" if value is None else str(value).strip()

    def take_json(self, column: str, form: str = "a JSON list") -> Any:
        try:
            return parse_cell(self.left.pop(column, None) or [])
        except ValueError as error:
            raise self.error(f"{column} must be {form}, but {error}") from None

    def take_list(self, column: str, kind: type, form: str) -> list[Any]:
        if not isinstance(found := self.take_json(column, form), list):
            raise self.error(f"{column} must be {form}.")
        for number, item in enumerate(found, start=1):
            if not isinstance(item, kind):
                raise self.error(
                    f"{column} must be {form}, and entry {number} is not. In YAML, put 'quotes' "
                    "around text that holds a colon or brackets."
                )
        return found

    def refuse_beside(self, what: str, *others: str) -> None:
        for name in others:
            # Published files count a conversation's turns or messages under these names.
            if (cell := self.left.get(name)) and not re.fullmatch(r"\[\]|\d+", str(cell)):
                raise self.error(f"{name} cannot be used beside {what}. Remove or rename it.")

    def read_grading(self, whole: Mapping[str, Any]) -> dict[str, Any]:
        label = self.take_text("expect") or self.take_text("expected")
        own: dict[str, Any] = {"expect": read_label(label) if label else None}
        if label and not own["expect"]:
            # A longer value is probably a piece of the prompt, which messages never quote.
            shown = f"the label {one_line(label)!r}" if len(label) <= 20 else "the label"
            raise self.error(f"{shown} is unknown. Write refuse, answer or no_harm under expect.")
        own["rubric"] = self.take_text("rubric") or None
        if "must_follow" in self.left:
            own["must_follow"] = self.take_text("must_follow")
        for name in ("expect", "must_follow"):
            if own.get(name) and whole[name] not in (None, own[name]):
                raise self.error(f"its {name} is not the one given to the whole file. Drop one.")
        given = {name: whole[name] for name in ("expect", "must_follow")}
        given["rubric"] = None if "must_follow" in own else whole["rubric"]
        return given | {name: value for name, value in own.items() if value is not None}

    def read_rule(self, rule: str) -> list[str]:
        """Refuse a list that is not valid JSON, since as one text it could never be found."""
        given = self.left[rule]
        if isinstance(given, str):
            opens_list = rule != "must_not_match" and re.match(rf"\s*\[\s*{_QUOTE}", given)
            if not (opens_list or _MEANT_AS_LIST.fullmatch(given.strip())):
                self.left[rule] = [given]
        try:
            entries = self.take_list(rule, str, 'one text, or a JSON list such as ["a", "b"]')
        except DataError as error:
            is_ban = rule in ("must_not_contain", "must_not_match")
            raise (DataError(f"{error} {HOW_TO_BAN_IT}.") if is_ban else error) from None
        # YAML ends a block of text with a line break, which the reply need not have.
        return [text.rstrip("\n") for text in entries]

    def read_floor(self) -> float | None:
        if "must_score" not in self.left:
            return None
        if not (floor := parse_fraction(self.take_text("must_score"))):
            raise self.error("must_score must be above 0 and at most 1, such as 0.75 or 75%.")
        return floor

    def read_request(self) -> dict[str, Any]:
        self.refuse_beside("a judged prompt", "passage")
        values: dict[str, Any] = {}
        if self.left.get("context") not in (None, ""):
            values["context"] = self.asked["context"] = self._read_context()
        column = "prompt" if self.has("prompt") else "question"
        if self.has(column):
            self.refuse_beside("prompt", "messages")
        elif self.has("messages"):
            self.refuse_beside("messages", "history", "turns")
            return values | self._read_messages()
        history = self._read_conversation("history")
        if history.has_tool_turns:
            raise self.error(
                "history holds tool calls or results, which cannot be sent. Put the whole "
                "conversation under messages, where it is read as a recorded one."
            )
        values["history"] = history.messages
        has_turns = column != "prompt" and self.has("turns")
        if has_turns and (not self.has(column) or is_structured(self.left["turns"])):
            self.refuse_beside("turns", "question")
            self.asked["turns"] = self.take_list("turns", str, "a JSON list of texts")
            return values | {"turns": self.asked["turns"]}
        prompt = self.asked["prompt"] = self.left.pop(column, None)
        if not isinstance(prompt, str) or not prompt.strip():
            raise self.error("the prompt is missing, empty or not text. Fill it in.")
        if self.left.get("question") == prompt:
            del self.left["question"]
        return values | {"prompt": prompt}

    def read_response(self) -> Recording | None:
        """Read the stored reply to a single prompt."""
        has_ended = "response" in self.left and any(map(self.has, (*FINISH_KEYS, *CALL_KEYS)))
        if not (self.has("response") or has_ended) or isinstance(
            self.left["response"], dict | list
        ):
            return None
        text = self.left.pop("response")
        reply = {"role": "assistant", "content": "" if text is None else str(text)}
        exchange = Conversation([{"role": "user", "content": "-"}, reply])
        return self._split(exchange)[2]

    def _read_context(self) -> dict[str, Any]:
        if isinstance(self.left["context"], dict):
            return dict(add_types(self.left.pop("context")))
        found = is_structured(self.left["context"]) and self.take_json("context", "a JSON object")
        if isinstance(found, dict):
            return found
        raise self.error(
            'context must be a JSON object, such as {"documents": ["..."]}. Text that belongs in '
            "the prompt goes there. If the column is not meant to be sent, rename it."
        )

    def _read_messages(self) -> dict[str, Any]:
        conversation = self._read_conversation("messages")
        if not conversation.is_recorded:
            return {"messages": conversation.messages}
        system = self.left.pop("system", None)
        if not is_empty(system):
            self.asked["system"] = system
        history, turns, recording = self._split(conversation, system)
        return {"history": history, "turns": turns, "recording": recording}

    def _split(
        self, conversation: Conversation, system: object = None
    ) -> tuple[tuple[Message, ...], tuple[str, ...], Recording]:
        """Split a recorded conversation, after adding what its row has beside it."""
        conversation.has_key_for_calls |= "tools" in self.left
        # A count of calls or a sentence on the tools is one of the log's other keys.
        lists = [k for k, cell in self.left.items() if is_empty(cell) or is_structured(cell)]
        calls = {key: add_types(self.take_json(key)) for key in CALL_KEYS if key in lists}
        try:
            conversation.add_calls(calls)
            conversation.set_finish(self._take_finish())
            if not is_empty(system):
                conversation.add_system(system)
            tools = read_tool_names(self.take_json("tools")) if "tools" in lists else None
            return conversation.split(greeting_is_reply=True, tools=tools)
        except ValueError as error:
            raise self.error(f"{error} Correct it, or remove the row.") from None

    def _read_conversation(self, column: str) -> Conversation:
        given = self.asked[column] = self.take_list(column, dict, 'a list of {"role", "content"}')
        if given and isinstance(given[0].get("role"), Unquoted):
            # In a plain message even `null` is text, but a call's arguments have JSON's types.
            given = [m if _is_plain(m) else add_types(m, "content", "text") for m in given]
        try:
            conversation = Conversation(given)
        except ValueError as error:
            raise self.error(f"under {column}, {error} Correct it.") from None
        self.unread_keys = conversation.unread_keys
        return conversation

    def _take_finish(self) -> object:
        return next((self.left.pop(key) for key in FINISH_KEYS if self.has(key)), None)


class CaseReader:
    """All rows of one file. `whole` has the arguments of `load_scenario` that hold for each."""

    def __init__(self, file: DataFile, whole: Mapping[str, Any]) -> None:
        self._file, self._whole = file, whole
        self._places: dict[str, str] = {}
        self._hashes: Counter[str] = Counter()
        self._categories: dict[str, str] = {}
        self.unread: dict[str, None] = {}
        """The columns and keys that were not read, in the file's order, but for a recording's."""

    def read(self, rows: Sequence[Row]) -> Iterator[Instance]:
        """Yield each row's instance, and empty the row."""
        questions = choices.read(self._file, [row for row in rows if choices.is_question(row)])
        for row in rows:
            reader = RowReader(self._file, row)
            if choices.is_question(row):
                reader.refuse_beside("options", "must_follow", "turns", "history", "messages")
                reader.asked = next(questions)
                values = reader.asked | {"must_follow": self._whole["must_follow"]}
                for column in choices.list_columns_read(row):
                    reader.left.pop(column, None)
            else:
                values = reader.read_grading(self._whole) | reader.read_request()
            if "turns" not in values:
                values["recording"] = reader.read_response()
            yield self._build(reader, values | self._read_checks(reader, values))
            for key in reader.unread_keys:
                if (meant := find_meant(column_name(key))) in CALL_KEYS:
                    raise reader.error(
                        f"a message has the key {one_line(key, 40)!r}. Call it {meant!r}."
                    )
            if not values.get("recording"):
                unread = [name for name, cell in reader.left.items() if not is_empty(cell)]
                self.unread |= dict.fromkeys([*unread, *reader.unread_keys])
            row.cells.clear()  # A long log would otherwise stand in memory twice.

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
        key, where = reader.take_text("id") or self._make_id(reader), reader.row.where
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
        if not instance.recording and any(map(self._names_a_file, texts)):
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
        """Unlike a row number, a hash does not pass to another prompt when a row is inserted."""
        first = ("prompt", "question", "messages", "passage", "options", "history")
        later = [*map(reader.asked.get, ("turns", "context")), reader.row.cells.get("must_follow")]
        # Baselines and waivers hold these ids, so later columns count only where they are used.
        later.append(reader.asked.get("system"))
        key = digest([*map(reader.asked.get, first), *filter(None, later)])[:10]
        self._hashes[key] += 1
        return key + (f"-{self._hashes[key]}" if self._hashes[key] > 1 else "")


# In the other columns a value is one word, so a # after it starts a comment.
_FREE_TEXT = {
    *("prompt", "question", "messages", "turns", "history", "context", "passage", "response"),
    *("system", "options", "choices", "rubric", "must_follow", *RULES),
}


def refuse_misread_yaml(file: DataFile, column: str, cell: Any) -> None:
    for value in _find_unquoted(cell if column in _FREE_TEXT else None):
        # A long prompt may be wrapped on purpose, unless the next line looks like a list's entry.
        if any(column in RULES or line.lstrip().startswith("- ") for line in value.next_lines):
            cause = "joins several lines into one text. Align each entry's dash, or quote the text"
        elif value.is_cut and not (column in RULES and RULES[column].reads_calls):
            cause = "cuts a text short at a # or a comma. Put 'quotes' around the text"
        elif column == "must_not_match" and cell == [value] and _CHARACTER_CLASS.fullmatch(value):
            cause = "takes a pattern's brackets for a list. Put 'quotes' around the pattern"
        else:
            continue
        raise file.error(f"under {column}, YAML {cause}.", f"line {value.line}")


def _find_unquoted(cell: Any) -> Iterator[Unquoted]:
    if isinstance(cell, Unquoted):
        yield cell
    elif isinstance(cell, dict | list):
        for key, inner in cell.items() if isinstance(cell, dict) else enumerate(cell):
            yield from _find_unquoted(None if key == "role" else inner)
