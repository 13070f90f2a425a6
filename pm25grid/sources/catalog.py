"""The table of products, and a product's files opened as fields."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from pm25grid import tasks
from pm25grid.errors import InputError, is_damage, suggest
from pm25grid.grid import HOUR
from pm25grid.sources import era5, gpw, jaxa, merra2, modis, own, terrain
from pm25grid.sources.field import BadFile, Field, Method, Piece, mosaics
from pm25grid.sources.find import File


def _plain(pieces: Sequence[Piece], **options: Any) -> list[Field]:
    return list(mosaics(pieces, **options).values())


@dataclass(frozen=True)
class Product:
    """How one provider's files become fields."""

    scan: Callable[[File], list[Piece]]
    assemble: Callable[[Sequence[Piece]], list[Field]] = _plain
    # The first and last instant in a file, from its name. Files outside a run stay unopened.
    span: Callable[[File], tuple[np.datetime64, np.datetime64] | None] = lambda _: None


AERONET = "aeronet"  # no grid and no predictor: it only checks the AOD

# Where two products give the same variable, the earlier one counts and the later fills its gaps.
PRODUCTS = {
    "himawari": Product(jaxa.himawari, span=jaxa.span),
    "maiac": Product(modis.maiac, modis.assemble, modis.span),
    "masingar": Product(jaxa.masingar, span=jaxa.span),
    "merra2": Product(merra2.scan, span=merra2.span),
    "era5_land": Product(partial(era5.scan, land=True), partial(era5.assemble, land=True)),
    "era5": Product(era5.scan, era5.assemble),
    "ndvi": Product(
        modis.ndvi,
        partial(modis.assemble, valid_days=modis.COMPOSITE_DAYS),
        partial(modis.span, days=modis.COMPOSITE_DAYS),
    ),
    "landcover": Product(modis.landcover, partial(modis.assemble, method="mode", valid_days=0)),
    "dem": Product(terrain.scan),
    "population": Product(gpw.scan, gpw.assemble),
}


def product(
    name: str,
    variable: str | int | None = None,
    method: Method | None = None,
    valid_days: float | None = None,
    level: float | None = None,
) -> Product:
    """A provider's product or, with `variable`, a user's own file as the predictor `name`."""
    if variable is None:
        if name not in PRODUCTS:
            raise InputError(
                f"unknown source '{name}'; {suggest(name, [*PRODUCTS, AERONET])} (a file of "
                "your own also "
                "needs `variable`)"
            )
        if method or valid_days is not None or level is not None:
            raise InputError(f"source '{name}': `method`, `valid_days` and `level` need `variable`")
        return PRODUCTS[name]
    return Product(
        partial(
            own.scan, name="elevation" if name == "dem" else name, variable=variable, level=level
        ),
        partial(own.assemble, method=method, valid_days=valid_days),
    )


def _scan(scan: Callable[[File], list[Piece]], files: list[File]) -> list[Piece | BadFile]:
    found: list[Piece | BadFile] = []
    for file in files:
        try:
            members = [
                m for m in file.members() if not m.member.lower().endswith((".txt", ".xml", ".pdf"))
            ]
            found += [piece for member in members for piece in scan(member)]
        except BadFile as error:
            found.append(error)
        except Exception as error:  # each format's library has errors of its own
            if not is_damage(error):
                raise
            found.append(BadFile(file, error))
    return found


@dataclass
class Source:
    """A product's files, opened. Damaged ones are set aside, unless that leaves nothing."""

    name: str
    product: Product
    files: list[File]
    pieces: list[Piece] = field(default_factory=list)
    damaged: list[BadFile] = field(default_factory=list)

    def scan(self, hours: np.ndarray | None = None) -> "Source":
        files = self.files
        if hours is not None:
            spans = {file: self.product.span(file) for file in files}
            files = [
                file
                for file, span in spans.items()
                if not span
                or np.searchsorted(hours, span[0] - HOUR)
                < np.searchsorted(hours, span[1] + 2 * HOUR)
            ]
            if not files:
                raise InputError(
                    f"{self.name}: none of its files, such as {self.files[0]}, is in the period"
                )
        scan = partial(_scan, self.product.scan)
        batches = tasks.each(f"open {self.name}", scan, tasks.batched(files, 32))
        self.damaged = []
        found = [item for batch in batches for item in batch]
        self.pieces = [item for item in found if isinstance(item, Piece)]
        for error in (item for item in found if isinstance(item, BadFile)):
            self.set_aside(error)
        if not self.pieces:
            raise InputError(f"{files[0]}: holds none of the variables of {self.name}")
        return self

    def set_aside(self, error: BadFile) -> None:
        self.pieces = [piece for piece in self.pieces if piece.file != error.file]
        self.damaged.append(error)
        if not self.pieces:
            raise error

    @property
    def fields(self) -> list[Field]:
        return self.product.assemble(self.pieces)
