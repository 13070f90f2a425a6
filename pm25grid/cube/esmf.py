"""Weights from xESMF, for grids that are regular in no projection that we know."""

import threading
import warnings
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from pm25grid.errors import InputError
from pm25grid.files import digest
from pm25grid.grid import PER_DEGREE

MOST_WEIGHTS = 2**25  # kept by a process, so that a tile's are made once for all its days
_cache: OrderedDict[str, tuple[slice, slice, sparse.csr_array]] = OrderedDict()
_lock = threading.Lock()  # ESMF is not thread-safe


def xesmf_weights(source: dict, target: dict, method: str, **options: Any) -> sparse.csr_array:
    """(target cell, source cell). A target that the source does not reach has an empty row."""
    try:
        import xesmf
    except ImportError:
        raise InputError(
            "this regridding needs xESMF, which pip cannot install: conda install -c "
            "conda-forge xesmf"
        ) from None
    source, target = (
        {key: np.asfortranarray(a) for key, a in grid.items()} for grid in (source, target)
    )
    with warnings.catch_warnings(action="ignore"):
        regridder = xesmf.Regridder(
            source, target, method, unmapped_to_nan=False, ignore_degenerate=True, **options
        )
    return sparse.csr_array(regridder.weights.data.tocsr())


def corners(centres: np.ndarray) -> np.ndarray:
    """(y + 1, x + 1) corners of a smooth mesh of centres."""
    wide = np.pad(centres, 1, "reflect", reflect_type="odd")
    return (wide[:-1, :-1] + wide[1:, :-1] + wide[:-1, 1:] + wide[1:, 1:]) / 4


def _window(mesh: np.ndarray, lon: np.ndarray, lat: np.ndarray) -> tuple[slice, slice] | None:
    pad = 2 * max(np.abs(np.diff(mesh, axis=axis)).max() for axis in (1, 2)) + 1 / PER_DEGREE
    near = [
        (axis >= at.min() - pad) & (axis <= at.max() + pad)
        for axis, at in zip(mesh, (lon, lat), strict=True)
    ]
    rows, cols = np.nonzero(near[0] & near[1])
    if len(rows) < 4 or not np.ptp(rows) or not np.ptp(cols):
        return None
    return slice(rows.min(), rows.max() + 1), slice(cols.min(), cols.max() + 1)


def _tile(mesh: np.ndarray, lon: np.ndarray, lat: np.ndarray, by_area: bool) -> sparse.csr_array:
    """Weights over the whole mesh, for cells that form a rectangle or, unless `by_area`, any."""
    size = mesh[0].size
    lons, lats = np.broadcast_arrays(lon, lat)
    if not (window := _window(mesh, lon, lat)):
        return sparse.csr_array((lons.size, size))
    source = {"lon": mesh[0][window], "lat": mesh[1][window]}
    if by_area:
        wide = tuple(slice(s.start, s.stop + 1) for s in window)
        source |= {"lon_b": corners(mesh[0])[wide], "lat_b": corners(mesh[1])[wide]}
        half = 0.5 / PER_DEGREE
        edges = np.meshgrid(
            np.append(lon - half, lon.max() + half), np.append(lat + half, lat.min() - half)
        )
        weights = xesmf_weights(
            source, {"lon": lons, "lat": lats, "lon_b": edges[0], "lat_b": edges[1]}, "conservative"
        )
    else:
        weights = xesmf_weights(
            source, {"lon": lons.ravel(), "lat": lats.ravel()}, "bilinear", locstream_out=True
        )
    columns = np.arange(size).reshape(mesh[0].shape)[window].ravel()[weights.indices]
    return sparse.csr_array((weights.data, columns, weights.indptr), (lons.size, size))


def _weights(
    mesh: np.ndarray, lon: np.ndarray, lat: np.ndarray, by_area: bool
) -> tuple[slice, slice, sparse.csr_array]:
    if by_area and lon.shape == lat.shape:
        cells = zip(lon.reshape(-1, 1, 1), lat.reshape(-1, 1, 1), strict=True)
        weights = sparse.vstack([_tile(mesh, x, y, True) for x, y in cells], "csr")
    else:
        weights = _tile(mesh, lon, lat, by_area)
    rows, cols = np.divmod(weights.indices, mesh.shape[2])
    y, x = (slice(int(i.min()), int(i.max()) + 1) if len(i) else slice(0, 1) for i in (rows, cols))
    columns = (rows - y.start) * (x.stop - x.start) + cols - x.start
    shape = weights.shape[0], (y.stop - y.start) * (x.stop - x.start)
    return y, x, sparse.csr_array((weights.data, columns, weights.indptr), shape)


def plan(
    mesh: np.ndarray, lon: np.ndarray, lat: np.ndarray, method: str, finer: bool
) -> tuple[slice, slice, Callable[[np.ndarray], np.ndarray]]:
    """As `regrid.plan`, with the same rules for gaps."""
    by_area = finer or method != "smooth"
    key = digest(mesh, lon, lat, by_area)
    with _lock:
        _cache[key] = rows, cols, weights = (
            _cache.pop(key) if key in _cache else _weights(mesh, lon, lat, by_area)
        )
        while len(_cache) > 1 and sum(entry[2].nnz for entry in _cache.values()) > MOST_WEIGHTS:
            _cache.popitem(last=False)

    def apply(source: np.ndarray) -> np.ndarray:
        values = source.reshape(len(source), -1).T.astype(float)
        covered, total = weights @ ~np.isnan(values), weights @ np.nan_to_num(values)
        if method == "conservative":
            out = np.where(covered > 1e-6, total, np.nan)
        elif method == "mode":
            out, best = np.full(covered.shape, np.nan), np.zeros(covered.shape)
            for label in np.unique(values[~np.isnan(values)]):
                share = weights @ (values == label)
                out[(share > best) & (covered >= 0.499)], best = label, np.maximum(best, share)
        else:
            known = (
                covered >= 0.499
                if by_area
                else (covered > 0) & ~np.isnan(values[weights.argmax(axis=1)])
            )
            out = total / np.where(known, covered, np.nan)
        return out.T.reshape(-1, *np.broadcast_shapes(lon.shape, lat.shape)).astype(np.float32)

    return rows, cols, apply
