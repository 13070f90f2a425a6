"""A user's table of points, with dates or address histories."""

from dataclasses import dataclass
from os import PathLike
from typing import TypeAlias

import numpy as np
import pandas as pd

from pm25grid.errors import InputError
from pm25grid.grid import Grid, cell_of
from pm25grid.products.datums import to_wgs84
from pm25grid.sources.cells import instants
from pm25grid.sources.find import find, tables_in
from pm25grid.sources.locations import coordinates
from pm25grid.sources.tables import LAT, LON, Table, locate

PointsLike: TypeAlias = str | PathLike[str] | pd.DataFrame
_COLUMNS = {
    "lon": LON,
    "lat": LAT,
    "id": ("id", "personid", "subjectid", "subject", "编号"),
    "date": ("date", "eventdate", "日期"),
    "start": ("start", "startdate", "from", "开始日期", "起始日期", "开始"),
    "end": ("end", "enddate", "to", "结束日期", "结束"),
}
NO_DAY = np.datetime64("NaT", "D")


@dataclass(frozen=True, eq=False)
class Points:
    """`table` is the user's, as given. `cells` are flat places in the grid, -1 outside it."""

    label: str
    table: pd.DataFrame
    places: dict[str, int]  # of the columns that mean something to us
    cells: np.ndarray
    dates: dict[str, np.ndarray]  # "date", "start" and "end", as far as it has them

    def column(self, name: str) -> pd.Series:
        return self.table.iloc[:, self.places[name]]


def _days(label: str, column: pd.Series) -> np.ndarray:
    days, given = np.full(len(column), NO_DAY), (column != "").to_numpy()
    codes, moments = instants(label, column[given])
    days[given] = np.array([moment.date() for moment in moments], "M8[D]")[codes]
    return days


def _table(points: PointsLike) -> tuple[str, pd.DataFrame]:
    if isinstance(points, pd.DataFrame):
        return "the points", points.set_axis(pd.RangeIndex(1, len(points) + 1))
    label, content = next(tables_in(find(points)[0]))
    tables = Table.read(label, content, lambda row: {"lon", "lat"} <= set(locate(row, _COLUMNS)))
    if len(tables) != 1:
        raise InputError(f"{label}: needs exactly one sheet with the columns lon and lat")
    named = {str(i): i for i, name in enumerate(tables[0].header) if name}
    return label, tables[0].frame(named).set_axis(
        [tables[0].header[i] for i in named.values()], axis=1
    )


def read_points(points: PointsLike, grid: Grid, datum: str) -> Points:
    label, table = _table(points)
    places = locate(list(map(str, table.columns)), _COLUMNS)
    if table.empty or not {"lon", "lat"} <= set(places):
        raise InputError(f"{label}: needs at least one row, with the columns lon and lat")
    if ("start" in places) != ("end" in places):
        raise InputError(f"{label}: has only one of the columns start and end")
    text = pd.DataFrame(
        {
            name: table.iloc[:, i].astype(str).mask(table.iloc[:, i].isna(), "")
            for name, i in places.items()
        }
    )
    lon, lat = to_wgs84(datum, *coordinates(label, text))

    def cells_at(lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
        rows, cols = cell_of(np.nan_to_num(lon), np.nan_to_num(lat))
        rows, cols = rows - grid.row, cols - grid.col
        return np.where(
            (rows >= 0) & (rows < grid.ny) & (cols >= 0) & (cols < grid.nx),
            rows * grid.nx + cols,
            -1,
        )

    cells = cells_at(lon, lat)
    if (cells < 0).all() and (cells_at(lat, lon) >= 0).any():
        raise InputError(f"{label}: longitude and latitude are swapped")
    dates = {name: _days(label, text[name]) for name in ("date", "start", "end") if name in text}
    if "end" in dates and (backward := dates["end"] < dates["start"]).any():
        raise InputError(f"{label}, line {table.index[backward][0]}: end is before start")
    return Points(label, table, places, cells, dates)
