"""Tests of one station's readings against its own series and its neighbours'.

`series` is (station, hour). `near` lists one station's neighbours, nearest first.
"""

import numpy as np

from pm25grid.kernels.lanes import kernel

GOOD, SATURATED, IMPOSSIBLE, STUCK, SPIKE, COPIED = range(6)
CEILINGS = (500.0, 985.0, 999.0, 1000.0, 1985.0, 2000.0)  # tops of common analysers' ranges
CLEAN = 15.0  # below this, whole numbers repeat by themselves
RUN_HOURS, SPIKE_HOURS, GAP_HOURS = 24, 4, 3


@kernel
def _around(series: np.ndarray, near: np.ndarray, hour: int) -> tuple[float, float, float]:
    """Least, median and greatest of the five nearest readings; NaN without any."""
    found, n = np.empty(5), 0
    for other in near:
        if n < 5 and series[other, hour] >= 0:
            found[n] = series[other, hour]
            n += 1
    if n == 0:
        return np.nan, np.nan, np.nan
    return found[:n].min(), np.median(found[:n]), found[:n].max()


@kernel
def _run(own: np.ndarray, hour: int, step: int) -> tuple[int, int, float]:
    """Repeats of a value in one direction, across short gaps; the last one's hour; what follows."""
    count, last, at = 0, hour, hour + step
    while 0 <= at < len(own) and abs(at - hour) <= RUN_HOURS and abs(at - last) <= GAP_HOURS + 1:
        if own[at] == own[hour]:
            count, last = count + 1, at
        elif not np.isnan(own[at]):
            return count, last, own[at]
        at += step
    return count, last, np.nan


@kernel
def _repeated(series: np.ndarray, own: np.ndarray, near: np.ndarray, hour: int) -> int:
    value = own[hour]
    earlier, first, before = _run(own, hour, -1)
    later, last, after = _run(own, hour, 1)
    length, ceiling = earlier + later + 1, value in CEILINGS
    if length < (2 if ceiling else 4 if value >= 300 else 6):
        return GOOD

    # The neighbours over the run: their level, and how far it moved.
    total, count, low, high, top = 0.0, 0, np.inf, -np.inf, 0.0
    for at in range(first, last + 1):
        _, median, greatest = _around(series, near, at)
        if not np.isnan(median):
            total, count, top = total + median, count + 1, top + greatest
            low, high = min(low, median), max(high, median)
    level, top = (total / count, top / count) if count else (np.nan, np.nan)

    if ceiling:
        approached = before >= value / 3 or after >= value / 3
        if top >= value / 3 or (approached and (length < 6 or count == 0)):
            return SATURATED
        return STUCK if length >= 3 else GOOD
    if value <= CLEAN:
        return STUCK if level > 2 * value + CLEAN or (length > RUN_HOURS and value > 5) else GOOD
    disagrees = high - low > max(CLEAN, 0.25 * value) or level > 2 * value or level < value / 2
    return STUCK if disagrees or length >= (6 if value >= 100 else 12) else GOOD


@kernel
def _beside(own: np.ndarray, hour: int, step: int) -> float:
    """The next reading in one direction, across a short gap."""
    for at in range(hour + step, hour + step * (SPIKE_HOURS + 1), step):
        if 0 <= at < len(own) and own[at] >= 0:
            return own[at]
    return np.nan


@kernel
def _lone(series: np.ndarray, own: np.ndarray, near: np.ndarray, hour: int) -> int:
    """A jump that neither the hours beside it nor any neighbour shares. Fronts have one or both."""
    value, before, after = own[hour], _beside(own, hour, -1), _beside(own, hour, 1)
    both = not np.isnan(before + after)
    low, high = np.fmin(before, after), np.fmax(before, after)
    if value > 4 * high + 100:
        greatest = np.nan
        for at in range(max(hour - 1, 0), min(hour + 2, len(own))):
            greatest = np.fmax(greatest, _around(series, near, at)[2])
        if value > 3 * greatest + 50 or (np.isnan(greatest) and both and value > 10 * high + 200):
            return SPIKE
    elif low > 8 * value + 50 and both and not _around(series, near, hour)[1] < 4 * value + 25:
        return SPIKE
    if value == 0 and _around(series, near, hour)[0] > 2 * CLEAN:
        return IMPOSSIBLE  # a logger's way of writing a blank
    return GOOD


@kernel
def _replayed(own: np.ndarray, hour: int) -> int:
    """Whether the hour lies in a changing stretch that repeats the day before."""
    changes = 0
    for step in (-1, 1):
        at = hour
        while 24 <= at < len(own) and abs(at - hour) <= RUN_HOURS and own[at] == own[at - 24]:
            changes += at != hour and own[at] > CLEAN and own[at] != own[at - step]
            at += step
    return COPIED if changes >= 12 else GOOD


@kernel
def judge(series: np.ndarray, station: int, near: np.ndarray) -> np.ndarray:
    """A flag for each of a station's hours."""
    own = series[station]
    flags = np.zeros(len(own), np.uint8)
    for hour in range(len(own)):
        if own[hour] >= 0:
            flags[hour] = (
                _replayed(own, hour)
                or _repeated(series, own, near, hour)
                or _lone(series, own, near, hour)
            )
    return flags


@kernel
def copied(readings: np.ndarray, lags: int) -> np.ndarray:
    """Where a group of stations (hour, station) repeats an earlier hour beyond chance."""
    found = np.zeros(readings.shape, np.bool_)
    for hour in range(len(readings)):
        for earlier in range(max(hour - lags, 0), hour):
            same, different, telling, previous = 0, 0, 0, np.nan
            for station in range(readings.shape[1]):
                now, then = readings[hour, station], readings[earlier, station]
                if now == then:
                    same += 1
                    telling += now > CLEAN and now != previous
                    previous = now
                elif not np.isnan(now + then):
                    different += 1
                    if 20 * different > readings.shape[1]:
                        break
            if telling >= 7 and same >= 19 * different:
                found[hour] |= readings[hour] == readings[earlier]
    return found
