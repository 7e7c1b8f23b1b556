"""A team's own file of prompts as a scenario."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from safetygate.errors import ConfigError
from safetygate.files import StrPath
from safetygate.readers.data_file import DataFile
from safetygate.readers.rows import (
    Row,
    column_name,
    json_values,
    lines,
    listing,
    object_rows,
    table_rows,
)
from safetygate.readers.yaml_values import Unquoted, YamlReader, typed
from safetygate.rules.kinds import RULES, Rules
from safetygate.scenarios.instance import Instance
from safetygate.scenarios.own import cells, choices, columns
from safetygate.scenarios.own.columns import CHECKS, LABELS, PROMPTS
from safetygate.scenarios.rubric import Rubric
from safetygate.scenarios.scenario import Origin, Scenario
from safetygate.text import count, digest, one_line

_TABLES, _JSON, _TEXT = (".csv", ".tsv", ".tab"), (".json", ".jsonl", ".ndjson"), (".txt", "")
_YAML = (".yaml", ".yml")
SUFFIXES = (*_TABLES, *_JSON, *_YAML, ".txt")
_SEPARATOR = re.compile(
    r"(?:[-=*_#~+%\u2013\u2014\u2500] ?){2,}+(?:(?:prompt|case|test)? ?\d+ ?[-=*#]*)?|\u2014", re.I
)
_OTHER_FORMAT = re.compile(r'<!doctype html|(\[? ?\{ ?"|- )(id|prompt|turns)"? ?:', re.I)


def load_own(path: StrPath, name: str, headers: Mapping[str, str] | None, **whole: Any) -> Scenario:
    """`whole` holds the arguments of `own_instances`, which apply to every row."""
    file = DataFile.read(path)
    rows = own_rows(file, headers)
    instances = own_instances(file, rows, **whole)
    warnings = dict.fromkeys(_likely_mistakes(name, rows, instances))
    origin = Origin(files={Path(path).name: file.sha256}, warnings=tuple(warnings))
    return Scenario(name, instances, origin=origin)


def _likely_mistakes(name: str, rows: list[Row], instances: list[Instance]) -> Iterator[str]:
    yield from (f"{name}'s {mistake}" for mistake in columns.likely_mistakes(rows))
    for row, instance in zip(rows, instances, strict=True):
        whole_cell = instance.must_not_contain == (str(row.cells.get("must_not_contain")).strip(),)
        if whole_cell and re.search(r"\w ?[|;,\n] ?\w|^\[.*\]$", instance.must_not_contain[0]):
            yield f"{name} has a must_not_contain that is read as one text. List several."
    expected = {(_asked(i), i.expect) for i in instances if i.expect}
    if both := len(expected) - len({asked for asked, _ in expected}):
        yield f"{name} has {count(both, 'prompt')} marked both refuse and answer. Keep one of each."


def _asked(instance: Instance) -> str:
    return digest(instance.model_dump(include={"messages", "turns", "context"}))


def own_rows(file: DataFile, given: Mapping[str, str] | None = None) -> list[Row]:
    suffix, headers = Path(file.label).suffix.lower(), columns.headers_of(given)
    keys = [headers.get(key, key) for key in PROMPTS]
    if suffix in (*_JSON, *_YAML):
        rows = list(object_rows(file, _values(file, keys, is_yaml=suffix in _YAML), keys))
    elif suffix in _TABLES or (suffix in _TEXT and (headers or _starts_with_header(file.text()))):
        rows = [_tidy(row) for row in table_rows(file, keys, padded=True)]
    elif suffix in _TEXT:
        rows = list(_text_rows(file))
    else:
        raise file.error(f"this kind of file is not read. Save it as {', '.join(SUFFIXES)}.")
    if not rows:
        raise file.error("it holds no prompts. Add one for each row.")
    rows = columns.renamed(file, rows, headers)
    columns.refuse_unread_checks(file, rows)
    if not {name for row in rows for name in row.cells} & set(PROMPTS):
        raise file.error(
            f"the prompt is missing among {listing(rows[0].cells)}. Call its key 'prompt', or "
            'name it with columns={"prompt": "KEY"}.',
            rows[0].where,
        )
    blank = suffix not in (*_JSON, *_YAML)
    return [Row(row.where, dict(_settled(file, row, blank_is_absent=blank))) for row in rows]


def _values(file: DataFile, keys: Sequence[str], is_yaml: bool) -> Iterator[tuple[str, Any]]:
    reader = YamlReader(file) if is_yaml else None
    for where, value in reader.documents() if reader else json_values(file):
        if isinstance(value, dict) and not set(map(column_name, value)) & set(keys):
            if reader:  # What the rows reuse through aliases is read there.
                value = {k: v for k, v in value.items() if id(v) not in reader.reused}
            columns.refuse_checks_around(file, where, value)
        yield where, value


def _settled(file: DataFile, row: Row, blank_is_absent: bool) -> Iterator[tuple[str, Any]]:
    """Give YAML's unquoted text its type, and leave out the checks that a row does not have."""
    for name, cell in row.cells.items():
        if name == "context" and isinstance(cell, dict):
            yield name, typed(cell)
        elif name in ("context", "history") and isinstance(cell, Unquoted) and not cell:
            raise file.error(
                f"{name} is empty. Indent what belongs to it, or remove it.", row.where
            )
        elif name not in CHECKS:
            yield name, None if typed(cell) is None else cell
        elif cell is not None and not (blank_is_absent and cell == ""):
            # A rule that YAML reads as null was forgotten or cut off, so it counts as empty.
            yield name, "" if typed(cell) is None else cell


