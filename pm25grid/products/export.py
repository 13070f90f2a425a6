"""Cubes and means as Cloud-Optimised GeoTIFF, CF NetCDF or Zarr 2, on our grid or a model's."""

import contextlib
import tempfile
from collections.abc import Iterator, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from scipy import sparse

from pm25grid import tasks
from pm25grid.cube.esmf import corners, xesmf_weights
from pm25grid.cube.metadata import georeferenced
from pm25grid.errors import InputError, suggest
from pm25grid.files import is_url
from pm25grid.grid import BLOCK, PER_DEGREE, Grid
from pm25grid.products.cubes import CubeLike, between, open_cube
from pm25grid.products.zonal import weighted_means
from pm25grid.sources import netcdf
from pm25grid.sources.find import find
from pm25grid.variables import describe

MOST_BANDS = 1000
MOST_REMAPPED = 1e8  # values of each variable


def _model_mesh(path: str | PathLike[str]) -> np.ndarray:
    """(2, y, x) longitude and latitude of a NetCDF file's cell centres."""
    file = find(path)[0]
    with netcdf.opened(file) as dataset:
        lon, lat = netcdf.axes_of(file, dataset)
        if lon.ndim == 1:
            return np.array(np.meshgrid(lon.values, lat.values), float)
        return np.array([axis[(0,) * (axis.ndim - 2)].values for axis in (lon, lat)], float)


def _cells(lon: np.ndarray, lat: np.ndarray) -> dict[str, np.ndarray]:
    return {"lon": lon, "lat": lat, "lon_b": corners(lon), "lat_b": corners(lat).clip(-90, 90)}


