"""Transport, from the motion seen in the readings themselves.

Air that passed a station upwind some hours ago is here now. For each of 17 candidate motions, the
neighbours' series are shifted by their travel time to the place. A motion is believed as far as
that makes the series alike, and the shifted readings are averaged by that belief.
"""

import numpy as np

from pm25grid.kernels.lanes import exp, kernel

F = np.float32
MOST_LAG = 12  # hours
HALF_WINDOW = 16  # hours over which the series are compared
REACH = MOST_LAG + HALF_WINDOW + 1
FALL_KM = 90  # of a neighbour's say in the comparison
SOFTNESS = 0.08  # of the belief, as a share of the unshifted series' disagreement
# Slowness in hours per km, east and north: at rest, and 50 and 20 km/h in eight directions.
SLOWNESS = np.array(
    [(0, 0)]
    + [(s * np.cos(a), s * np.sin(a)) for s in (0.02, 0.05) for a in np.arange(8) * np.pi / 4],
    F,
)


@kernel(fastmath=True)
def _disagreement(own: np.ndarray, at: np.ndarray, say: np.ndarray, mean: np.ndarray) -> float:
    """The weighted variance between series that start at the fractional places `at`."""
    mean[:] = 0
    squares = F(0)
    for k in range(len(at)):
        start = np.uint64(at[k])
        beyond = at[k] - F(start)
        for i in range(np.uint64(2 * HALF_WINDOW)):
            value = own[k, start + i] + beyond * (
                own[k, start + i + np.uint64(1)] - own[k, start + i]
            )
            mean[i] += say[k] * value
            squares += say[k] * value * value
    for i in range(2 * HALF_WINDOW):
        squares -= mean[i] * mean[i]
    return squares


@kernel
def shifts(
    used: np.ndarray,  # (anchor, hour, k) sites, -1 where unused
    offsets: np.ndarray,  # (anchor, site, 2): km east and north
    rows: np.ndarray,  # each hour's place in the series
    stations: np.ndarray,  # each site's place in them
    series: np.ndarray,  # (station, hour), with REACH hours around every row
) -> np.ndarray:
    """How each neighbour's value (anchor, hour, k) changes when it is taken as its air passes."""
    out, count = np.zeros(used.shape, F), used.shape[2]
    own, mean = np.empty((count, 2 * REACH + 1), F), np.empty(2 * HALF_WINDOW, F)
    at, say, cost = (
        np.empty((len(SLOWNESS), count), F),
        np.empty(count, F),
        np.empty(len(SLOWNESS), F),
    )
    for anchor in range(len(used)):
        for hour in range(used.shape[1]):
            n, near = 0, used[anchor, hour]
            while n < count and near[n] >= 0:
                window = series[stations[near[n]], rows[hour] - REACH : rows[hour] + REACH + 1]
                for i in range(2 * REACH + 1):  # about its value now; a gap counts as no change
                    change = window[i] - window[REACH]
                    own[n, i] = change if change == change else F(0)
                east, north = offsets[anchor, near[n], 0], offsets[anchor, near[n], 1]
                say[n] = exp(-np.sqrt(east * east + north * north) * F(1 / FALL_KM))
                for c in range(len(SLOWNESS)):
                    lag = east * SLOWNESS[c, 0] + north * SLOWNESS[c, 1]
                    at[c, n] = min(max(lag, F(-MOST_LAG)), F(MOST_LAG)) + F(REACH - HALF_WINDOW)
                n += 1
            if n < 3:
                continue
            say[:n] /= say[:n].sum()
            for k in range(n):
                level = own[k].mean()
                for i in range(2 * REACH + 1):
                    own[k, i] -= level
            for c in range(len(SLOWNESS)):
                cost[c] = _disagreement(own, at[c, :n], say, mean)
            least, unit, total = cost.min(), F(SOFTNESS) * max(cost[0], F(1e-3)), F(0)
            for c in range(len(SLOWNESS)):
                cost[c] = exp((least - cost[c]) / unit)
                total += cost[c]
            for c in range(len(SLOWNESS)):
                for k in range(n):
                    i = int(at[c, k]) + HALF_WINDOW
                    value = own[k, i] + (at[c, k] - F(int(at[c, k]))) * (own[k, i + 1] - own[k, i])
                    out[anchor, hour, k] += cost[c] / total * (value - own[k, REACH])
    return out