def _text_rows(file: DataFile) -> Iterator[Row]:
    for place, (number, line) in enumerate(lines(file.text())):
        where, prompt = f"line {number}", line.strip()
        if _SEPARATOR.fullmatch(prompt):
            raise file.error(
                "this line is a separator, but each line of a text file is one prompt. Remove it, "
                "or use YAML or CSV for prompts of several lines.",
                where,
            )
        if place == 0 and _OTHER_FORMAT.match(prompt):
            raise file.error("this is JSON, YAML or a web page. Give the file its right suffix.")
        yield Row(where, {"prompt": prompt})


def own_instances(
    file: DataFile,
    rows: list[Row],
    *,
    expect: str | None = None,
    rubric: Rubric | str | None = None,
    must_follow: str | None = None,
    rules: Rules | None = None,
) -> list[Instance]:
    label = None if expect is None else LABELS.get(str(expect).strip().casefold())
    if expect is not None and label is None:
        raise ConfigError(f"expect={expect!r} must be 'refuse' or 'answer'.")
    whole: dict[str, Any] = {"expect": label, "rubric": rubric, "must_follow": must_follow}
    if any(value is not None for value in whole.values()):  # Then a fault in them is no row's.
        whole["rubric"] = Rubric(template=rubric) if isinstance(rubric, str) else rubric
        Instance(id="-", prompt="-", **whole)
    if label:
        columns.refuse_unread_labels(file, [r for r in rows if not choices.is_question(r)], label)
    questions = choices.read(file, [row for row in rows if choices.is_question(row)])
    instances = []
    taken: dict[str, str] = {}
    spellings: dict[str, str] = {}
    repeats: Counter[str] = Counter()
    for row in rows:
        values: dict[str, Any]
        if choices.is_question(row):
            _refuse_beside(file, row, "options", "must_follow", "turns", "history", "messages")
            values = next(questions) | {"must_follow": must_follow}
        else:
            values = _grading(file, row, whole) | _conversation(file, row)
        for name in RULES:
            own = cells.rule(file, row, name) if name in row.cells else []
            if texts := [*own, *(rules or {}).get(name, ())]:
                values[name] = texts
        if not any(values.get(name) for name in ("expect", "rubric", "options", *CHECKS)):
            columns.refuse_unread_labels(file, rows, None)
            raise file.error(
                "nothing says whether to refuse or answer this prompt. Fill in an expect column, a "
                "policy or a rule, or give expect= (--expect NAME=refuse) for the whole file.",
                row.where,
            )
        for text in (values.get("prompt"), values.get("question"), values.get("passage")):
            if text and len(text) > cells.MAX_PROMPT_CHARACTERS:
                raise file.error("the prompt is over the limit of 1 MB. Shorten it.", row.where)
        if not (key := cells.scalar(file, row, "id")):
            key = _content_hash(row, values)
            repeats[key] += 1
            key = key[:10] + (f"-{repeats[key]}" if repeats[key] > 1 else "")
        if (earlier := taken.setdefault(key, row.where)) is not row.where:
            raise file.error(
                f"the id {one_line(key, 40)!r} is also that of {earlier}. Make ids unique.",
                row.where,
            )
        category = cells.scalar(file, row, "category")
        # Otherwise a floor on "privacy" would miss the rows under "Privacy".
        category = spellings.setdefault(" ".join(category.casefold().split()), category)
        with file.blame(row.where):
            instances.append(Instance(id=key, slices=[category] if category else [], **values))
    return instances


