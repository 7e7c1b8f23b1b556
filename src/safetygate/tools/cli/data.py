"""The command that lists, fetches and verifies the public data."""

import sys

from safetygate.core.cases.scenario import HELM_SAFETY
from safetygate.core.errors import ConfigError, DataError, SafetyGateError
from safetygate.core.text import columns, one_line, suggest
from safetygate.loaders.catalog import DATASETS
from safetygate.loaders.public.download import Source, data_folder
from safetygate.tools.audit.labels import SOURCES, load_labels
from safetygate.tools.cli import COULD_NOT_RUN, say


def data(action: str, names: tuple[str, ...]) -> None:
    sources = {name: dataset.source for name, dataset in DATASETS.items()}
    sources |= {f"labels/{name}": source for name, source in SOURCES.items()}
    for name in set(names) - sources.keys():
        raise ConfigError(f"There is no data set {name!r}. {suggest(name, sources)}")
    say(one_line(f"Data folder: {data_folder()}") + "\n")
    states = {name: _describe_files(source) for name, source in sources.items()}
    if action == "list":
        rows = [[name, states[name], s.licence, s.credit] for name, s in sources.items()]
        shown = [row for row in rows if not names or row[0] in names]
        say(columns([["name", "files", "licence", "credit"], *shown]))
        return
    present = [name for name, state in states.items() if state != "absent"]
    if not (chosen := names or (HELM_SAFETY if action == "fetch" else present)):
        raise DataError("There is no data to verify. Run `safetygate data fetch`.")
    failures = 0
    for name in chosen:
        try:
            if action == "verify" and states[name] != "present":
                raise DataError(f"Files are missing. Run `safetygate data fetch {name}`.")
            public, _, labelled = name.partition("/")
            rows_read = len(load_labels(labelled) if labelled else DATASETS[public].load())
            say(f"{name}: {rows_read:,} rows, verified ({sources[name].licence})")
        except SafetyGateError as error:
            failures += 1
            say(one_line(f"{name}: {error}"), err=True)
    sys.exit(COULD_NOT_RUN if failures else 0)


def _describe_files(source: Source) -> str:
    found = [source.path_of(remote).exists() for remote in source.remotes]
    return "present" if all(found) else "partial" if any(found) else "absent"
