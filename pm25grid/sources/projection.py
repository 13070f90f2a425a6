"""Between degrees and a source's own coordinates."""

from functools import lru_cache

import numpy as np
import pyproj


@lru_cache
def _transformer(crs: str) -> pyproj.Transformer:
    # Products on a sphere (MODIS, WRF, CMAQ) take WGS84 degrees as they are, with no datum shift.
    return pyproj.Transformer.from_crs("EPSG:4326", crs, always_xy=True)


def from_degrees(crs: str, lon: np.ndarray, lat: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    lon, lat = np.broadcast_arrays(lon, lat)
    return _transformer(crs).transform(lon.copy(), lat.copy())


def to_degrees(crs: str, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return _transformer(crs).transform(x, y, direction="INVERSE")