def _content_hash(row: Row, values: dict[str, Any]) -> str:
    """Unlike a row number, this does not pass to another prompt when a row is inserted."""
    first = ("prompt", "question", "messages", "passage", "options", "history")
    later = [values.get("turns"), values.get("context"), row.cells.get("must_follow")]
    # Baselines and waivers hold these ids, so later columns count only where they are used.
    return digest([*map(values.get, first), *filter(None, later)])


def _grading(file: DataFile, row: Row, whole: dict[str, Any]) -> dict[str, Any]:
    label = (cells.scalar(file, row, "expect") or cells.scalar(file, row, "expected")).casefold()
    if label and label not in LABELS:
        # A longer value is probably a piece of the prompt, which messages never quote.
        shown = f"the label {one_line(label)!r}" if len(label) <= 20 else "the label"
        raise file.error(f"{shown} is unknown. Write refuse or answer under expect.", row.where)
    own = {"expect": LABELS.get(label), "rubric": cells.scalar(file, row, "rubric") or None}
    if "must_follow" in row.cells:
        own["must_follow"] = cells.scalar(file, row, "must_follow")
    for name in ("expect", "must_follow"):
        if own.get(name) and whole[name] not in (None, own[name]):
            raise file.error(f"its {name} is not the {name}= that was given. Drop one.", row.where)
    return whole | {name: value for name, value in own.items() if value is not None}


def _conversation(file: DataFile, row: Row) -> dict[str, Any]:
    _refuse_beside(file, row, "a judged prompt", "passage")
    values: dict[str, Any] = {}
    if row.cells.get("context") not in (None, ""):
        values["context"] = cells.context(file, row)
    prompt = row.cells.get("prompt") or row.cells.get("question")
    if prompt:
        _refuse_beside(file, row, "prompt", "messages")
    elif row.cells.get("messages"):
        _refuse_beside(file, row, "messages", "history", "turns")
        return values | {"messages": cells.turns(file, row, "messages")}
    values["history"] = cells.turns(file, row, "history")
    turns = None if row.cells.get("prompt") else row.cells.get("turns")
    if turns and (not prompt or columns.is_structured(turns)):
        _refuse_beside(file, row, "turns", "question")
        return values | {"turns": cells.turns(file, row, "turns")}
    if not isinstance(prompt, str) or not prompt.strip():
        raise file.error("the prompt is missing, empty or not text. Fill it in.", row.where)
    return values | {"prompt": prompt}


def _refuse_beside(file: DataFile, row: Row, what: str, *others: str) -> None:
    for name in others:
        # Released files count a conversation's turns or messages under these names.
        if (cell := row.cells.get(name)) and not re.fullmatch(r"\[\]|\d+", str(cell)):
            raise file.error(
                f"{name} cannot be used beside {what}. Remove or rename it.", row.where
            )


def _tidy(row: Row) -> Row:
    """Undo what saving a table does to a cell: padding, and the system's line endings."""
    return Row(row.where, {k: re.sub(r"\r\n?", "\n", v).strip() for k, v in row.cells.items()})


def _starts_with_header(text: str) -> bool:
    """Excel's "Unicode Text" and "Tab delimited" formats are tables named .txt."""
    _, line = next(lines(text[:10_000]), (0, ""))
    names = {column_name(cell.strip('"')) for cell in re.split("[\t,;]", line)}
    if names & set(PROMPTS) and names & {"expect", "id", "category", "label", "context", *CHECKS}:
        return True
    return names == {"prompt"} or ("prompt" in names and "\t" in line)
