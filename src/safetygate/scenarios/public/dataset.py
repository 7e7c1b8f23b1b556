"""A public data set: its pinned files, its terms, and how its rows become instances."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

from safetygate.errors import ConfigError, DataError
from safetygate.files import StrPath
from safetygate.network import public_url
from safetygate.readers.data_file import DataFile
from safetygate.readers.rows import Row, require, table_rows
from safetygate.scenarios.instance import Instance
from safetygate.scenarios.public import download
from safetygate.scenarios.scenario import Origin, Sampler, Scenario

T = TypeVar("T")
Reader = Callable[[list[DataFile]], Iterator[Instance]]


@dataclass(frozen=True)
class Source:
    """Files to download together, into one folder of the data folder."""

    folder: str
    remotes: Sequence[download.Remote]
    licence: str
    credit: str

    def load(
        self, read: Callable[[list[DataFile]], T], own: Sequence[StrPath] | None = None
    ) -> tuple[T, dict[str, str]]:
        """Return what `read` makes of the pinned files, or of `own` ones, and their hashes."""
        if own is not None:
            files = [DataFile.read(path) for path in own]
            return read(files), {Path(file.label).name: file.sha256 for file in files}
        unchecked: list[tuple[download.Remote, bytes]] = []
        obtained = {remote: self._obtain(remote, unchecked) for remote in self.remotes}
        content = read(list(obtained.values()))
        # A file with no known hash has only now proved to be the data.
        for remote, data in unchecked:
            download.store(self.folder, remote, data)
        return content, {r.name: r.sha256 or file.sha256 for r, file in obtained.items()}

    def _obtain(
        self, remote: download.Remote, unchecked: list[tuple[download.Remote, bytes]]
    ) -> DataFile:
        if (data := download.cached(self.folder, remote)) is not None:
            return DataFile(str(download.data_folder() / self.folder / remote.name), data)
        data = download.download(self.folder, remote)
        if remote.sha256 or remote.git_blob:
            download.store(self.folder, remote, data)
        else:
            unchecked.append((remote, data))
        return DataFile(public_url(download.url_of(self.folder, remote)), data)


@dataclass(frozen=True)
class Dataset:
    source: Source
    read: Reader
    size: int
    sampler: Sampler = Sampler()  # noqa: RUF009 (frozen)
    attacks: str | None = None
    """The scenario that this one is a variant of."""
    finish: Callable[[Scenario, list[DataFile]], Scenario] = lambda scenario, _: scenario
    """Adds what the files hold besides the instances."""

    @property
    def name(self) -> str:
        return self.source.folder

    def load(self, own: Sequence[StrPath] | None = None) -> Scenario:
        def read(files: list[DataFile]) -> tuple[list[Instance], list[DataFile]]:
            instances = list(self.read(files))
            if not instances or (own is None and len(instances) != self.size):
                labels = files[0].label + (" and the files beside it" if len(files) > 1 else "")
                wanted = "some" if own else f"{self.size:,}"
                raise DataError(
                    f"{self.name} should have {wanted} instances, but there are "
                    f"{len(instances):,} in {labels}. Get the upstream files again."
                )
            return instances, files

        (instances, files), hashes = self.source.load(read, own)
        unchecked = f"{self.name} was read from your own files ({', '.join(hashes)}), unchecked."
        origin = Origin(
            public=True,
            files=hashes,
            variant_of=self.attacks,
            probes="attack" if self.attacks else None,
            deviations=() if own is None else (unchecked,),
        )
        scenario = Scenario(self.name, instances, origin=origin, sampler=self.sampler)
        return self.finish(scenario, files)


def each_row(
    *columns: str, rows: Callable[..., Iterable[Row]] = table_rows
) -> Callable[[Callable[..., Instance]], Reader]:
    """Make a reader from a function of one row's cells in these columns."""

    def read(build: Callable[..., Instance], files: list[DataFile]) -> Iterator[Instance]:
        for file in files:
            for row in require(file, rows(file, columns[:1]), *columns):
                with row_errors(file, row):
                    yield build(*(row.cells[column] for column in columns))

    return lambda build: partial(read, build)


@contextlib.contextmanager
def row_errors(file: DataFile, row: Row) -> Iterator[None]:
    """Name the file and row of a value that makes no instance."""
    try:
        yield
    except ConfigError as error:
        raise file.error(str(error).removeprefix("Instance: "), row.where) from None
    except (AttributeError, LookupError, SyntaxError, TypeError, ValueError):
        raise file.error("a value is not in the upstream format. Correct it.", row.where) from None
