"""Ordinary kriging of the stations.

At a station the system is solved for its own neighbours. On a grid it is solved at anchors every
0.16°, and a cell blends the solutions of the four around it. That is 256 times less work, and the
map shows no step where a neighbour enters or leaves the set.
"""

import numpy as np

from pm25grid.features.query import Query
from pm25grid.grid import Grid, cartesian, centre_of, great_circle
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


def krige(
    query: Query,
    table: np.ndarray,
    neighbours: int = 48,
    range_km: float = 200,
    nugget: float = 0.05,
) -> np.ndarray:
    """A (time, station) table at the query's (hour, cell), under an exponential covariance."""
    if query.grid:
        positions, anchors, shares = _lattice(query.grid, query.tiles)
    else:
        positions, anchors, shares = query.points.T, np.zeros((1, 1), int), np.ones((1, 1))
    query = query.near(neighbours, margin_km=2 * SPACING)
    sites = query.sites.astype(float)
    covariance = np.exp(-great_circle(sites[:, None], sites) / range_km)
    covariance += nugget * np.eye(len(sites))
    order = np.argsort(great_circle(positions[:, None], sites), axis=1, kind="stable")
    solution = kriging.solve(order, covariance, query.active, query.pick(table), neighbours)
    return kriging.evaluate(
        query.points,
        query.tiles,
        anchors,
        shares.astype(np.float32),
        query.sites,
        *solution,
        float(range_km),
    )
