"""Readings and station lists joined into one checked Dataset."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import date
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pm25grid import tasks
from pm25grid.errors import InputError, suggest
from pm25grid.grid import HOUR, UTC_OFFSET, day_of
from pm25grid.sources import conditions
from pm25grid.sources.find import File, Patterns, find
from pm25grid.sources.locations import Lists, read_locations
from pm25grid.sources.quality import CHECKS, FLAG_ATTRS, KEPT, Flag, flags_of
from pm25grid.sources.readings import Sheet, read_sheets
from pm25grid.variables import VARIABLES

MOST_READINGS = 4e8  # hours × stations: twenty years of 2,200 stations
_FILES_A_TASK = 16


def _read_files(files: list[File], **options: Any) -> list[Sheet]:
    return [sheet for file in files for sheet in read_sheets(file, **options)]


def _merge(sheets: Sequence[Sheet]) -> tuple[np.ndarray, pd.Index, np.ndarray, np.ndarray]:
    """Unbroken hours, codes, readings, and where the sheets contradict each other."""
    first, last = min(s.times.min() for s in sheets), max(s.times.max() for s in sheets)
    times = np.arange(first, last + HOUR, HOUR)
    codes = pd.Index(sorted({code for sheet in sheets for code in sheet.codes}))
    if len(times) * len(codes) > MOST_READINGS:
        raise InputError(
            f"the readings span {len(codes):,} stations from {first.astype('M8[D]')} to "
            f"{last.astype('M8[D]')}, past the limit of {MOST_READINGS:,.0f} station-hours"
        )
    raw = np.full((len(times), len(codes)), np.nan, np.float32)
    conflict = np.zeros(raw.shape, bool)
    for sheet in sheets:
        rows, columns = np.nonzero(~np.isnan(sheet.values))
        values = sheet.values[rows, columns]
        at = ((sheet.times - first) // HOUR)[rows] * len(codes) + codes.get_indexer(sheet.codes)[
            columns
        ]
        new = np.isnan(raw.ravel()[at])
        raw.ravel()[at[new]] = values[new]
        conflict.ravel()[at[raw.ravel()[at] != values]] = True
    return times, codes, raw, conflict


def _places(table: pd.DataFrame, codes: pd.Index, days: np.ndarray) -> pd.DataFrame:
    """The places that the readings' stations had on these days, with `until` and `column`."""
    for label in ("name", "alias"):  # some tables name their stations instead of coding them
        names = table.drop_duplicates("code").set_index("code")[label].str.upper()
        names = names[~names.duplicated(keep=False) & names.isin(codes) & ~names.index.isin(codes)]
        table = table.assign(code=table["code"].map(names).fillna(table["code"]))
    until = table.groupby("code")["since"].shift(-1).fillna(date.max)
    first, last = (day.astype("M8[D]").item() for day in days[[0, -1]])
    table = table.assign(until=until, column=codes.get_indexer(table["code"]))
    table = table[(table["column"] >= 0) & (table["until"] > first) & (table["since"] <= last)]
    moved = table["code"].astype(str) + "@" + table["since"].astype(str)
    return table.set_index(table["code"].mask(table["code"].duplicated(), moved)).sort_index()


def _override(readings: xr.Dataset, spans: Iterable[Mapping[str, Any]], flag: Flag) -> None:
    local = readings["time"].values + UTC_OFFSET
    for span in spans:
        chosen = np.ones((len(local), 1), bool) & ~np.isnan(readings["pm25_raw"].values)
        if station := span.get("station"):
            if station.upper() not in readings["code"].values:
                raise InputError(f"cannot override station '{station}': it has no readings here")
            chosen &= readings["code"].values == station.upper()
        for name, within in (("start", np.greater_equal), ("end", np.less_equal)):
            if (limit := span.get(name)) is not None:
                limit = np.datetime64(limit)
                clock = day_of(readings["time"].values) if limit.dtype == "M8[D]" else local
                chosen &= within(clock, limit)[:, None]
        if flag == Flag.USER_KEPT:
            chosen &= ~np.isin(readings["flag"].values, [*KEPT, Flag.IMPOSSIBLE])
        readings["flag"].values[chosen] = flag


