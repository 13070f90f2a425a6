"""Ingest against xESMF and pandas, on synthetic files of the real size, on all cores."""

import importlib.util
import shutil
import tempfile
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
import zarr
from common import report, timed
from scipy import ndimage

from pm25grid import read_stations
from pm25grid.cluster import connected
from pm25grid.cube.covariate import Covariate
from pm25grid.cube.inputs import write_inputs
from pm25grid.grid import REGIONS, Grid, Period
from pm25grid.sources.catalog import Source, product
from pm25grid.sources.find import find

TYPES = ["AQI", "PM2.5", "PM2.5_24h", "PM10", "PM10_24h", "SO2", "SO2_24h", "NO2", "NO2_24h"]
TYPES += ["O3", "O3_24h", "O3_8h", "O3_8h_24h", "CO", "CO_24h"]
# ECMWF's name: ours, and a typical level and spread.
FIELDS = {"t2m": ("temperature", 275, 8), "u10": ("wind_u", 0, 3), "blh": ("blh", 900, 150)}


def era5(rng, folder, days):
    import xesmf

    period, grid = Period(date(2019, 1, 1), date(2019, 1, days)), Grid.covering(*REGIONS["bth"])
    coords = {
        "valid_time": period.hours,
        "latitude": np.arange(46, 32.9, -0.25),
        "longitude": np.arange(109, 124.1, 0.25),
    }
    layers = {}
    for name, (_, level, spread) in FIELDS.items():
        noise = ndimage.gaussian_filter(
            rng.normal(size=[len(a) for a in coords.values()]), 4, mode="wrap"
        )
        layers[name] = tuple(coords), (level + spread * noise / noise.std()).astype("f4")
    xr.Dataset(layers, coords).to_netcdf(folder / "era5.nc")

    def plain():
        with xr.open_dataset(folder / "era5.nc", chunks={"valid_time": 24}) as source:
            cube = xesmf.Regridder(source, {"lon": grid.lon, "lat": grid.lat}, "bilinear")(
                source, output_chunks=(-1, -1)
            )
            codec = zarr.codecs.BloscCodec(cname="zstd", clevel=1, shuffle="bitshuffle")
            packed = {
                "dtype": "uint16",
                "_FillValue": 65535,
                "chunks": (24, 256, 256),
                "compressors": [codec],
            }
            encoding = {
                n: packed | {"scale_factor": s / 800, "add_offset": m - 9.0 * s}
                for n, (_, m, s) in FIELDS.items()
            }
            cube.to_zarr(folder / "plain.zarr", mode="w", encoding=encoding, consolidated=False)

    def ours():
        shutil.rmtree(folder / "out", ignore_errors=True)
        fields = Source("era5", product("era5"), find(folder / "era5.nc")).scan().fields
        write_inputs(
            f"{folder}/out/inputs.zarr",
            {f.name: Covariate([f]) for f in fields},
            grid,
            period.days,
            {},
        )

    slow = timed(plain)[1]
    with connected(processes=True):
        fast = timed(ours, 2)[1]
    report(f"ERA5 to 1 km, BTH, {days} days", "xESMF", slow, fast)


def day_files(rng, folder, days):
    codes = [f"{1001 + i}A" for i in range(1640)]
    places = {"code": codes, "lon": rng.uniform(100, 125, 1640), "lat": rng.uniform(22, 45, 1640)}
    pd.DataFrame(places).to_csv(folder / "list.csv", index=False)
    index = pd.MultiIndex.from_product([["DATE"], range(24), TYPES], names=["date", "hour", "type"])
    texts = []
    for _ in range(5):
        values = pd.DataFrame(rng.lognormal(3.5, 0.7, (len(index), 1640)).round(), index, codes)
        texts.append(values.mask(rng.random(values.shape) < 0.12).to_csv(float_format="%.0f"))
    paths = []
    for i, day in enumerate(pd.date_range("2019-01-01", periods=days).strftime("%Y%m%d")):
        paths.append(folder / f"china_sites_{day}.csv")
        paths[-1].write_text(texts[i % 5].replace("DATE", day))

    def plain():
        return pd.concat([table[table["type"] == "PM2.5"] for table in map(pd.read_csv, paths)])

    fast = timed(lambda: read_stations(paths, folder / "list.csv"), 2)[1]
    report(
        f"CNEMC day files, {days} days",
        "pandas",
        timed(plain)[1],
        fast,
        "ours includes quality control",
    )


def run(args):
    rng = np.random.default_rng(args.seed)
    with tempfile.TemporaryDirectory() as name:
        for days in (7, 365):
            day_files(rng, Path(name), days)
        for days in (2, 31) if importlib.util.find_spec("xesmf") else ():
            era5(rng, Path(name), days)
