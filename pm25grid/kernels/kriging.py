"""Ordinary kriging in its dual form: solve at a few anchors, evaluate at every cell."""

import numpy as np

from pm25grid.kernels.lanes import LANES, exp, kernel
from pm25grid.kernels.neighbours import distances

F = np.float32


@kernel(fastmath=True)
def _dual(system: np.ndarray, n: int) -> float:
    """Solve in place. Rows 0..n-1 hold the covariance, row n ones and row n + 1 the readings.

    Returns the local mean, and leaves the dual weights in row n + 1.
    """
    for j in range(n):  # Cholesky; the two extra rows get their forward substitution with it
        scale = 0.0
        for i in range(j, n + 2):
            rest = system[i, j]
            for k in range(j):
                rest -= system[i, k] * system[j, k]
            if i == j:
                scale = 1 / np.sqrt(rest)
            system[i, j] = rest * scale
    ones, weights = system[n, :n], system[n + 1, :n]
    mean = (ones * weights).sum() / (ones * ones).sum()
    weights -= mean * ones
    for i in range(n - 1, -1, -1):
        weights[i] /= system[i, i]
        for k in range(i):
            weights[k] -= system[i, k] * weights[i]
    return mean


@kernel
def solve(
    order: np.ndarray,  # (anchor, site): the sites by distance from each anchor
    covariance: np.ndarray,  # (site, site), with the nugget
    active: np.ndarray,  # (hour, site)
    values: np.ndarray,  # (hour, site)
    neighbours: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sites (anchor, hour, k; -1 where unused), their dual weights, and means (anchor, hour)."""
    shape = (len(order), len(active), neighbours)
    used, weights = np.full(shape, -1, np.int32), np.zeros(shape, F)
    means = np.full(shape[:2], np.nan, F)
    system = np.empty((neighbours + 2, neighbours))
    for anchor in range(len(order)):
        for hour in range(len(active)):
            n, near = 0, used[anchor, hour]
            for site in order[anchor]:
                if active[hour, site]:
                    near[n] = site
                    n += 1
                    if n == neighbours:
                        break
            for i in range(n):
                for j in range(i + 1):
                    system[i, j] = covariance[near[i], near[j]]
                system[n, i], system[n + 1, i] = 1, values[hour, near[i]]
            if n:
                means[anchor, hour] = _dual(system, n)
                weights[anchor, hour, :n] = system[n + 1, :n]
    return used, weights, means


@kernel(fastmath={"contract"})
def evaluate(
    points: np.ndarray,  # (3, cell)
    tiles: np.ndarray,  # (tile, lane)
    anchors: np.ndarray,  # (tile, corner)
    shares: np.ndarray,  # (corner, cell): how much of each corner's solution a cell takes
    sites: np.ndarray,
    used: np.ndarray,
    weights: np.ndarray,
    means: np.ndarray,
    range_km: float,
) -> np.ndarray:
    """Estimates (hour, cell) under an exponential covariance."""
    out = np.zeros((used.shape[1], points.shape[1]), F)
    part, total, lanes = np.empty(LANES, F), np.empty(LANES, F), tiles.shape[1]
    place, rate = np.empty(len(sites) + 1, np.int64), F(-1 / range_km)
    for t, tile in enumerate(tiles):
        place[:] = 0
        for anchor in anchors[t]:
            for site in used[anchor].ravel():
                place[site] = 1
        members = np.nonzero(place[:-1])[0]
        place[members] = np.arange(len(members))
        covariance = distances(points, tile, sites[members])
        for i in range(len(members)):
            for lane in range(lanes):
                covariance[i, lane] = exp(rate * covariance[i, lane])
        for hour in range(used.shape[1]):
            total[:] = 0
            for corner, anchor in enumerate(anchors[t]):
                part[:] = means[anchor, hour]
                for k, site in enumerate(used[anchor, hour]):
                    if site >= 0:
                        weight, i = weights[anchor, hour, k], place[site]
                        for lane in range(lanes):
                            part[lane] += weight * covariance[i, lane]
                for lane in range(lanes):
                    total[lane] += shares[corner, tile[lane]] * part[lane]
            for lane in range(lanes):
                out[hour, tile[lane]] = total[lane]
    return out
