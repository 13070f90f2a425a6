"""Gridded Population of the World: density in GeoTIFF, one file an epoch."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pm25grid.errors import InputError
from pm25grid.sources import geotiff
from pm25grid.sources.field import TIMELESS, Field, Piece, mosaics
from pm25grid.sources.find import File


def scan(file: File) -> list[Piece]:
    if re.search(r"population.count|_ppp_", file.name.lower()):
        raise InputError(f"{file}: holds people per pixel, but the density per km² is needed")
    year = re.search(r"(?<!\d)(20\d\d)(?!\d)", file.name)
    return [
        geotiff.piece("population", file, times=np.array([year[1]], "M8[ns]") if year else TIMELESS)
    ]


def assemble(pieces: Sequence[Piece]) -> list[Field]:
    """One epoch holds for all time. Of several, each holds until the next."""
    if len({piece.times[0] for piece in pieces}) == 1:
        pieces = [replace(piece, times=TIMELESS) for piece in pieces]
    return list(mosaics(pieces, "conservative", valid_days=0).values())
