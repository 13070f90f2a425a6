"""A user's own NetCDF, Zarr or GeoTIFF, as one of our variables or as a new predictor."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from pm25grid.errors import InputError, suggest
from pm25grid.sources import geotiff, netcdf
from pm25grid.sources.field import TIMELESS, Field, Method, Piece, mosaics
from pm25grid.sources.find import File
from pm25grid.variables import COVARIATES, describe

# Scale and offset into our units, by the spelling that `_unit` leaves.
_CONVERSIONS: dict[str, dict[str, tuple[float, float]]] = {
    "K": dict.fromkeys(("k", "kelvin"), (1, 0))
    | dict.fromkeys(("c", "degc", "celsius", "degreec", "degreesc", "degreescelsius"), (1, 273.15)),
    "hPa": dict.fromkeys(("hpa", "mb", "mbar", "millibar"), (1, 0))
    | {"pa": (0.01, 0), "kpa": (10, 0)},
    "%": dict.fromkeys(("%", "percent"), (1, 0)) | dict.fromkeys(("1", "fraction"), (100, 0)),
    "m": dict.fromkeys(("m", "meter", "meters", "metre", "metres"), (1, 0))
    | {"km": (1000, 0), "ft": (0.3048, 0), "feet": (0.3048, 0)},
    "m s-1": dict.fromkeys(("ms-1", "m/s"), (1, 0)) | {"km/h": (1 / 3.6, 0)},
    "mm h-1": dict.fromkeys(("mmh-1", "mm/h", "mm/hr", "mmhr-1"), (1, 0))
    | dict.fromkeys(("kgm-2s-1", "kg/m2/s", "mm/s"), (3600, 0)),
}


def _conversion(file: File, name: str, data: xr.DataArray) -> tuple[float, float]:
    ours, stated = describe(name).units, str(data.attrs.get("units", ""))
    unit = re.sub(r"[\s_*^°]", "", stated.lower())
    if not unit or ours not in _CONVERSIONS:
        return 1, 0
    if unit not in _CONVERSIONS[ours]:
        raise InputError(f"{file}: '{data.name}' is in '{stated}', but {name} must be in {ours}")
    return _CONVERSIONS[ours][unit]


def _choose(file: File, dataset: xr.Dataset, variable: str, likely: Sequence[str]) -> str:
    maps = [str(name) for name, data in dataset.data_vars.items() if data.ndim >= 2]
    maps = [name for name in maps if not re.search("bnds|bounds", name)]
    if variable and variable not in maps:
        raise InputError(f"{file}: has no variable '{variable}'; {suggest(variable, maps)}")
    chosen = variable or netcdf.named(dataset, tuple(likely)) or (maps[0] if len(maps) == 1 else "")
    if not chosen:
        raise InputError(f"{file}: say which variable to use: {', '.join(maps) or 'it has no map'}")
    return chosen


def _ioapi(file: File, dataset: xr.Dataset, name: str, variable: str, level: float | None) -> Piece:
    """CMAQ's files give their Lambert grid in attributes and their times in TFLAG."""
    a = {
        key: np.asarray(value).item() for key, value in dataset.attrs.items() if np.size(value) == 1
    }
    if a["GDTYP"] != 2:
        raise InputError(f"{file}: only Lambert conformal IOAPI grids (GDTYP 2) can be read")
    crs = (
        f"+proj=lcc +lat_1={a['P_ALP']} +lat_2={a['P_BET']} +lon_0={a['P_GAM']} "
        f"+lat_0={a['YCENT']} +R=6370000 +units=m"
    )
    stamps = [f"{day}{clock:06d}" for day, clock in dataset["TFLAG"].values[:, 0]]
    times = pd.to_datetime(stamps, format="%Y%j%H%M%S").to_numpy("M8[ns]")
    x = a["XORIG"] + (np.arange(a["NCOLS"]) + 0.5) * a["XCELL"]
    y = a["YORIG"] + (np.arange(a["NROWS"]) + 0.5) * a["YCELL"]
    decode = netcdf.plain(variable, *_conversion(file, name, dataset[variable]))
    read = netcdf.reader(file, decode, ("TSTEP", "ROW", "COL"), {"LAY": int(level or 0)})
    return Piece(name, file, times, y, x, read, crs)


def _check_range(piece: Piece) -> None:
    """Values outside a variable's range are read as gaps, so most must lie inside it."""
    middle = (
        slice(max(len(a) // 2 - 200, 0), min(len(a) // 2 + 200, len(a))) for a in (piece.y, piece.x)
    )
    values, variable = piece.read(np.array([0]), *middle), describe(piece.name)
    values = values[(values > -999) & (values < 1e30)]
    if values.size and ((values < variable.low) | (values > variable.high)).mean() > 0.5:
        raise InputError(
            f"{piece.file}: values such as {np.median(values):g} cannot be {variable.long_name} in "
            f"'{variable.units}' ({variable.low:g} to {variable.high:g}); check its units"
        )


def scan(
    file: File,
    name: str,
    variable: str | int | None = None,
    likely: Sequence[str] = (),
    timeless: bool = False,
    level: float | None = None,
) -> list[Piece]:
    if not netcdf.is_zarr(file) and geotiff.is_geotiff(file):
        piece = geotiff.piece(name, file, variable if isinstance(variable, int) else None)
    else:
        with netcdf.opened(file) as dataset:
            chosen = _choose(file, dataset, str(variable or ""), [name, *likely])
            if "TFLAG" in dataset:
                piece = _ioapi(file, dataset, name, chosen, level)
            else:
                decode = netcdf.plain(chosen, *_conversion(file, name, dataset[chosen]))
                piece = netcdf.piece(
                    name, file, dataset, chosen, decode, TIMELESS if timeless else None, level
                )
    if name in COVARIATES and name != "elevation":  # a DEM may be mostly sea floor
        _check_range(piece)
    return [piece]


def assemble(
    pieces: Sequence[Piece], method: Method | None = None, valid_days: float | None = None
) -> list[Field]:
    """Steps a day or more apart hold until the next. Shorter ones count for their own hour."""
    default: Method = "mode" if describe(pieces[0].name).classes else "smooth"
    if pieces[0].name == "population":
        default = "conservative"
    (field,) = mosaics(pieces, method or default, valid_days).values()
    gaps = np.diff(field.times) / np.timedelta64(1, "D")
    if field.valid_days is None and len(gaps) and gaps.min() >= 1:
        field = replace(field, valid_days=float(gaps[gaps < 1.5 * gaps.min()].max()))
    return [field]
