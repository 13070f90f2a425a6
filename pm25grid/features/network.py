"""The station network in some hours, with stand-ins where a region is silent."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
import xarray as xr

from pm25grid.grid import FILL_HOURS, HOUR, cartesian
from pm25grid.kernels.lanes import row_tiles
from pm25grid.kernels.neighbours import nearest
from pm25grid.variables import Basis

# A reading one hour away in time says about as much as one this far away in space.
KM_PER_HOUR = 20
LEAST_SILENCE_KM = 75


def _table(variable: xr.DataArray, times: np.ndarray) -> np.ndarray:
    """A station variable as float32 (time, station), NaN at times that it lacks."""
    if "time" not in variable.dims:
        static = variable.compute(scheduler="synchronous").values.astype(np.float32)
        return np.broadcast_to(static, (len(times), len(static)))
    place = variable.indexes["time"].get_indexer(times)
    table = np.full((len(times), variable.sizes["station"]), np.nan, np.float32)
    if (place >= 0).any():
        held = variable.isel(time=place[place >= 0]).transpose("time", "station")
        table[place >= 0] = held.compute(scheduler="synchronous").values
    return table


@dataclass(eq=False)
class Network:
    """Arrays are (time, station). `basis` is 0 where a station has nothing to offer."""

    times: np.ndarray
    codes: np.ndarray
    lon: np.ndarray
    lat: np.ndarray
    pm25: np.ndarray
    basis: np.ndarray
    covariates: dict[str, np.ndarray]
    prepared: dict[str, Any] = field(default_factory=dict)  # a model's work, shared by all blocks

    @classmethod
    def reporting(cls, stations: xr.Dataset, times: np.ndarray, covariates: Sequence[str]) -> Self:
        """The readings as they are."""
        pm25 = _table(stations["pm25"], times)
        return cls(
            times,
            np.array(stations["station"].values.tolist(), str),
            stations["lon"].values,
            stations["lat"].values,
            pm25,
            np.isfinite(pm25) * np.uint8(Basis.READINGS),
            {name: _table(stations[name], times) for name in covariates},
        )

    @cached_property
    def sites(self) -> np.ndarray:
        return cartesian(self.lon, self.lat).astype(np.float32)

    def fill_silence(self, stations: xr.Dataset, climate: dict[str, float]) -> None:
        """Give silent stations a value where that says more than the nearest one reporting."""
        hours = np.arange(
            self.times[0] - FILL_HOURS * HOUR, self.times[-1] + (FILL_HOURS + 1) * HOUR, HOUR
        )
        stand_in, age = bridge(_table(stations["pm25"], hours), np.searchsorted(hours, self.times))
        points, tiles = np.ascontiguousarray(self.sites.T), row_tiles(len(self.codes))
        silence = nearest(points, tiles, self.sites, self.basis > 0)
        heard = silence <= np.maximum(LEAST_SILENCE_KM, KM_PER_HOUR * age)
        use = np.isfinite(stand_in) & ~heard
        self.pm25[use], self.basis[use] = stand_in[use], Basis.FILLED_IN_TIME

        means = np.array([climate.get(code, np.nan) for code in self.codes])
        if np.isnan(means).all():
            means[:] = np.mean(list(climate.values()))
        empty = ~self.basis.any(axis=1)
        self.pm25[empty], self.basis[empty] = means, np.isfinite(means) * Basis.CLIMATOLOGY


def bridge(series: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Some rows of hourly (hour, station) series, interpolated from within FILL_HOURS.

    Also returns the hours to the nearest reading. With a reading on one side only, it is held.
    """
    n, known = len(series), np.isfinite(series)
    index, columns = np.arange(n)[:, None], np.arange(series.shape[1])
    before = np.maximum.accumulate(np.where(known, index, -n), axis=0)[rows]
    after = np.minimum.accumulate(np.where(known, index, 2 * n)[::-1], axis=0)[::-1][rows]
    since, until = rows[:, None] - before, after - rows[:, None]
    earlier = np.where(since <= FILL_HOURS, series[np.maximum(before, 0), columns], np.nan)
    later = np.where(until <= FILL_HOURS, series[np.minimum(after, n - 1), columns], np.nan)
    line = earlier + (later - earlier) * since / np.maximum(since + until, 1)
    return np.where(np.isnan(line), np.fmax(earlier, later), line), np.minimum(since, until)
