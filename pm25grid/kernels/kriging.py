"""Ordinary kriging in its dual form: solve at a few anchors, evaluate at every cell."""

import numpy as np

from pm25grid.kernels.lanes import LANES, exp, kernel
from pm25grid.kernels.neighbours import distances

F = np.float32


@kernel(fastmath=True)
def _dual(system: np.ndarray, n: int, channels: int, means: np.ndarray) -> None:
    """Solve in place. Columns 0..n-1 hold the covariance, column n ones, and the rest the values.

    Fills in the local means, and leaves the dual weights in place of the values.
    """
    width = np.uint64(n + 1 + channels)
    for j in range(n):  # Cholesky by rows, which also substitutes forward in the extra columns
        row, start = system[j], np.uint64(j // 8 * 8)  # whole vectors; the extra cells are unused
        k = 0
        while k + 4 <= j:
            a, b, c, d = system[k], system[k + 1], system[k + 2], system[k + 3]
            aj, bj, cj, dj = a[j], b[j], c[j], d[j]
            for i in range(start, width):
                row[i] -= aj * a[i] + bj * b[i] + cj * c[i] + dj * d[i]
            k += 4
        for rest in range(k, j):
            a, aj = system[rest], system[rest, j]
            for i in range(start, width):
                row[i] -= aj * a[i]
        scale = 1 / np.sqrt(row[j])
        for i in range(start, width):
            row[i] *= scale
    norm = 0.0
    for j in range(n):
        norm += system[j, n] ** 2
    weights = np.empty(n)
    for channel in range(channels):
        column, mean = n + 1 + channel, 0.0
        for j in range(n):
            mean += system[j, n] * system[j, column] / norm
        means[channel] = mean
        for j in range(n - 1, -1, -1):
            total = system[j, column] - mean * system[j, n]
            for i in range(np.uint64(j + 1), np.uint64(n)):
                total -= system[j, i] * weights[i]
            weights[j] = system[j, column] = total / system[j, j]


@kernel
def choose(
    order: np.ndarray, wanted: np.ndarray, active: np.ndarray, neighbours: int
) -> np.ndarray:
    """The nearest active sites (anchor, hour, k), from `order` (anchor, site); -1 where unused."""
    used = np.full((*wanted.shape, neighbours), -1, np.int32)
    for anchor in range(len(order)):
        for hour in np.nonzero(wanted[anchor])[0]:
            n = 0
            for site in order[anchor]:
                if active[hour, site]:
                    used[anchor, hour, n] = site
                    n += 1
                    if n == neighbours:
                        break
    return used


@kernel
def solve(
    used: np.ndarray,
    hours: np.ndarray,  # each hour's place in the network's arrays
    stations: np.ndarray,  # each site's place in them
    covariance: np.ndarray,  # network (station, station), with the nugget
    values: np.ndarray,  # network (hour, station, channel)
    own: np.ndarray,  # (channel, anchor, hour, k): more channels, whose values differ by anchor
) -> tuple[np.ndarray, np.ndarray]:
    """By (anchor, hour): dual weights (channel, k) and local means (channel)."""
    anchors, count, neighbours = used.shape
    common, channels = values.shape[2], values.shape[2] + len(own)
    weights = np.zeros((anchors, count, channels, neighbours), F)
    means = np.full((anchors, count, channels), np.nan, F)
    system = np.zeros((neighbours, (neighbours + channels + 8) // 8 * 8))
    columns = np.empty(neighbours, np.uint64)
    for anchor in range(anchors):
        for hour in range(count):
            n = 0
            while n < neighbours and used[anchor, hour, n] >= 0:
                columns[n] = stations[used[anchor, hour, n]]
                n += 1
            for i in range(n):
                for j in range(i // 8 * 8, n):
                    system[i, j] = covariance[columns[i], columns[j]]
                system[i, n] = 1
                for channel in range(common):
                    system[i, n + 1 + channel] = values[hours[hour], columns[i], channel]
                for channel in range(len(own)):
                    system[i, n + 1 + common + channel] = own[channel, anchor, hour, i]
            if n:
                _dual(system, n, channels, means[anchor, hour])
            for channel in range(channels):
                for i in range(n):
                    weights[anchor, hour, channel, i] = system[i, n + 1 + channel]
    return weights, means


@kernel(fastmath={"contract"})
def evaluate(
    points: np.ndarray,  # (3, cell)
    point_lift: np.ndarray,  # (cell,): a fourth coordinate, in km
    tiles: np.ndarray,  # (tile, lane)
    wanted: np.ndarray,  # (tile, hour): the others are left at 0
    anchors: np.ndarray,  # (tile, corner)
    shares: np.ndarray,  # (corner, cell): how much of each corner's solution a cell takes
    sites: np.ndarray,
    site_lift: np.ndarray,
    used: np.ndarray,
    weights: np.ndarray,
    means: np.ndarray,
    range_km: float,
) -> np.ndarray:
    """Estimates (channel, hour, cell) under an exponential covariance."""
    channels, lanes = means.shape[2], tiles.shape[1]
    out = np.zeros((channels, used.shape[1], points.shape[1]), F)
    part, total, lift = np.empty(LANES, F), np.empty(LANES, F), np.empty(LANES, F)
    share = np.empty((len(shares), LANES), F)
    place, rate = np.empty(len(sites) + 1, np.int64), F(-1 / range_km)
    rows = np.zeros(used.shape[2] + 3, np.uint64)
    scales = np.zeros(used.shape[2] + 3, F)
    for t, tile in enumerate(tiles):
        if not wanted[t].any():
            continue
        place[:] = 0
        for anchor in anchors[t]:
            for site in used[anchor].ravel():
                place[site] = 1
        members = np.nonzero(place[:-1])[0]
        place[members], place[-1] = np.arange(len(members)), 0
        for lane in range(lanes):
            lift[lane] = point_lift[tile[lane]]
            for corner in range(len(shares)):
                share[corner, lane] = shares[corner, tile[lane]]
        near = distances(points, tile, sites[members])
        for i, site in enumerate(members):
            for lane in range(lanes):
                km, up = near[i, lane], lift[lane] - site_lift[site]
                near[i, lane] = exp(rate * np.sqrt(km * km + up * up))

        for hour in np.nonzero(wanted[t])[0]:
            for channel in range(channels):
                total[:] = 0
                for corner, anchor in enumerate(anchors[t]):
                    part[:] = means[anchor, hour, channel]
                    count = used.shape[2] if len(members) else 0
                    for k in range(count):
                        rows[k], scales[k] = (
                            place[used[anchor, hour, k]],
                            weights[anchor, hour, channel, k],
                        )
                    for k in range(0, count, 4):  # four at a time; spare ones have weight 0
                        a, b, c, d = rows[k], rows[k + 1], rows[k + 2], rows[k + 3]
                        p, q, r, s = scales[k], scales[k + 1], scales[k + 2], scales[k + 3]
                        for lane in range(lanes):
                            part[lane] += (p * near[a, lane] + q * near[b, lane]) + (
                                r * near[c, lane] + s * near[d, lane]
                            )
                    for lane in range(lanes):
                        total[lane] += share[corner, lane] * part[lane]
                for lane in range(lanes):
                    out[channel, hour, tile[lane]] = total[lane]
    return out
