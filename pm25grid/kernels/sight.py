"""Which stations a query sees. Training asks this many times for every station."""

import numpy as np

from pm25grid.kernels.lanes import kernel
from pm25grid.kernels.neighbours import reach_of

U = np.uint64


@kernel
def beyond(
    basis: np.ndarray, hours: np.ndarray, km: np.ndarray, own: int, hidden_km: np.ndarray
) -> np.ndarray:
    """(hour, station): those in use, but not `own`, that are at least each hour's km away."""
    active = np.empty((len(hours), len(km)), np.bool_)
    for i, hour in enumerate(hours):
        row, used, least = active[i], basis[hour], hidden_km[i]
        for station in range(U(len(km))):
            row[station] = (used[station] > 0) & (km[station] >= least)
        row[own] = False
    return active


@kernel
def within_reach(
    away: np.ndarray, order: np.ndarray, active: np.ndarray, rank: int, slack: float
) -> tuple[np.ndarray, np.ndarray]:
    """The sites no farther than any hour's `rank` nearest plus `slack`, and `active` for them."""
    reach = 0.0
    for hour in range(len(active)):
        reach = max(reach, reach_of(away, order, active, hour, rank))
    keep = np.nonzero(away <= reach + slack)[0]
    kept = np.empty((len(active), len(keep)), np.bool_)
    for hour in range(len(active)):
        for i in range(U(len(keep))):
            kept[hour, i] = active[hour, U(keep[i])]
    return keep, kept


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
