"""The station-hours that a model learns from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import xarray as xr

from pm25grid.errors import InputError
from pm25grid.features.network import Network
from pm25grid.features.query import Query
from pm25grid.grid import Grid

MARGIN_KM = 300.0
MOST_NETWORK_VALUES = 4e6  # hours × stations of one variable that training holds in memory


def near_area(stations: xr.Dataset, grid: Grid) -> np.ndarray:
    """Which stations give training rows."""
    margin = stations.attrs.get("margin_km", MARGIN_KM)
    return grid.distance(stations["lon"].values, stations["lat"].values) <= margin


def count_rows(stations: xr.Dataset, hours: np.ndarray, near: np.ndarray) -> np.ndarray:
    """Readings in each hour at the stations that are `near`, read a month at a time."""
    months = np.array_split(hours, -(-len(hours) // 744))
    tables = (Network.reporting(stations, month, ()).basis[:, near] for month in months)
    return np.concatenate([np.count_nonzero(table, axis=1) for table in tables])


@dataclass(frozen=True, eq=False)
class Training:
    """`rows` marks (time, station) of the network. A row sees no station within its `hidden` km."""

    network: Network
    rows: np.ndarray
    hidden: np.ndarray

    @classmethod
    def select(
        cls,
        stations: xr.Dataset,
        hours: np.ndarray,
        near: np.ndarray,
        covariates: Sequence[str],
        most_rows: int,
        rng: np.random.Generator,
    ) -> Self:
        """All the readings or, past `most_rows`, a random sample spread over many hours."""
        counts = count_rows(stations, hours, near)
        if not counts.any():
            raise InputError("no station near the area has a reading in the training period")
        hours = hours[counts > 0]
        most_hours = int(MOST_NETWORK_VALUES // len(near))
        if counts.sum() > most_rows and len(hours) > most_hours:
            hours = np.sort(rng.choice(hours, most_hours, replace=False))
        network = Network.reporting(stations, hours, covariates)
        rows = (network.basis > 0) & near
        return cls(network, rows, np.zeros(rows.shape, np.float32)).sample(most_rows, rng)

    def sample(self, count: int, rng: np.random.Generator) -> Self:
        places = np.flatnonzero(self.rows)
        if len(places) <= count:
            return self
        rows = np.zeros(self.rows.size, bool)
        rows[rng.choice(places, count, replace=False)] = True
        return replace(self, rows=rows.reshape(self.rows.shape))

    def far_from_stations(self, rng: np.random.Generator) -> Self:
        """Half the rows lose their neighbours within 10 to 100 km, as most of the map has none.

        Stations cluster in cities, so a model that always saw one next door would never learn
        what to do between them.
        """
        km = rng.uniform(10, 100, self.rows.shape).astype(np.float32)
        return replace(self, hidden=km * (rng.random(self.rows.shape) < 0.5))

    def queries(self) -> Iterator[tuple[int, Query]]:
        for station in np.flatnonzero(self.rows.any(axis=0)).tolist():
            hours = np.flatnonzero(self.rows[:, station])
            yield station, Query.station(self.network, station, hours, self.hidden[hours, station])
