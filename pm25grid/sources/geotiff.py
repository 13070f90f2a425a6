"""GeoTIFF rasters in any projection, as pieces of a field."""

from functools import partial

import numpy as np

from pm25grid.errors import InputError
from pm25grid.sources.field import TIMELESS, Piece
from pm25grid.sources.find import File


def is_geotiff(file: File) -> bool:
    return file.head()[:2] in (b"II", b"MM")


def _read(file: File, band: int, _: np.ndarray, rows: slice, cols: slice) -> np.ndarray:
    import rasterio

    with rasterio.open(file.local()) as raster:
        window = (rows.start, rows.stop), (cols.start, cols.stop)
        values = raster.read([band], window=window, masked=True, out_dtype="float32")
        return values.filled(np.nan) * raster.scales[band - 1] + raster.offsets[band - 1]


def piece(name: str, file: File, band: int | None = None, times: np.ndarray = TIMELESS) -> Piece:
    import rasterio

    with rasterio.open(file.local()) as raster:
        move, crs = raster.transform, raster.crs
        if not crs or move.b or move.d:
            raise InputError(f"{file}: needs a coordinate system, and rows that run east to west")
        if (band is None and raster.count > 1) or (band or 1) > raster.count:
            raise InputError(f"{file}: has {raster.count} bands; choose one, such as variable = 1")
        x = move.c + (np.arange(raster.width) + 0.5) * move.a
        y = move.f + (np.arange(raster.height) + 0.5) * move.e
    read = partial(_read, file, band or 1)
    return Piece(name, file, times, y, x, read, "" if crs.is_geographic else crs.to_wkt())
