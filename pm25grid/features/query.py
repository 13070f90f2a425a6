"""Places and hours to estimate, with the stations that they may see."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from pm25grid.features.network import Network
from pm25grid.grid import Grid, cartesian, great_circle
from pm25grid.kernels.lanes import grid_tiles, row_tiles
from pm25grid.kernels.neighbours import FAR, nearest


@dataclass(frozen=True, eq=False)
class Query:
    """A grid block, or one station's rows. Features are functions of a query and nothing else."""

    network: Network
    hours: np.ndarray  # places in the network's times
    stations: np.ndarray  # places in the network's stations, ascending
    active: np.ndarray  # (hour, station): which of them may be neighbours
    lon: np.ndarray  # (cell,)
    lat: np.ndarray
    points: np.ndarray  # (3, cell)
    tiles: np.ndarray
    covariates: dict[str, np.ndarray]  # (hour, cell)
    grid: Grid | None = None
    wanted: np.ndarray | None = None  # (hour, cell), if not all are; the rest may be anything
    device: str = "cpu"
    km: np.ndarray | None = None  # what `distance` gives, where it is known already

    @classmethod
    def at(
        cls,
        network: Network,
        hours: np.ndarray,
        lon: np.ndarray,
        lat: np.ndarray,
        covariates: dict[str, np.ndarray],
    ) -> Self:
        """Any points, seeing the whole network."""
        points = np.ascontiguousarray(cartesian(lon, lat).T, np.float32)
        everyone, active = np.arange(len(network.codes)), network.basis[hours] > 0
        return cls(
            network, hours, everyone, active, lon, lat, points, row_tiles(len(lon)), covariates
        )

    @classmethod
    def block(cls, network: Network, grid: Grid, covariates: dict[str, np.ndarray]) -> Self:
        """The cells of a grid in all the network's hours. Covariates are (hour or 1, y, x)."""
        hours, shape = np.arange(len(network.times)), (len(network.times), grid.ny * grid.nx)
        flat = {
            name: np.broadcast_to(np.asarray(values, np.float32).reshape(-1, shape[1]), shape)
            for name, values in covariates.items()
        }
        lon, lat = (axis.ravel() for axis in np.meshgrid(grid.lon, grid.lat))
        tiles = grid_tiles(grid.ny, grid.nx, grid.row, grid.col)
        return replace(cls.at(network, hours, lon, lat, flat), tiles=tiles, grid=grid)

    @classmethod
    def station(
        cls, network: Network, station: int, hours: np.ndarray, hidden_km: np.ndarray | float = 0
    ) -> Self:
        """A station's rows, blind to itself and to the stations within `hidden_km` (per row)."""
        here = slice(station, station + 1)
        covariates = {name: table[hours, here] for name, table in network.covariates.items()}
        query = cls.at(network, hours, network.lon[here], network.lat[here], covariates)
        km = network.separations[station].copy()
        km[station] = -1
        return replace(query, active=query.active & (km >= np.reshape(hidden_km, (-1, 1))))

    @property
    def times(self) -> np.ndarray:
        return self.network.times[self.hours]

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.hours), len(self.lon)

    @property
    def sites(self) -> np.ndarray:
        return self.network.sites[self.stations]

    @cached_property
    def wanted_tiles(self) -> np.ndarray:
        """(tile, hour)"""
        if self.wanted is None:
            return np.ones((len(self.tiles), len(self.hours)), bool)
        return np.ascontiguousarray(self.wanted[:, self.tiles].any(axis=2).T)

    def slabs(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Runs of hours, each with tiles of the wanted values among its flat (hour, cell) ones."""
        if not self.grid:
            yield slice(None), row_tiles(math.prod(self.shape))
            return
        for hour, wanted in enumerate(self.wanted_tiles.T):
            if wanted.any():
                yield slice(hour, hour + 1), self.tiles[wanted]

    def pick(self, table: np.ndarray) -> np.ndarray:
        """The query's part of one of the network's (time, station) arrays."""
        return table[np.ix_(self.hours, self.stations)]

    def only(self, keep: np.ndarray) -> Self:
        """The same, seeing just the stations where the network's (time, station) mask holds."""
        return replace(self, active=self.active & self.pick(keep), km=None)

    def near(self, rank: int, margin_km: float = 0) -> Self:
        """The same, without stations that are never among the `rank` nearest of a place.

        Places count that lie within `margin_km` of the cells. This only saves time.
        """
        centre = self.points.mean(axis=1)
        radius = np.linalg.norm(self.points.T - centre, axis=1).max() + margin_km
        away = np.linalg.norm(self.sites - centre, axis=1)
        order = np.argsort(away)
        for count in (4 * rank + 64, len(order)):  # most hours need only the first few
            active = self.active[:, order[:count]]
            seen = active.cumsum(axis=1, dtype=np.int32)
            if (seen[:, -1] >= rank).all():
                break
        needed = away[order[:count]][(active & (seen <= rank)).any(axis=0)]
        keep = away <= needed.max(initial=0) + 2 * radius + 1
        active = np.ascontiguousarray(self.active[:, keep])
        return replace(self, stations=self.stations[keep], active=active)

    def distance(self) -> np.ndarray:
        """Km (hour, cell) to the nearest station in sight; NaN in an hour without one."""
        if self.km is not None:
            return self.km
        near = self.near(1)
        return nearest(near.points, near.tiles, near.sites, near.active)

    def neighbour_table(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Stations and km (hour, count) nearest to a query of one cell; FAR where too few."""
        near = self.near(count)
        km = great_circle(near.sites, near.points[:, 0])
        order = np.argsort(km, kind="stable")
        active = np.pad(near.active[:, order], ((0, 0), (0, count)))
        first = np.argsort(~active, axis=1, kind="stable")[:, :count]
        found = np.take_along_axis(active, first, axis=1)
        stations, km = (np.pad(array[order], (0, count))[first] for array in (near.stations, km))
        return stations, np.where(found, km, FAR)