def read_stations(
    files: Patterns | list[File],
    locations: Lists,
    *,
    timezone: str | None = None,
    stamp: str = "end",
    checks: Collection[str] = tuple(CHECKS),
    keep: Iterable[Mapping[str, Any]] = (),
    drop: Iterable[Mapping[str, Any]] = (),
    hours: np.ndarray | None = None,
) -> xr.Dataset:
    """Hourly readings as `pm25`, `pm25_raw` and `flag` (time, station), with `lon` and `lat`.

    `time` is UTC and ends the hour. `pm25` is NaN where quality control dropped the raw value.
    Stations without a position are left out and named in the attribute `unlocated`. A station
    that moved appears once for each place, the later ones as `1001A@2022-02-13`.

    `timezone` and `stamp` ("end" or "start" of the hour) describe long tables. `checks` are the
    quality checks to run. `keep` and `drop` override them, with `station`, `start` and `end` in
    Beijing time. With `hours`, only those UTC hours are read.
    """
    for name, choices in ((stamp, ("end", "start")), *((check, CHECKS) for check in checks)):
        if name not in choices:
            raise InputError(f"unknown choice '{name}'; {suggest(name, choices)}")
    found, table = find(files), read_locations(locations)
    read = partial(_read_files, zone=timezone, stamp=stamp, hours=hours)
    batches = tasks.each("read stations", read, tasks.batched(found, _FILES_A_TASK))
    named = str(found[0]) + (f" and {len(found) - 1} more" if found[1:] else "")
    if not (sheets := [sheet for batch in batches for sheet in batch]):
        raise InputError(
            f"{named}: no hourly PM2.5 readings{'' if hours is None else ' in the period'}"
        )

    times, codes, raw, conflict = _merge(sheets)
    days = day_of(times).astype("M8[D]")
    places = _places(table, codes, days)
    if places.empty:
        raise InputError(
            f"{named}: none of its stations, such as {codes[0]}, is in the station list"
        )
    unlocated = ~codes.isin(places["code"]) & ~np.isnan(raw).all(axis=0)
    lost = int(np.count_nonzero(~np.isnan(raw[:, unlocated])))
    since, until = (np.array(list(places[name]), "M8[D]") for name in ("since", "until"))
    raw, conflict = (array.take(places["column"], axis=1) for array in (raw, conflict))
    raw[(days[:, None] < since) | (days[:, None] >= until)] = np.nan

    lon, lat = (places[name].to_numpy(float) for name in ("lon", "lat"))
    flags = flags_of(raw, lon, lat, places["city"].to_numpy(str), checks)
    flags[conflict & ~np.isnan(raw)] = Flag.CONFLICT
    dims, attrs = ("time", "station"), VARIABLES["pm25"].attrs
    readings = xr.Dataset(
        {
            "pm25_raw": (dims, raw, attrs | {"long_name": "PM2.5 as read"}),
            "flag": (dims, flags, FLAG_ATTRS),
        },
        {
            "time": times,
            "station": places.index.to_numpy(object),
            "lon": ("station", lon),
            "lat": ("station", lat),
            **{n: ("station", places[n].to_numpy(object)) for n in ("code", "name", "city")},
        },
        {"unlocated": list(codes[unlocated]), "unlocated_readings": lost, "checks": list(checks)},
    )
    _override(readings, keep, Flag.USER_KEPT)
    _override(readings, drop, Flag.USER_DROPPED)
    kept = np.isin(np.arange(256), KEPT)[flags]
    return readings.assign(pm25=(dims, np.where(kept, raw, np.float32(np.nan)), attrs))


def rechecked(stations: xr.Dataset, blank: np.ndarray) -> xr.Dataset:
    """The stations as if the `blank` readings had never been made.

    Quality control compares neighbours, so it runs again: otherwise a held-out reading would
    have a say in which others are kept.
    """
    dims = ("time", "station")
    if "pm25_raw" not in stations:
        return stations.assign(
            pm25=(dims, np.where(blank, np.float32(np.nan), stations["pm25"].values))
        )
    raw, old = (
        np.where(blank, np.float32(np.nan), stations["pm25_raw"].values),
        stations["flag"].values,
    )
    places = (
        stations["lon"].values,
        stations["lat"].values,
        np.array(stations["city"].values.tolist(), str),
    )
    breaks = np.flatnonzero(np.diff(stations["time"].values) != HOUR) + 1
    flags = np.concatenate(
        [flags_of(part, *places, stations.attrs["checks"]) for part in np.split(raw, breaks)]
    )
    flags = np.where(old >= Flag.CONFLICT, old, flags)  # these do not come from the checks
    pm25 = np.where(np.isin(np.arange(256), KEPT)[flags], raw, np.float32(np.nan))
    stations = stations.assign(pm25=(dims, pm25), flag=(dims, flags))
    if stations.attrs.get("reference_conditions") == conditions.CONVERTED:
        conditions.to_ambient(
            stations,
            lambda hours: [stations[n].sel(time=hours).values for n in ("temperature", "pressure")],
        )
    return stations
