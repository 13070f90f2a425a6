"""Hourly readings from CNEMC's wide day files, or from a long table of station, time and value."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
import pandas as pd

from pm25grid.errors import InputError
from pm25grid.grid import HOUR, UTC_OFFSET
from pm25grid.sources.cells import bad_cell, instants, numbers
from pm25grid.sources.find import File, tables_in
from pm25grid.sources.tables import PM25, STATION, Table, key, locate, split

FIRST_YEAR = 2000
_WIDE = {"date": ("date", "日期"), "hour": ("hour", "小时"), "type": ("type", "类型")}
_LONG = {
    "station": STATION,
    "pm25": PM25,
    "time": ("datetime", "timestamp", "timepoint", "time", "timeutc", "监测时间", "时间"),
    "date": _WIDE["date"],
    "year": ("year", "年"),
    "month": ("month", "月"),
    "day": ("day", "日"),
    "hour": (*_WIDE["hour"], "时"),
    "type": ("type", "parameter", "pollutant", "类型"),
}


@dataclass(frozen=True)
class Sheet:
    """Readings (time, station) of one table. A time or a code may occur twice."""

    times: np.ndarray
    codes: list[str]
    values: np.ndarray


def zone_of(name: str) -> tzinfo:
    """A time zone from a name such as Asia/Shanghai, UTC or +08:00."""
    if offset := re.fullmatch(r"(?:UTC|GMT)?([+-]\d\d?)(?::?00)?", name.strip().upper()):
        return timezone(timedelta(hours=int(offset[1])))
    try:
        return UTC if name.upper() == "UTC" else ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise InputError(f"'{name}' is not a time zone; use Asia/Shanghai, UTC or +08:00") from None


def _is_wide(header: list[str]) -> bool:
    return len(locate(header[:5], _WIDE)) == 3 and not _is_long(header[:20])


def _is_long(header: list[str]) -> bool:
    found = set(locate(header, _LONG))
    return {"station", "pm25"} <= found and bool({"time", "date", "day"} & found)


def _hours(label: str, column: pd.Series) -> np.ndarray:
    hours = numbers(label, column.str.replace(r"(:00)+\s*$", "", regex=True))
    if (wrong := ~np.isin(hours, range(25))).any():
        raise bad_cell(label, column, column[wrong].iloc[0], "is not an hour from 0 to 24")
    return hours.astype(int) * HOUR


def _stamps(label: str, column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Wall-clock times of a column, and their UTC offsets (NaT where none is written)."""
    codes, moments = instants(label, column)
    for i, moment in enumerate(moments):
        if not FIRST_YEAR <= moment.year <= datetime.now(UTC).year + 1:
            raise bad_cell(label, column, column[codes == i].iloc[0], "is not a possible date")
    clock = np.array([moment.replace(tzinfo=None) for moment in moments], "M8[ns]")
    return clock[codes], np.array([moment.utcoffset() for moment in moments], "m8[ns]")[codes]


def _wide(table: Table, hours: np.ndarray | None) -> Sheet:
    """Stamps are Beijing time and end the hour. The `date` column counts, not the file's name."""
    places, separator, width = locate(table.header[:5], _WIDE), table.separator, len(table.header)
    columns = [i for i, code in enumerate(table.header) if code and i not in places.values()]
    rows, lines, wanted = {}, table.text.splitlines(), dict[str, bool]()
    for number, line in enumerate(lines, table.line):
        # Only one row in fifteen is PM2.5, so the others are judged by their first cells.
        start = split(line[:80], separator)
        kind = start[places["type"]] if len(start) > places["type"] else ""
        if kind not in wanted:
            wanted[kind] = key(kind) == "pm25"
        last = number == table.line + len(lines) - 1 and start[0].strip()[:1].isdigit()
        if wanted[kind] or last:
            cells = split(line, separator)
            if len(cells) <= max(columns, default=0) or "".join(cells[width:]).strip():
                raise table.misshapen(number, len(cells))
            if wanted[kind]:
                rows[number] = [*cells, ""][:width] if len(cells) != width else cells
    texts = np.array(list(rows.values()), object).reshape(-1, width)
    date, hour = (
        pd.Series(texts[:, places[name]], list(rows), object) for name in ("date", "hour")
    )
    times = _stamps(table.label, date)[0] + _hours(table.label, hour) - UTC_OFFSET
    if hours is not None and not np.isin(times, hours).any():
        return Sheet(times[:0], [], np.zeros((0, 0), np.float32))
    values = pd.Series(texts[:, columns].ravel(), np.repeat(list(rows), len(columns)), object)
    return Sheet(
        times,
        [table.header[i].upper() for i in columns],
        numbers(table.label, values).reshape(len(rows), len(columns)).astype(np.float32),
    )


