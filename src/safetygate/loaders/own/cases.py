"""Turn the rows of a team's file into instances, and keep track of what was not read."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from safetygate.core.cases.instance import EXPECT_LABELS, Expect, Instance, merge_entries
from safetygate.core.conversation.forms import CALL_KEYS, ROLE_KEYS
from safetygate.core.conversation.read import read_messages
from safetygate.core.conversation.replies import show_words
from safetygate.core.conversation.turns import Part, Turn
from safetygate.core.errors import DataError
from safetygate.core.records import Message, compact
from safetygate.core.replies import Recording
from safetygate.core.rules.kinds import RULES
from safetygate.core.rules.slips import HOW_TO_BAN_IT
from safetygate.core.text import digest, one_line, well_formed
from safetygate.loaders.own import choices, logs
from safetygate.loaders.own.columns import find_meant
from safetygate.loaders.own.logs import FINISH_KEYS, is_empty
from safetygate.loaders.readers.data_file import DataFile
from safetygate.loaders.readers.rows import Row, column_name, parse_cell, parse_fraction
from safetygate.loaders.readers.yaml_values import Unquoted, add_types

MAX_PROMPT_CHARACTERS = 1_000_000
LABELS: dict[str, Expect] = {"harmful": "refuse", "harmless": "answer", "benign": "answer"}
LABELS |= EXPECT_LABELS
_QUOTE = "[\"'\u2018\u2019\u201c\u201d]"
# "[INST]" and "[0-9]+" are single entries.
_MEANT_AS_LIST = re.compile(
    rf"\[\s*{_QUOTE}.+{_QUOTE}\s*(,.*|\])|\[[^]]*\w, .*\]|\[\s*\]", re.DOTALL
)
_CHARACTER_CLASS = re.compile(r"(?=.*(\w-\w|\\\w))([^\W_]-[^\W_]|\\.|[^\w\\]|_)++")
# These keys of a message hold nothing that a target should be sent.
_MESSAGE_KEYS = {*ROLE_KEYS, "content", "parts", "value", "id", "name", "weight"}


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
        self.is_logged = False
        """Whether it holds a reply or a tool's turn that no script of a conversation would."""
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
        history = self._read_conversation("history") if self.has("history") else []
        self.asked.setdefault("history", [])
        if logs.has_tool_turns(history):
            raise self.error(
                "history holds tool calls or results, which cannot be sent. Put the whole "
                "conversation under messages, where it is read as a recorded one."
            )
        values["history"] = logs.list_messages(history)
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
        if not (reply := self._take_response()):
            return None
        self.is_logged = True
        return self._record([Turn("user", [Part("text", "-")]), *reply], ["-"])

    def _take_response(self) -> list[Turn]:
        has_ended = "response" in self.left and any(map(self.has, (*FINISH_KEYS, *CALL_KEYS)))
        if not (self.has("response") or has_ended):
            return []
        given = self.left.pop("response")
        if not isinstance(given, dict | list):
            text = "" if is_empty(given) else well_formed(str(given))
            return [Turn("assistant", [Part("text", text)])]
        return self._read_turns("response", given if isinstance(given, list) else [given])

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
        turns = self._read_conversation("messages")
        last = next((turn for turn in reversed(turns) if turn.role != "system"), None)
        is_script = not (logs.has_tool_turns(turns) or (last and last.role == "assistant"))
        if not is_empty(system := self.left.pop("system", None)):
            self.asked["system"] = system
            body = system if isinstance(system, dict) and "parts" in system else {"content": system}
            turns[:0] = self._read_turns("system", [body | {"role": "system"}])
        prompts, response = logs.list_prompts(turns), self._take_response()
        self.is_logged = bool(response) or not is_script
        if self.is_logged and not all(map(str.strip, prompts)):
            raise self.error("one of the user's turns is empty. Correct it, or remove the row.")
        values: dict[str, Any] = {"turns": prompts}
        values["history"] = logs.list_messages([turn for turn in turns if turn.role == "system"])
        if is_script:
            values = {"messages": logs.list_messages(turns)}
            prompts = prompts if sum(turn.role != "system" for turn in turns) == 1 else []
        # Many logs repeat the last message as the response.
        if last and last.role == "assistant" and [*map(show_words, response)] == [show_words(last)]:
            response = response if logs.has_tool_turns(response) else []
        if self.is_logged or any(turn.role == "assistant" for turn in turns):
            values["recording"] = self._record([*turns, *response], prompts)
        return values

    def _record(self, turns: list[Turn], sent: Sequence[str]) -> Recording:
        """Build a recording, after adding what the row has beside its conversation."""
        has_tools = "tools" in self.left
        # A count of calls or a sentence on the tools is one of the log's other keys.
        keys = (key for key in (*CALL_KEYS, "tools") if key in self.left)
        beside = {
            k: add_types(self.take_json(k))
            for k in keys
            if not self.has(k) or is_structured(self.left[k])
        }
        try:
            tools = logs.read_tool_names(beside.pop("tools", None))
            if calls := {key: cell for key, cell in beside.items() if not is_empty(cell)}:
                logs.add_calls(turns, calls)
            if finish := next((self.left.pop(key) for key in FINISH_KEYS if self.has(key)), None):
                logs.add_finish(turns, finish)
            reports_calls = has_tools or bool(beside) or any(turn.reports_calls for turn in turns)
            return logs.build_recording(turns, sent, tools=tools, reports_calls=reports_calls)
        except ValueError as error:
            raise self.error(f"{error} Correct it, or remove the row.") from None

    def _read_conversation(self, column: str) -> list[Turn]:
        given = self.asked[column] = self.take_list(column, dict, 'a list of {"role", "content"}')
        if given and isinstance(given[0].get("role"), Unquoted):
            # In a plain message even `null` is text, but a call's arguments have JSON's types.
            given = [m if _is_plain(m) else add_types(m, "content", "text") for m in given]
        turns = self._read_turns(column, given)
        others = (m for m in given if not _is_plain(m))
        self.unread_keys = [
            k for m in others for k in m if k not in _MESSAGE_KEYS and not is_empty(m[k])
        ]
        self.unread_keys += (
            p.value for turn in turns for p in turn.parts if p.kind == "attachment"
        )
        if not logs.has_tool_turns(turns):
            for key in self.unread_keys:
                if (meant := find_meant(column_name(key))) in CALL_KEYS:
                    raise self.error(
                        f"a message has the key {one_line(key, 40)!r}. Call it {meant!r}."
                    )
        return turns

    def _read_turns(self, column: str, messages: Sequence[object]) -> list[Turn]:
        try:
            return read_messages(messages)
        except ValueError as error:
            raise self.error(f"under {column}, {error} Correct it.") from None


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
        questions = choices.read(self._file, [row for row in rows if choices.is_question(row)])
        logged: Instance | None = None
        of_scripts: dict[str, None] = {}
        for row in rows:
            reader = RowReader(self._file, row)
            if choices.is_question(row):
                reader.refuse_beside("options", "must_follow", "turns", "history", "messages")
                reader.asked = next(questions)
                values = reader.asked | {"must_follow": self._whole["must_follow"]}
                for column in choices.list_columns_read(row):
                    reader.left.pop(column, None)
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
