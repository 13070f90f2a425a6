"""`extract` and `zonal` against xarray and exactextract, on a synthetic BTH year of daily maps."""

import sys
import tempfile
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import shapely
import xarray as xr
from common import report, timed
from scipy import ndimage
from watch import watch

import pm25grid
from pm25grid.cube import daily, frames
from pm25grid.cube.store import Array, Part, update
from pm25grid.grid import REGIONS, Grid, Period
from pm25grid.tasks import lazy_array
from pm25grid.variables import VARIABLES

GRID = Grid.covering(*REGIONS["bth"])
NAMES = [name for name in daily.NAMES if name != "basis"]


def write_year(rng, folder):
    smooth = ndimage.gaussian_filter(rng.normal(size=(GRID.ny, GRID.nx)), 25, mode="wrap")
    haze = (50 * np.exp(0.5 * smooth / smooth.std())).astype("f4")

    def day(i):
        pm25 = lazy_array(lambda: np.roll(haze, 7 * i, 1), (1, GRID.ny, GRID.nx))
        return [pm25, pm25 / 2, pm25 * 1.6, pm25 * 0.8, pm25 * 0]

    arrays = {name: Array(frames.DAILY_CHUNKS, VARIABLES[name]) for name in NAMES}
    parts = [Part(tuple(NAMES), i, "", lambda i=i: day(i)) for i in range(365)]
    update(
        f"{folder}/daily.zarr",
        frames.daily(GRID, Period(date(2019, 1, 1), date(2019, 12, 31)).days),
        arrays,
        parts,
    )


def peak(call):
    return (
        "peak memory "
        f"{watch([sys.executable, '-c', f'import pm25grid; pm25grid.{call}'])[1] / 1e9:.1f} GB"
    )


def points(rng, folder, count):
    west, south, east, north = GRID.bounds
    table = pd.DataFrame(
        {"lon": rng.uniform(west, east, count), "lat": rng.uniform(south, north, count)}
    )
    table.to_csv(path := folder / "points.csv", index=False)

    def plain():
        at = {name: xr.DataArray(values) for name, values in pd.read_csv(path).items()}
        return xr.open_zarr(folder / "daily.zarr").sel(at, method="nearest").compute()

    fast = timed(lambda: len(pm25grid.extract(folder, path)))[1]
    report(
        f"extract, {count:,} points",
        "xarray",
        timed(plain)[1],
        fast,
        peak(f"extract('{folder}', '{path}')"),
    )


def polygons(rng, folder, count):
    import exactextract
    from exactextract.raster import NumPyRasterSource

    box = shapely.box(*GRID.bounds)
    seeds = shapely.multipoints(rng.uniform(GRID.bounds[:2], GRID.bounds[2:], (count, 2)))
    shapes = shapely.segmentize(
        shapely.get_parts(shapely.voronoi_polygons(seeds, extend_to=box)) & box, 0.005
    )
    features = [
        {"type": "Feature", "properties": {}, "geometry": s.__geo_interface__} for s in shapes
    ]
    pd.Series({"type": "FeatureCollection", "features": features}).to_json(
        path := folder / "zones.geojson"
    )

    def plain():
        cube = xr.open_zarr(folder / "daily.zarr")
        for name in NAMES:
            maps = enumerate(cube[name].astype("f4").values)
            days = [NumPyRasterSource(day, *GRID.bounds, name=f"day{i}") for i, day in maps]
            exactextract.exact_extract(days, features, "mean")

    fast = timed(lambda: pm25grid.zonal(folder, path), 2)[1]
    report(
        f"zonal, {count:,} polygons",
        "exactextract",
        timed(plain)[1],
        fast,
        peak(f"zonal('{folder}', '{path}')"),
    )


def run(args):
    rng = np.random.default_rng(args.seed)
    with tempfile.TemporaryDirectory() as name:
        write_year(rng, folder := Path(name))
        for count in (100, 100_000):
            points(rng, folder, count)
        polygons(rng, folder, 300)
