"""Reading and products as a competent user would write them, without pm25grid.

Each takes paths as text, so that it can also be timed as a script beside our command.
"""

import json
from pathlib import Path

import pandas as pd
import xarray as xr
import zarr

# ECMWF's names, with a typical level and spread.
FIELDS = {"t2m": (275, 8), "u10": (0, 3), "blh": (900, 150)}


def day_files(folder):
    tables = map(pd.read_csv, sorted(Path(folder).glob("china_sites_*.csv")))
    return pd.concat([table[table["type"] == "PM2.5"] for table in tables])


def era5(folder):
    import xesmf

    codec = zarr.codecs.BloscCodec(cname="zstd", clevel=1, shuffle="bitshuffle")
    packed = {
        "dtype": "uint16",
        "_FillValue": 65535,
        "chunks": (24, 256, 256),
        "compressors": [codec],
    }
    encoding = {
        name: packed | {"scale_factor": spread / 800, "add_offset": level - 9.0 * spread}
        for name, (level, spread) in FIELDS.items()
    }
    with xr.open_dataset(f"{folder}/era5.nc", chunks={"valid_time": 24}) as source:
        regridder = xesmf.Regridder(source, xr.load_dataset(f"{folder}/grid.nc"), "bilinear")
        regridder(source, output_chunks=(-1, -1)).to_zarr(
            f"{folder}/plain.zarr", mode="w", encoding=encoding, consolidated=False
        )


def ingest(folder):
    day_files(folder)
    era5(folder)


def extract(folder, points, output=None):
    at = {name: xr.DataArray(values) for name, values in pd.read_csv(points).items()}
    series = xr.open_zarr(f"{folder}/daily.zarr").sel(at, method="nearest").compute()
    if output:
        series.drop_dims("bounds").to_dataframe().to_csv(output, float_format="%.1f")


def zonal(folder, zones, output=None):
    import exactextract
    from exactextract.raster import NumPyRasterSource

    cube, features = xr.open_zarr(f"{folder}/daily.zarr"), json.loads(Path(zones).read_text())
    box = [
        float(end(cube[axis])) + half
        for end, half in ((min, -0.005), (max, 0.005))
        for axis in ("lon", "lat")
    ]
    tables = []
    for layer in cube.drop_dims("bounds").values():
        maps = enumerate(layer.astype("f4").values)
        days = [NumPyRasterSource(day, *box, name=f"day{i}") for i, day in maps]
        tables.append(
            exactextract.exact_extract(days, features["features"], "mean", output="pandas")
        )
    if output:
        pd.concat([table.stack() for table in tables], axis=1).to_csv(output, float_format="%.1f")


def means(folder, output=None):
    cube = xr.open_zarr(f"{folder}/daily.zarr")
    valid = cube[["pm25", "station_distance"]].where(cube["filled_hours"] <= 4)
    maps = valid.resample(time="MS").mean().compute()
    if output:
        maps.to_netcdf(output)
