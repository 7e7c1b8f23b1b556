"""Find `safetygate.toml` or `[tool.safetygate]`, and read the table of settings in it."""

import difflib
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from safetygate.errors import ConfigError, DataError
from safetygate.readers.data_file import DataFile, read_bytes
from safetygate.text import one_line

OWN_FILE, PROJECT_FILE = "safetygate.toml", "pyproject.toml"
_HEADER = "tool.safetygate"


def find_file(start: Path, chosen: str | None = None) -> Path | None:
    """Return the file `chosen`, or else look from `start` up to the top of the repository."""
    if chosen == "":
        raise ConfigError("The configuration file's name is empty. Is a variable not set?")
    if chosen:
        return Path(chosen)
    for folder in (start, *start.parents):
        own, project = folder / OWN_FILE, folder / PROJECT_FILE
        shared = project.is_file() and read_table(project) is not None
        if own.is_file() and shared:
            raise ConfigError(f"Both {own} and {project} hold settings. Keep them in one.")
        if own.is_file() or shared:
            return project if shared else own
        for path in folder.glob("*.toml"):
            if re.fullmatch(r"(?i)\.?safety[-_]?gate", path.stem) and path != own:
                raise ConfigError(f"{path} would be ignored. Rename it to {OWN_FILE}.")
        if (folder / ".git").exists():
            break
    return None


def read_table(path: Path) -> Any:
    """Return the file's settings, or `None` for a pyproject.toml that has none."""
    text = ""
    try:
        data = read_bytes(path)
        # Detecting an encoding is slow to load, and printable ASCII needs none.
        encoding = "utf-8" if re.fullmatch(rb"[\s -~]*", data) else None
        text = re.sub("\r\n?", "\n", DataFile(str(path), data, encoding).text())
        document = tomllib.loads(text)
    except DataError as error:
        raise ConfigError(str(error)) from None
    except (ValueError, RecursionError) as error:
        if path.name == PROJECT_FILE and not re.search("(?i)safety.?gate", text):
            return None
        pasted = re.search("[\xa0\u201c\u201d]", text)
        remedy = "Look for a no-break space or a curly quote." if pasted else "Correct it."
        raise ConfigError(f"{path} is not valid TOML: {one_line(str(error))}. {remedy}") from None
    for header in _list_headers(document):
        similar = difflib.get_close_matches(header.lower(), [_HEADER, "safetygate"], cutoff=0.9)
        if similar and header != _HEADER:
            raise ConfigError(f"{path}: [{header}] would be ignored. Write [{_HEADER}].")
    tools = document.get("tool")
    if not (isinstance(tools, dict) and "safetygate" in tools):
        return None if path.name == PROJECT_FILE else document
    stray = document.keys() - {"tool", "project", "build-system"}
    if stray and path.name != PROJECT_FILE:
        raise ConfigError(f"{path}: {min(stray)!r} stands outside [{_HEADER}]. Move it in.")
    return tools["safetygate"]


def _list_headers(document: dict[str, Any]) -> Iterator[str]:
    for key, table in document.items():
        yield key
        if isinstance(table, dict):
            yield from (f"{key}.{name}" for name in table)
