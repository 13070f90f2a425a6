"""Quality control of hourly readings. docs/stations.md states the rules."""

from collections.abc import Collection
from enum import IntEnum

import numpy as np
from scipy.spatial import KDTree

from pm25grid.grid import CHECK_HOURS, cartesian
from pm25grid.kernels import quality

HIGHEST = 6000  # the worst dust storms stay below half of this; 9999 is a logger's blank
NEAR_KM = 100


class Flag(IntEnum):
    """Why a reading was dropped, or what to know about one that was kept."""

    GOOD = quality.GOOD
    SATURATED = quality.SATURATED  # kept: the true value is at least this
    IMPOSSIBLE = quality.IMPOSSIBLE
    STUCK = quality.STUCK
    SPIKE = quality.SPIKE
    COPIED = quality.COPIED
    CONFLICT = 6  # the files give different values for this station and hour
    USER_DROPPED = 7
    USER_KEPT = 8
    UNCONVERTED = 9  # at standard conditions, with no temperature and pressure to convert it


KEPT = (Flag.GOOD, Flag.SATURATED, Flag.USER_KEPT)
CHECKS = {"stuck": Flag.STUCK, "spike": Flag.SPIKE, "copied": Flag.COPIED}
FLAG_ATTRS = {
    "long_name": "quality flag",
    "flag_values": [flag.value for flag in Flag],
    "flag_meanings": " ".join(flag.name.lower() for flag in Flag),
}


def impossible(raw: np.ndarray) -> np.ndarray:
    return (raw < 0) | (raw > HIGHEST)


def flags_of(
    raw: np.ndarray, lon: np.ndarray, lat: np.ndarray, city: np.ndarray, checks: Collection[str]
) -> np.ndarray:
    """Flags for readings (hour, station) of unbroken hours."""
    flags = np.zeros(raw.shape, np.uint8)
    if checks:
        possible = np.where(impossible(raw), np.float32(np.nan), raw)
        series, sites = np.ascontiguousarray(possible.T), cartesian(lon, lat)
        for station, found in enumerate(KDTree(sites).query_ball_point(sites, NEAR_KM)):
            near = np.setdiff1d(found, station).astype(np.int64)
            order = np.argsort(np.linalg.norm(sites[near] - sites[station], axis=1), kind="stable")
            flags[:, station] = quality.judge(series, station, near[order])
        # Feeds repeat an old hour for the whole country, or for one city.
        for group in [np.ones(len(city), bool), *(city == name for name in set(city) - {""})]:
            if group.sum() >= 7:
                copies = quality.copied(np.ascontiguousarray(possible[:, group]), CHECK_HOURS)
                hours, members = np.nonzero(copies)
                flags[hours, np.flatnonzero(group)[members]] = Flag.COPIED
        for name in CHECKS.keys() - set(checks):
            flags[flags == CHECKS[name]] = Flag.GOOD
    flags[impossible(raw)] = Flag.IMPOSSIBLE
    return flags
