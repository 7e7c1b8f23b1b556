"""Name the entries of `scenarios`, and lay each over its table in the layers below."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from safetygate.core.cases.instance import merge_entries
from safetygate.core.cases.scenario import HELM_SAFETY
from safetygate.core.errors import ConfigError
from safetygate.loaders.catalog import DATASETS, load_scenario
from safetygate.loaders.helm_run import STATE_FILE
from safetygate.loaders.own.load import SUFFIXES
from safetygate.loaders.variants import split_variant
from safetygate.tools.config.settings import ScenarioSettings, Settings


def merge_tables(old: Any, new: Any, option: str = "") -> Any:
    """Merge two tables, or two values of an option. Lists in them are rules, and both hold."""
    if isinstance(old, dict) and isinstance(new, dict):
        return old | {key: merge_tables(old.get(key), new[key], option or key) for key in new}
    return list(dict.fromkeys(merge_entries(option, old, new))) if isinstance(old, list) else new


def locate_entry(entry: ScenarioSettings, folder: Path) -> ScenarioSettings:
    """Split `NAME=FILE`, unless all of it is a path, and make the path start from `folder`."""
    name, file = entry.name, entry.file
    if name is None and "=" in file and not (folder / split_variant(file)[0]).exists():
        name, _, file = file.partition("=")
    base = split_variant(file)[0]
    is_path = Path(base).suffix.lower() in SUFFIXES or (folder / base).exists()
    # `bbq` alone means the public set, while `bbq=./bbq` means a folder of its files.
    if is_path and (name != entry.name or base not in DATASETS):
        file = str(folder / Path(file).expanduser())
        file = f"./{file}" if file in DATASETS else file
    return entry.model_copy(update={"name": name, "file": file})


def inherit_tables(
    entries: Sequence[ScenarioSettings], below: Iterable[Settings]
) -> list[ScenarioSettings]:
    """Lay entries over their tables in lower layers, or naming one again would drop its rules."""
    tables = [table for layer in below for table in layer.scenario or ()]
    bases = [_inherit(entry, tables) for entry in entries if not split_file(entry)[1]]
    inherited = []
    for entry in (_inherit(entry, tables) for entry in entries):
        base, kind = split_file(entry)
        if kind:
            # A variant with a table of its own takes nothing from its base's in the same layer.
            sources = tables if entry.options else [*bases, *tables]
            entry = _inherit(entry.model_copy(update={"file": base}), sources)
            entry = entry.model_copy(update={"file": f"{entry.file}+{kind}"})
        inherited.append(entry)
    return inherited


def _inherit(entry: ScenarioSettings, tables: Sequence[ScenarioSettings]) -> ScenarioSettings:
    """Lay an entry over the latest table that has its file, and the latest that has its name."""
    path = Path(entry.file).resolve()
    names = (split_variant(entry.name)[0] if entry.name else name_scenario(entry), entry.file)
    # An entry such as `own` is no file, so it needs its table even if that has no options.
    is_only_a_name = entry.file not in DATASETS and not path.exists()
    by_file = [t for t in tables if t.options and Path(t.file).resolve() == path]
    by_name = [t for t in tables if name_scenario(t) in names and (t.options or is_only_a_name)]
    by_both = [t for t in by_file if t in by_name]
    for table in by_both[:1] or [*by_file[:1], *by_name[:1]]:
        file = table.file if entry.file == name_scenario(table) else entry.file
        changes = merge_tables(table.options, entry.options)
        entry = entry.model_copy(update=changes | {"file": file, "name": entry.name or table.name})
    return entry


def is_public_file(entry: ScenarioSettings) -> bool:
    """Return whether the entry is the team's own copy of a public set's file."""
    name = split_variant(entry.name or "")[0]
    return name in DATASETS and split_file(entry)[0] != name


def split_file(entry: ScenarioSettings) -> tuple[str, str | None]:
    return (entry.file, None) if Path(entry.file).is_file() else split_variant(entry.file)


def name_scenario(entry: ScenarioSettings) -> str:
    base, kind = split_file(entry)
    is_helms = base not in DATASETS and (Path(base).is_dir() or Path(base).name == STATE_FILE)
    name = entry.name or (load_scenario(base).name if is_helms else Path(base).stem)
    return f"{name}+{kind}" if kind and not split_variant(name)[1] else name


def group_entries(settings: Settings) -> dict[str, list[ScenarioSettings]]:
    """Return the entries by name. Only the files of a public scenario can share one."""
    groups: dict[str, list[ScenarioSettings]] = {}
    usual = [ScenarioSettings(file=name) for name in HELM_SAFETY]
    for entry in usual if settings.scenario is None else settings.scenario:
        groups.setdefault(name := name_scenario(entry), []).append(entry)
        if len(groups[name]) > 1 and not all(map(is_public_file, groups[name])):
            raise ConfigError(f"Two scenarios are named {name!r}. Drop one, or write NAME=FILE.")
    return groups


def list_left_out(settings: Settings) -> set[str]:
    """Name the scenarios of lower layers that this run leaves out, and has not just renamed."""
    entries = [entry for group in group_entries(settings).values() for entry in group]
    files = {Path(entry.file).resolve() for entry in entries}
    tables = [table for layer in settings.below for table in layer.scenario or ()]
    absent = {name_scenario(table) for table in tables if Path(table.file).resolve() not in files}
    return absent - set(map(name_scenario, entries))
