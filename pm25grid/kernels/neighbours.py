"""Finding each cell's nearest stations, a tile at a time.

`points` is (3, cell) and `sites` is (site, 3), float32 km from the Earth's centre. `active` is
(hour, site). A tile's pool keeps the sites in their given order, so sums over it do not depend
on where the tile lies.
"""

from typing import Any

import numpy as np

from pm25grid.kernels.lanes import LANES, inlined, kernel

F = np.float32
FAR = F(1e9)
_INVERSE_DIAMETER = F(1 / (2 * 6371.0088))


@inlined
def arc(chord: Any) -> Any:
    """Great-circle km of a chord, by a series that is good to 1e-4 up to 6,000 km."""
    q = chord * _INVERSE_DIAMETER * chord * _INVERSE_DIAMETER
    return chord * (F(1) + q * (F(1 / 6) + q * (F(3 / 40) + q * (F(15 / 336) + q * F(0.04)))))


@kernel
def distances(points: np.ndarray, tile: np.ndarray, sites: np.ndarray) -> np.ndarray:
    """Great-circle km (site, lane)."""
    lanes = np.empty((3, LANES), F)
    for axis in range(3):
        for lane in range(LANES):
            lanes[axis, lane] = points[axis, tile[lane]]
    km = np.empty((len(sites), LANES), F)
    for i in range(len(sites)):
        x, y, z = sites[i, 0], sites[i, 1], sites[i, 2]
        for lane in range(km.shape[1]):
            dx, dy, dz = lanes[0, lane] - x, lanes[1, lane] - y, lanes[2, lane] - z
            km[i, lane] = arc(np.sqrt(dx * dx + dy * dy + dz * dz))
    return km


@kernel
def pool(
    points: np.ndarray, tile: np.ndarray, sites: np.ndarray, active: np.ndarray, rank: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The sites that can be among the `rank` nearest of some lane in some hour.

    Returns them, their km (site, lane), their km from the tile's centre, and two bounds (hour, 2)
    on the latter: a site below the first is inside every lane's set, one above the second in none.
    """
    centre = np.zeros(3)
    for axis in range(3):
        centre[axis] = (points[axis, tile[0]] + points[axis, tile[LANES - 1]]) / 2
    spread = 0.0
    for lane in range(LANES):
        x, y, z = points[0, tile[lane]], points[1, tile[lane]], points[2, tile[lane]]
        spread = max(spread, (x - centre[0]) ** 2 + (y - centre[1]) ** 2 + (z - centre[2]) ** 2)
    slack = 2 * np.sqrt(spread) + 0.05
    away = np.empty(len(sites))
    for i in range(len(sites)):
        x, y, z = sites[i, 0], sites[i, 1], sites[i, 2]
        away[i] = np.sqrt((x - centre[0]) ** 2 + (y - centre[1]) ** 2 + (z - centre[2]) ** 2)

    order = np.argsort(away)
    bounds, widest = np.zeros((len(active), 2)), 0.0
    for hour in range(len(active)):
        seen, last = 0, 0.0
        for i in order:
            if active[hour, i]:
                seen, last = seen + 1, away[i]
                if seen == rank:
                    break
        bounds[hour, 0], bounds[hour, 1] = last - slack, last + slack
        widest = max(widest, last + slack)
    members = np.nonzero(away <= widest)[0]
    return members, distances(points, tile, sites[members]), away[members], bounds


@kernel
def select(
    members: np.ndarray,
    km: np.ndarray,
    away: np.ndarray,
    bounds: np.ndarray,
    active: np.ndarray,
    ranks: np.ndarray,
    chosen: np.ndarray,
) -> int:
    """One hour's candidates, as places in the pool, into `chosen`; returns how many.

    `ranks` is (rank, lane). Its last row gets each lane's km to the site of that rank, or FAR.
    """
    count, inside = 0, 0
    for i in range(len(members)):
        if active[members[i]] and away[i] <= bounds[1]:
            chosen[count] = i
            count += 1
            inside += away[i] < bounds[0]
    ranks[inside:] = FAR
    carried = np.empty(ranks.shape[1], F)
    for i in chosen[:count]:
        if away[i] >= bounds[0]:  # only the ring between the bounds needs sorting
            for lane in range(len(carried)):
                carried[lane] = km[i, lane]
            for rank in range(inside, len(ranks)):
                for lane in range(len(carried)):
                    a, b = ranks[rank, lane], carried[lane]
                    ranks[rank, lane], carried[lane] = min(a, b), max(a, b)
    return count


@kernel
def nearest(
    points: np.ndarray, tiles: np.ndarray, sites: np.ndarray, active: np.ndarray
) -> np.ndarray:
    """Km (hour, cell) to the nearest active site; NaN in an hour without one."""
    out = np.empty((len(active), points.shape[1]), F)
    ranks, chosen = np.empty((1, LANES), F), np.empty(len(sites), np.int64)
    for tile in tiles:
        members, km, away, bounds = pool(points, tile, sites, active, 1)
        for hour in range(len(active)):
            count = select(members, km, away, bounds[hour], active[hour], ranks, chosen)
            for lane in range(LANES):
                out[hour, tile[lane]] = ranks[0, lane] if count else np.nan
    return out
