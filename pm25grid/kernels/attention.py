"""Neighbour-site attention (STAttenRF, Eq. 2 to 4) for every cell and hour.

The argument of Eq. 2's tanh is a site's term a plus a cell's term b, and
tanh(a + b) = 1 − 2 / (1 + e^2a · e^2b). So a pair of site and cell needs no tanh, and unlike the
addition formula this form does not cancel when a and b saturate with opposite signs.
"""

import numpy as np

from pm25grid.kernels.lanes import LANES, exp, kernel, log
from pm25grid.kernels.neighbours import pool, select

F = np.float32
LEAST_FADE = 1e-12  # keeps the weights defined where all neighbours are equally far


@kernel(fastmath={"contract"})
def attend(
    points: np.ndarray,  # (3, cell)
    tiles: np.ndarray,  # (tile, lane)
    wanted: np.ndarray,  # (tile, hour): the others are left at 0
    sites: np.ndarray,  # (site, 3)
    active: np.ndarray,  # (hour, site)
    hours: np.ndarray,  # each hour's place in the network's arrays
    stations: np.ndarray,  # each site's place in them
    values: np.ndarray,  # network (hour, station, channel): what is averaged
    site_terms: np.ndarray,  # network (hour, station, hidden + 1): e^2a, then a bias on the score
    environment: np.ndarray,  # (feature, hour, cell), standardised
    cell_weights: np.ndarray,  # (feature, hidden)
    eta: np.ndarray,  # (hidden,)
    decay: np.ndarray,  # Eq. 3's l is decay[0] / d; the score also loses decay[1]·log(d + decay[2])
    neighbours: int,
) -> np.ndarray:
    """Weighted means (channel, hour, cell) of the neighbours' values; NaN without a neighbour."""
    channels, hidden = values.shape[2], len(eta)
    out = np.zeros((channels, len(hours), points.shape[1]), F)
    ranks, chosen = np.empty((neighbours + 1, LANES), F), np.empty(len(sites), np.int64)
    cell_terms, sums = np.empty((hidden, LANES), F), np.empty((channels + 1, LANES), F)
    weight, reach = np.empty(LANES, F), np.empty(LANES, F)
    eta_sum, lanes = eta.sum(), tiles.shape[1]

    for t, tile in enumerate(tiles):
        if not wanted[t].any():
            continue
        members, km, away, bounds = pool(points, tile, sites, active, neighbours + 1)
        closeness, prior = np.empty_like(km), np.empty_like(km)
        for i in range(len(members)):
            for lane in range(lanes):
                d = max(km[i, lane], F(1))
                closeness[i, lane] = decay[0] / d
                # Measured from 100 km, the score stays well inside float32's range.
                prior[i, lane] = decay[0] / d - decay[1] * log((d + decay[2]) * F(0.01))

        for hour in np.nonzero(wanted[t])[0]:
            count = select(members, km, away, bounds[hour], active[hour], ranks, chosen)
            for lane in range(lanes):
                reach[lane] = max(ranks[neighbours, lane], F(1e-3))

            cell_terms[:] = 0
            for f in range(len(environment)):
                for lane in range(lanes):
                    weight[lane] = environment[f, hour, tile[lane]]
                for h in range(hidden):
                    for lane in range(lanes):
                        cell_terms[h, lane] += cell_weights[f, h] * weight[lane]
            for h in range(hidden):
                for lane in range(lanes):
                    cell_terms[h, lane] = exp(F(2) * cell_terms[h, lane])

            sums[:] = 0
            row = hours[hour]
            for i in chosen[:count]:
                station = stations[members[i]]
                weight[:] = eta_sum
                for h in range(hidden):
                    a, twice = site_terms[row, station, h], F(2) * eta[h]
                    for lane in range(lanes):
                        weight[lane] -= twice / (F(1) + a * cell_terms[h, lane])
                bias = site_terms[row, station, hidden]
                for lane in range(lanes):
                    score = (F(1) - closeness[i, lane]) * weight[lane] + prior[i, lane] + bias
                    ratio = km[i, lane] / reach[lane]
                    fade = F(1) - (ratio * ratio) * (ratio * ratio)
                    fade = max(fade * fade, F(LEAST_FADE)) if ratio <= F(1) else F(0)
                    weight[lane] = exp(score) * fade
                    sums[channels, lane] += weight[lane]
                for c in range(channels):
                    value = values[row, station, c]
                    for lane in range(lanes):
                        sums[c, lane] += weight[lane] * value

            for c in range(channels):
                for lane in range(lanes):
                    out[c, hour, tile[lane]] = sums[c, lane] / sums[channels, lane]
    return out
