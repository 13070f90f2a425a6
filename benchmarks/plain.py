"""The plain Dask stack, as a competent user would write the paper's job: python plain.py FOLDER

xarray.map_blocks, attention in NumPy on a k-d tree, and scikit-learn. FOLDER holds `inputs.zarr`,
`stations.zarr` and `plain.pickle`, and gets `plain.zarr`.
"""

import pickle
import sys
from pathlib import Path

import numpy as np
import xarray as xr
import zarr
from scipy.spatial import KDTree

from pm25grid.features.attention import environment
from pm25grid.grid import cartesian


def features(attention, names, stations, time, points, covariates, skip=0):
    """One hour's rows. `covariates` are flat, and `skip` leaves out a station's own reading."""
    stations = stations.sel(time=time)
    active = stations["pm25"].notnull().values
    km, near = KDTree(cartesian(stations.lon, stations.lat)[active]).query(points, 9 + skip)
    km, near = km[:, skip:].astype("f4"), near[:, skip:]

    def term(values, weights):
        found = environment(values)
        layers = [
            np.nan_to_num((found[n] - m) / s)
            for n, m, s in zip(attention.names, attention.mean, attention.scale, strict=True)
        ]
        return (
            np.stack(layers, -1) @ weights if layers else np.zeros((len(values[names[0]]), 8), "f4")
        )

    site = term({name: stations[name].values[active] for name in names}, attention.site_weights)
    similarity = (
        np.tanh(site[near] + term(covariates, attention.cell_weights)[:, None] + attention.bias)
        @ attention.eta
    )
    closeness = 1 / np.maximum(km, 1)
    weights = np.exp((1 - closeness) * similarity + closeness) * (1 - (km / km[:, -1:]) ** 4) ** 2
    satt = (weights * stations["pm25"].values[active][near]).sum(1) / weights.sum(1)
    local = (time + np.timedelta64(7, "h")).astype("M8[s]").item()
    calendar = [np.full(len(satt), part) for part in (local.month, local.day, local.hour + 1)]
    return np.stack([*(covariates[name] for name in names), *calendar, satt], 1, dtype="f4")


def rows(attention, names, stations, times, which, seen):
    """Features and readings of the stations `which`, with the stations `seen` as neighbours."""
    xs, ys, neighbours = [], [], stations.isel(station=seen)
    for time in times:
        own = stations.sel(time=time)
        own = own.isel(station=which & own["pm25"].notnull().values)
        if own.sizes["station"]:
            covariates, skip = {name: own[name].values for name in names}, int(seen[which].all())
            xs.append(
                features(
                    attention,
                    names,
                    neighbours,
                    time,
                    cartesian(own.lon, own.lat),
                    covariates,
                    skip,
                )
            )
            ys.append(own["pm25"].values)
    return np.concatenate(xs), np.concatenate(ys)


def main(folder):
    attention, names, forest = pickle.loads((folder / "plain.pickle").read_bytes())
    inputs = xr.open_zarr(folder / "inputs.zarr")
    stations = xr.open_zarr(folder / "stations.zarr").sel(time=inputs.time).load()
    template = xr.zeros_like(inputs.time + np.timedelta64(0, "h"), "f4").chunk(
        time=24
    ) + xr.zeros_like(inputs.elevation, "f4")
    inputs = inputs[names].assign(pm25=template).drop_vars("time_bounds", errors="ignore")

    def block(part):
        points, out = (
            cartesian(part.lon.values, part.lat.values[:, None]).reshape(-1, 3),
            part["pm25"].copy(),
        )
        for i, time in enumerate(part.time.values):
            if stations["pm25"].sel(time=time).count() > 9:
                covariates = {n: part.isel(time=i)[n].values.ravel().astype("f4") for n in names}
                out.values[i].flat = forest.predict(
                    features(attention, names, stations, time, points, covariates)
                )
        return out

    codec = zarr.codecs.BloscCodec(cname="zstd", clevel=1, shuffle="bitshuffle")
    packed = {"dtype": "uint16", "scale_factor": 0.1, "_FillValue": 65535, "compressors": [codec]}
    cube = xr.map_blocks(block, inputs, template=inputs["pm25"]).to_dataset(name="pm25")
    cube.to_zarr(folder / "plain.zarr", mode="w", encoding={"pm25": packed}, consolidated=False)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
