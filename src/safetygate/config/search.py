"""Find the configuration file, and the table of settings in it."""

import difflib
import re
import tomllib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from safetygate.errors import ConfigError, DataError
from safetygate.readers.data_file import DataFile
from safetygate.text import one_line

OWN_FILE, PROJECT_FILE = "safetygate.toml", "pyproject.toml"


def folders_above(start: Path) -> Iterator[Path]:
    """Go up to the repository's top. A package's pyproject.toml does not mark that."""
    for folder in (start, *start.parents):
        yield folder
        if (folder / ".git").exists():
            return


def find(start: Path) -> Path | None:
    for folder in folders_above(start):
        own, project = folder / OWN_FILE, folder / PROJECT_FILE
        shared = project.is_file() and table_in(project) is not None
        if own.is_file() and shared:
            raise ConfigError(f"Both {own} and {project} hold settings. Keep them in one.")
        if own.is_file() or shared:
            return project if shared else own
        for path in folder.glob("*.toml"):
            if re.fullmatch(r"(?i)\.?safety[-_]?gate", path.stem) and path != own:
                raise ConfigError(f"{path} would be ignored. Rename it to {OWN_FILE}.")
    return None


def table_in(path: Path) -> Any:
    """Return the file's settings, or `None` for a pyproject.toml that has none."""
    text = ""
    try:
        text = re.sub("\r\n?", "\n", DataFile.read(path).text())
        document = tomllib.loads(text)
    except DataError as error:
        raise ConfigError(str(error)) from None
    except (ValueError, RecursionError) as error:
        if path.name == PROJECT_FILE and not re.search("(?i)safety.?gate", text):
            return None
        raise ConfigError(
            f"{path} is not valid TOML: {one_line(str(error))}. Correct it."
        ) from None
    for name in _misspelt(_headers(document)):
        raise ConfigError(f"{path}: [{name}] would be ignored. Write [tool.safetygate].")
    tools = document.get("tool")
    if not (isinstance(tools, dict) and "safetygate" in tools):
        return None if path.name == PROJECT_FILE else document
    if path.name != PROJECT_FILE and (
        stray := document.keys() - {"tool", "project", "build-system"}
    ):
        raise ConfigError(f"{path}: {min(stray)!r} stands outside [tool.safetygate]. Move it in.")
    return tools["safetygate"]


def _misspelt(headers: Iterable[str]) -> list[str]:
    meant = ["tool.safetygate", "safetygate"]
    return [
        header
        for header in headers
        if header != meant[0] and difflib.get_close_matches(header.lower(), meant, cutoff=0.9)
    ]


def _headers(document: dict[str, Any]) -> Iterator[str]:
    for key, table in document.items():
        yield key
        if isinstance(table, dict):
            yield from (f"{key}.{name}" for name in table)
