"""ERA5 and ERA5-Land: NetCDF old and new, zipped or not, GRIB, and ARCO's Zarr."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import xarray as xr

from pm25grid.errors import InputError
from pm25grid.grid import DAY, HOUR
from pm25grid.sources import grib, netcdf
from pm25grid.sources.field import Derived, Field, Piece, mosaics, on_grid_of
from pm25grid.sources.find import File

# Our name: the factor into our units, and the names in NetCDF, in GRIB, and in ARCO and requests.
VARIABLES = {
    "temperature": (1, "t2m", "2t", "2m_temperature"),
    "dew_point": (1, "d2m", "2d", "2m_dewpoint_temperature"),
    "wind_u": (1, "u10", "10u", "10m_u_component_of_wind"),
    "wind_v": (1, "v10", "10v", "10m_v_component_of_wind"),
    "pressure": (0.01, "sp", "sp", "surface_pressure"),
    "rain": (1000, "tp", "tp", "total_precipitation"),
    "blh": (1, "blh", "blh", "boundary_layer_height"),
}
PACKING_NOISE = 0.05  # mm


def _decode(variable: str, factor: float, dataset: xr.Dataset) -> xr.DataArray:
    values = dataset[variable]
    if "expver" in values.dims:  # 1 is final and 5 preliminary; each time has only one
        versions = values.load().sortby("expver")
        values = versions.isel(expver=0, drop=True)
        for i in range(1, versions.sizes["expver"]):
            values = values.fillna(versions.isel(expver=i, drop=True))
    return values.astype(float) * factor


def _netcdf(file: File) -> list[Piece]:
    with netcdf.opened(file) as dataset:
        if {"pressure_level", "level"} & set(dataset.dims) and not netcdf.is_zarr(file):
            raise InputError(f"{file}: holds pressure levels, but single levels are needed")
        pieces = [
            netcdf.piece(name, file, dataset, found, partial(_decode, found, factor))
            for name, (factor, *spellings) in VARIABLES.items()
            if (found := netcdf.named(dataset, tuple(spellings)))
        ]
        # ARCO's time axis runs on for decades past its data.
        if stop := dataset.attrs.get("valid_time_stop_era5t") or dataset.attrs.get(
            "valid_time_stop"
        ):
            end = np.datetime64(stop, "D") + DAY
            pieces = [replace(piece, times=piece.times[piece.times < end]) for piece in pieces]
    return pieces


def _check_kind(rain: Piece, land: bool) -> None:
    """The two products look alike but count rain differently, so a mix-up must not pass."""
    steps = np.arange(min(len(rain.times), 240))
    window = (slice(len(a) // 2, min(len(a) // 2 + 20, len(a))) for a in (rain.y, rain.x))
    times, change = rain.times[steps], np.diff(rain.read(steps, *window), axis=0)
    change[np.diff(times) != HOUR] = 0
    restart = (times[1:] - times[1:].astype("M8[D]")) == HOUR
    falls, rises = change < -PACKING_NOISE, change > PACKING_NOISE
    if land and falls[~restart].any():
        raise InputError(f"{rain.file}: its rain is hourly, as in ERA5; list it under `era5`")
    accumulates = falls[restart].any() and not falls[~restart].any()
    if not land and accumulates and rises.any(axis=(1, 2)).sum() >= 6:
        raise InputError(
            f"{rain.file}: its rain accumulates, as in ERA5-Land; list it under `era5_land`"
        )


def scan(file: File, land: bool = False) -> list[Piece]:
    if not netcdf.is_zarr(file) and file.head().startswith(b"GRIB"):
        pieces = grib.pieces(
            file, {short: (name, f) for name, (f, _, short, _) in VARIABLES.items()}
        )
    else:
        pieces = _netcdf(file)
    for rain in [piece for piece in pieces if piece.name == "rain"]:
        if len(rain.times) > 1 and np.diff(rain.times).min() >= 28 * DAY:
            pieces.remove(rain)  # monthly means give rain per day, and for no particular hour
        elif not netcdf.is_zarr(file):
            _check_kind(rain, land)
    return pieces


def _humidity(_: np.ndarray, temperature: np.ndarray, dew_point: np.ndarray) -> np.ndarray:
    """By the Magnus formula, over water."""
    t, d = (kelvin.astype(float) - 273.15 for kelvin in (temperature, dew_point))
    return np.minimum(100 * np.exp(17.625 * (d / (243.04 + d) - t / (243.04 + t))), 100)


def _rain(times: np.ndarray, total: np.ndarray, before: np.ndarray | None = None) -> np.ndarray:
    """ERA5-Land's total starts again after 00 UTC, whose own value closes the day before."""
    if before is not None:
        restart = (times - times.astype("M8[D]") == HOUR)[:, None, None]
        total = np.where(restart, total, total - before)
    return np.maximum(total, 0)


def assemble(pieces: Sequence[Piece], land: bool = False) -> list[Field]:
    fields, now = mosaics(pieces), 0 * HOUR
    dew, rain = fields.pop("dew_point", None), fields.pop("rain", None)
    if dew and (air := fields.get("temperature")):
        times = np.intersect1d(air.times, dew.times)
        terms = [(air, now), (dew, now)]
        fields["humidity"] = Derived(
            name="humidity", times=times, terms=terms, formula=_humidity, **on_grid_of(dew)
        )
    if rain:
        times, terms = rain.times, [(rain, now), (rain, HOUR)][: 1 + land]
        if land:
            times = times[np.isin(times - HOUR, times) | (times - times.astype("M8[D]") == HOUR)]
        fields["precipitation"] = Derived(
            name="precipitation", times=times, terms=terms, formula=_rain, **on_grid_of(rain)
        )
    if not (usable := [field for field in fields.values() if len(field.times)]):
        lack = "dew point without temperature, or rain without the hour before"
        raise InputError(f"{pieces[0].file}: gives no variable by itself ({lack})")
    return usable
