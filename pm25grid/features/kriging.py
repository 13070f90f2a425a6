"""Ordinary kriging of the stations.

At a station the system is solved for its own neighbours. On a grid it is solved at anchors every
0.16°, and a cell blends the solutions of the four around it. That is 256 times less work, and the
map shows no step where a neighbour enters or leaves the set.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from pm25grid.features.network import separations
from pm25grid.features.query import Query
from pm25grid.grid import Grid, cartesian, centre_of
from pm25grid.kernels import kriging
from pm25grid.kernels.lanes import SIDE

SPACING = 2 * SIDE  # cells between anchors; a tile then lies between four of them


def _lattice(grid: Grid, tiles: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Anchors' positions, the four of each tile, and their shares (corner, cell)."""
    (top, down), (left, across) = divmod(grid.rows, SPACING), divmod(grid.cols, SPACING)
    rows, cols = (np.arange(cells[0], cells[-1] + 2) * SPACING for cells in (top, left))
    positions = cartesian(*centre_of(rows[:, None], cols)).reshape(-1, 3)
    first = ((top - top[0])[:, None] * len(cols) + left - left[0]).ravel()[tiles[:, :1]]
    y, x = down[:, None] / SPACING, across / SPACING
    shares = np.reshape([(1 - y) * (1 - x), (1 - y) * x, y * (1 - x), y * x], (4, -1))
    return positions, first + np.array([0, 1, len(cols), len(cols) + 1]), shares


@dataclass(frozen=True)
class Kriging:
    """An exponential covariance. With `lift`, a km of height counts as that many km of distance."""

    neighbours: int = 48
    range_km: float = 200
    nugget: float = 0.05
    lift: float = 0

    def _lifted(self, covariates: Mapping[str, np.ndarray], count: int) -> np.ndarray:
        if not self.lift or "elevation" not in covariates:
            return np.zeros(count, np.float32)
        return (covariates["elevation"][0] * (self.lift / 1000)).astype(np.float32)

    def __call__(self, query: Query, values: np.ndarray) -> np.ndarray:
        """The network's (time, station, channel) values at the query's (channel, hour, cell)."""
        network = query.network
        if query.grid:
            positions, anchors, shares = _lattice(query.grid, query.tiles)
        else:
            positions, anchors, shares = query.points.T, np.zeros((1, 1), int), np.ones((1, 1))
        query = query.near(self.neighbours, margin_km=2 * SPACING)
        away = ((positions[:, None] - query.sites.astype(float)) ** 2).sum(axis=-1)
        wanted = np.zeros((len(positions), len(query.hours)), bool)
        for corner in anchors.T:
            np.logical_or.at(wanted, corner, query.wanted_tiles)
        site_lift = self._lifted(network.covariates, len(network.codes))
        solution = kriging.solve(
            np.argsort(away, axis=1, kind="stable"),
            wanted,
            query.active,
            query.hours,
            query.stations,
            _covariance(self, network.sites.tobytes(), site_lift.tobytes()),
            np.require(values, np.float32, "CW"),
            self.neighbours,
        )
        return kriging.evaluate(
            query.points,
            self._lifted(query.covariates, query.shape[1]),
            query.tiles,
            query.wanted_tiles,
            anchors,
            shares.astype(np.float32),
            query.sites,
            site_lift[query.stations],
            *solution,
            float(self.range_km),
        )


@lru_cache(4)
def _covariance(model: Kriging, sites: bytes, lifts: bytes) -> np.ndarray:
    lift = np.frombuffer(lifts, np.float32)
    km = np.hypot(separations(sites), lift[:, None] - lift)
    return np.exp(-km / model.range_km) + model.nugget * np.eye(len(lift), dtype=np.float32)