def remapped(cube: xr.Dataset, path: str | PathLike[str]) -> xr.Dataset:
    """Conservative means on a grid, by xESMF block by block, where the cube covers half."""
    mesh, grid = _model_mesh(path), Grid.of(cube)
    if mesh[0].size * cube.sizes["time"] > MOST_REMAPPED:
        raise InputError(
            f"{path}: the result would be past {MOST_REMAPPED:,.0f} values; choose fewer days"
        )
    target, parts, half = _cells(*mesh), [], 0.5 / PER_DEGREE
    flat = np.arange(grid.ny * grid.nx).reshape(grid.ny, grid.nx)
    for row, col in np.ndindex(-(-grid.ny // BLOCK), -(-grid.nx // BLOCK)):
        y, x = slice(row * BLOCK, (row + 1) * BLOCK), slice(col * BLOCK, (col + 1) * BLOCK)
        lon, lat = grid.lon[x], grid.lat[y]
        edges = np.meshgrid(
            np.append(lon - half, lon[-1] + half), np.append(lat + half, lat[-1] - half)
        )
        source = dict(
            zip(("lon", "lat", "lon_b", "lat_b"), (*np.meshgrid(lon, lat), *edges), strict=True)
        )
        block = sparse.coo_array(xesmf_weights(source, target, "conservative"))
        parts.append((block.data, block.row, flat[y, x].ravel()[block.col]))
    data, rows, cols = map(np.concatenate, zip(*parts, strict=True))
    found, covered = weighted_means(
        cube, sparse.coo_array((data, (rows, cols)), (mesh[0].size, flat.size)), "remap"
    )
    if not (covered >= 0.5).any():
        raise InputError(f"{path}: the cube covers no half of any cell of this grid")
    found = {name: np.where(covered >= 0.5, values, np.nan) for name, values in found.items()} | {
        "covered": covered
    }
    dims = ("time", "y", "x")
    layers = {
        name: (dims, values.T.reshape(-1, *mesh[0].shape).astype("f4"), describe(name).attrs)
        for name, values in found.items()
    }
    axes = {
        name: (dims[1:], axis, {k: v for k, v in cube[name].attrs.items() if k != "axis"})
        for name, axis in zip(("lon", "lat"), mesh, strict=True)
    }
    return xr.Dataset(layers, dict(cube.drop_dims(["lat", "lon"]).coords) | axes, cube.attrs)


def _plain(cube: xr.Dataset) -> xr.Dataset:
    """Without what only Zarr 3 can hold, and with CF's encoding."""
    attrs = {
        k: v
        for k, v in cube.attrs.items()
        if ":" not in k and k not in ("zarr_conventions", "multiscales")
    }
    out = georeferenced(cube).copy()
    out.attrs = attrs
    for name, variable in out.variables.items():
        keep = (
            ("dtype", "scale_factor", "add_offset", "_FillValue") if name in out.data_vars else ()
        )
        variable.encoding = {
            key: variable.encoding[key] for key in keep if key in variable.encoding
        }
        if name in out.data_vars:
            variable.attrs = variable.attrs | {"grid_mapping": "spatial_ref"}
            if "flag_masks" in variable.attrs:
                variable.attrs["flag_masks"] = np.array(
                    variable.attrs["flag_masks"], variable.dtype
                )
        elif variable.dtype.kind == "M":
            variable.encoding = {
                "units": "hours since 1970-01-01",
                "calendar": "standard",
                "dtype": "int32",
            }
        else:
            variable.encoding = {"_FillValue": None}
    if "time" in out.coords:
        out["time"].attrs["units_metadata"] = "leap_seconds: none"
    return out.reset_coords([name for name in ("spatial_ref", "time_bounds") if name in out.coords])


def _geotiff(cube: xr.Dataset, path: Path) -> None:
    import rasterio.shutil

    grid, data = Grid.of(cube), next(iter(cube.data_vars.values()))
    if len(data) > MOST_BANDS:
        raise InputError(
            f"a GeoTIFF is limited to {MOST_BANDS:,} steps; choose `start` and `end`, or NetCDF"
        )
    west, _, _, north = grid.bounds
    place, plain = (
        rasterio.Affine(1 / PER_DEGREE, 0, west, 0, -1 / PER_DEGREE, north),
        path.with_name("plain.tif"),
    )
    options = {"tiled": True, "interleave": "band", "bigtiff": "if_safer", "compress": "deflate"}
    with rasterio.open(
        plain,
        "w",
        "GTiff",
        grid.nx,
        grid.ny,
        len(data),
        "EPSG:4326",
        place,
        "float32",
        np.nan,
        **options,
    ) as raster:
        raster.update_tags(
            title=cube.attrs.get("title", ""),
            variable=data.name,
            bands=data[data.dims[0]].attrs.get("long_name", ""),
        )
        raster.units = [data.attrs.get("units", "")] * len(data)
        stamps = data[data.dims[0]].values
        raster.descriptions = list(
            np.datetime_as_string(stamps, "m") if stamps.dtype.kind == "M" else stamps.astype(str)
        )
        with tasks.progress("export", len(data)) as advance:
            for bands in tasks.batched(range(len(data)), max(min(2**26 // data[0].size, 24), 1)):
                raster.write(data[bands].values.astype("f4"), [band + 1 for band in bands])
                advance(len(bands))
    resampling = "nearest" if "flag_masks" in data.attrs else "average"
    rasterio.shutil.copy(
        plain,
        path,
        driver="COG",
        compress="deflate",
        predictor="yes",
        resampling=resampling,
        bigtiff="if_safer",
        interleave="band",
    )


@contextlib.contextmanager
def new_file(out: str | PathLike[str]) -> Iterator[Path]:
    """A place to write, which takes the name `out` only when it is whole."""
    path = Path(out).expanduser()
    if is_url(str(out)) or path.exists():
        raise InputError(f"{out}: must be a local path that does not exist yet")
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".pm25grid-", dir=path.parent) as folder:
        yield Path(folder, f"new{path.suffix}")
        Path(folder, f"new{path.suffix}").rename(path)


def write(dataset: xr.Dataset, out: str | PathLike[str]) -> None:
    """By the suffix: .tif (the first variable, a band a step), .nc, or .zarr (format 2)."""
    suffix = Path(out).suffix.lower()
    if suffix not in (".tif", ".tiff", ".nc", ".zarr"):
        raise InputError(f"{out}: the name must end in .tif, .nc or .zarr")
    with new_file(out) as path:
        if suffix.startswith(".tif"):
            _geotiff(dataset, path)
            return
        plain = _plain(dataset).unify_chunks()
        sizes: dict[Any, int] = {
            dim: max(chunks)
            for dim, chunks in plain.drop_vars("time_bounds", errors="ignore").chunksizes.items()
        }
        plain = plain.chunk(sizes)
        if suffix == ".zarr":
            plain.to_zarr(path, zarr_format=2)
            return
        for data in plain.data_vars.values():
            if "scale_factor" in data.encoding:  # readers before CF 1.11 unpack signed types only
                data.encoding["dtype"] = "int32"
            if data.ndim == 3:
                data.encoding |= {
                    "zlib": True,
                    "complevel": 1,
                    "chunksizes": tuple(sizes.get(d, n) for d, n in data.sizes.items()),
                }
        plain.to_netcdf(path, compute=False).compute(scheduler="threads")


def export(
    cube: CubeLike,
    out: str | PathLike[str],
    variables: Sequence[str] = (),
    start: Any = None,
    end: Any = None,
    grid: str | PathLike[str] | None = None,
) -> None:
    """Write some `variables` of the Beijing dates `start` to `end`; by default, all of both.

    With `grid`, a NetCDF file that has a model's longitude and latitude, they are remapped to it.
    """
    dataset = between(open_cube(cube, dask=not grid), start, end)
    if Path(out).suffix.lower().startswith(".tif") and (grid or len(variables) > 1):
        raise InputError(f"{out}: a GeoTIFF holds one variable on our grid; write .nc instead")
    dataset = remapped(dataset, grid) if grid else dataset
    for name in variables:
        if name not in dataset.data_vars:
            raise InputError(
                f"the cube has no variable '{name}'; {suggest(name, map(str, dataset.data_vars))}"
            )
    names = list(variables) or sorted(map(str, dataset.data_vars), key=lambda name: name != "pm25")
    write(xr.Dataset({name: dataset[name] for name in names}, dataset.coords, dataset.attrs), out)