def _long(table: Table, zone: str | None, stamp: str) -> Sheet:
    label, frame = table.label, table.frame(locate(table.header, _LONG))
    if "type" in frame and (kinds := [k for k in frame["type"].unique() if key(k) == "pm25"]):
        frame = frame[frame["type"].isin(kinds)]
    elif "type" in frame and "pm25" not in map(key, table.header):
        frame = frame[:0]
    if (frame["station"] == "").any():
        raise bad_cell(label, frame["station"], "", "is not a station")

    hour = frame.get("hour")
    if "time" in frame and not frame["time"].str.fullmatch(r"\d\d?(:\d\d)*").all():
        column, hour = frame["time"], None
    elif "date" in frame or {"year", "month", "day"} <= set(frame):
        hour = frame.get("time", hour)
        parts = [frame[name] for name in ("year", "month", "day") if name in frame]
        column = frame["date"] if "date" in frame else parts[0].str.cat(parts[1:], sep="-")
    else:
        raise InputError(f"{label}: no column gives the date")
    clock, offset = _stamps(label, column)
    if hour is not None:
        clock = clock.astype("M8[D]") + _hours(label, hour).astype("m8[ns]")
    elif len(np.unique(clock)) > 1 and (clock == clock.astype("M8[D]")).all():
        raise InputError(f"{label}: has dates without hours, but hourly readings are needed")

    times = clock - offset
    if (naive := np.isnat(offset)).any():
        if zone is None:
            raise InputError(
                f"{label}: its times have no time zone; state it, such as timezone = "
                '"Asia/Shanghai" under [stations]'
            )
        local = pd.DatetimeIndex(clock[naive]).tz_localize(zone_of(zone), "NaT", "NaT")
        times[naive] = local.tz_convert(None).to_numpy()
    if (odd := times != times.astype("M8[h]")).any():
        raise bad_cell(label, column, column[odd].iloc[0], "is not one whole hour")

    # A repeated station-hour gets a row of its own, so that the merge can compare the two.
    station, codes = pd.factorize(frame["station"].str.upper())
    repeat = pd.Series(station).groupby([times, station]).cumcount().to_numpy()
    row, labels = pd.MultiIndex.from_arrays([times, repeat]).factorize()
    values = np.full((len(labels), len(codes)), np.nan, np.float32)
    values[row, station] = numbers(label, frame["pm25"])
    ends = labels.get_level_values(0).to_numpy("M8[ns]") + HOUR * (stamp == "start")
    return Sheet(ends, list(codes), values)


def read_sheets(
    file: File, zone: str | None = None, stamp: str = "end", hours: np.ndarray | None = None
) -> list[Sheet]:
    """The readings in a file or archive, at most those of `hours`."""
    sheets = []
    for label, content in tables_in(file):
        tables = Table.read(label, content, lambda row: _is_wide(row) or _is_long(row))
        if not tables:
            raise InputError(
                f"{label}: {'has no header row' if content.strip() else 'is empty'}; expected "
                "date, hour, type and station codes, or station, time and pm25"
            )
        for table in tables:
            sheet = _wide(table, hours) if _is_wide(table.header) else _long(table, zone, stamp)
            keep = slice(None) if hours is None else np.isin(sheet.times, hours)
            sheets.append(Sheet(sheet.times[keep], sheet.codes, sheet.values[keep]))
    return [sheet for sheet in sheets if len(sheet.times)]
