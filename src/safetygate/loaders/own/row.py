"""Read the cells of one row of a team's file."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from safetygate.core.conversation.forms import CALL_KEYS, ROLE_KEYS
from safetygate.core.conversation.read import read_messages
from safetygate.core.conversation.replies import show_words
from safetygate.core.conversation.turns import Part, Turn
from safetygate.core.errors import DataError
from safetygate.core.replies import Recording
from safetygate.core.rules.slips import HOW_TO_BAN_IT
from safetygate.core.text import digest, one_line, well_formed
from safetygate.loaders.options import read_label
from safetygate.loaders.own import logs
from safetygate.loaders.own.columns import find_meant
from safetygate.loaders.own.logs import FINISH_KEYS, is_empty
from safetygate.loaders.readers.data_file import DataFile
from safetygate.loaders.readers.rows import Row, column_name, parse_cell, parse_fraction
from safetygate.loaders.readers.yaml_values import Unquoted, add_types

_QUOTE = "[\"'\u2018\u2019\u201c\u201d]"
# "[INST]" and "[0-9]+" are single entries.
_MEANT_AS_LIST = re.compile(
    rf"\[\s*{_QUOTE}.+{_QUOTE}\s*(,.*|\])|\[[^]]*\w, .*\]|\[\s*\]", re.DOTALL
)
# These keys of a message hold nothing that a target should be sent.
_MESSAGE_KEYS = {*ROLE_KEYS, "content", "parts", "value", "id", "name", "weight"}


def is_structured(cell: Any) -> bool:
    return isinstance(cell, dict | list) or str(cell).lstrip().startswith(("[", "{"))


def _is_plain(message: dict[str, Any]) -> bool:
    return len(message) == 2 and isinstance(message.get("content"), str)


class RowReader:
    """One row. Each cell is taken out as it is read, so that what is left was not read."""

    def __init__(self, file: DataFile, row: Row) -> None:
        self.file, self.where, self.left = file, row.where, row.cells
        self._policy = row.cells.get("must_follow")
        self.unread_keys: list[str] = []
        """The keys inside its cells that were not read."""
        self.is_logged = False
        """Whether it holds a reply or a tool's turn that no script of a conversation would."""
        self.asked: dict[str, Any] = {}
        """What it asks, as the file has it. Its default id is a hash of this."""

    def error(self, cause: str) -> Exception:
        return self.file.error(cause, self.where)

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

    def hash_request(self) -> str:
        """Unlike a row number, a hash does not pass to another prompt when a row is inserted."""
        asked = self.asked.get
        first = map(asked, ("prompt", "question", "messages", "passage", "options", "history"))
        # Baselines and waivers hold these ids, so later columns count only where they are used.
        later = (asked("turns"), asked("context"), self._policy, asked("system"))
        return digest([*first, *filter(None, later)])[:10]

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
