"""A public data set: its files, and the scenario that their rows make."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from safetygate.core.cases.instance import Instance
from safetygate.core.cases.scenario import Origin, Sampler, Scenario
from safetygate.core.errors import DataError
from safetygate.core.notices import deviation
from safetygate.core.records import compact
from safetygate.core.text import StrPath
from safetygate.loaders.public.download import Source
from safetygate.loaders.readers.data_file import DataFile
from safetygate.loaders.readers.rows import Row, read_table, require_columns

Deferred = Callable[[], Instance]
"""A row of a large set, which becomes an instance only if the sample takes it."""
Reader = Callable[[list[DataFile]], Iterable[Instance | Deferred]]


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

    def load(self, own: Sequence[StrPath] | None = None, n: int | None = None) -> Scenario:
        """Return the whole set, or what its `sample(n)` would be."""

        def read(files: list[DataFile]) -> tuple[list[Instance | Deferred], list[DataFile]]:
            rows = list(self.read(files))
            if not rows or (own is None and len(rows) != self.size):
                labels = files[0].label + (" and the files beside it" if len(files) > 1 else "")
                wanted = "some" if own else f"{self.size:,}"
                raise DataError(
                    f"{self.name} should have {wanted} instances, but there are "
                    f"{len(rows):,} in {labels}. Get the upstream files again."
                )
            return rows, files

        (rows, files), hashes = self.source.load(read, own)
        size, sampler = None, self.sampler
        if n is not None and n < len(rows):
            size, rows, sampler = len(rows), list(sampler.pick(rows, n)), sampler.for_sample()
        instances = []
        while rows:  # Each row is let go as its instance is built, which lowers peak memory.
            row = rows.pop()
            instances.append(compact(row if isinstance(row, Instance) else row()))
        unchecked = f"{self.name} was read from your own files ({', '.join(hashes)}), unchecked."
        encodings = [notice for file in files for notice in file.describe_encoding()]
        origin = Origin(
            public=True,
            files=hashes,
            size=size,
            variant_of=self.attacks,
            probes="attack" if self.attacks else None,
            notices=() if own is None else (deviation(unchecked), *encodings),
        )
        scenario = Scenario(self.name, instances[::-1], origin=origin, sampler=sampler)
        return self.finish(scenario, files)


def each_row(
    *columns: str, rows: Callable[..., Iterable[Row]] = read_table
) -> Callable[[Callable[..., Instance]], Reader]:
    """Make a reader from a function of one row's cells in these columns."""

    def read(build: Callable[..., Instance], files: list[DataFile]) -> Iterator[Instance]:
        for file in files:
            for row in require_columns(file, rows(file, columns[:1]), *columns):
                with file.blame(row.where):
                    yield build(*(row.cells[column] for column in columns))

    return lambda build: partial(read, build)
