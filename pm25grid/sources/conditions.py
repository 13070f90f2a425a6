"""The air that a concentration refers to.

On 1 September 2018, CNEMC moved from standard conditions (273.15 K, 1013.25 hPa) to ambient ones.
"""

from collections.abc import Callable

import numpy as np
import xarray as xr

from pm25grid.grid import day_of
from pm25grid.sources.quality import Flag

CHANGE = np.datetime64("2018-09-01", "ns")
AMBIENT, STANDARD = "ambient", "standard (273.15 K, 1013.25 hPa)"
CONVERTED = "ambient, converted from standard before 2018-09-01"
MIXED = "mixed: standard (273.15 K, 1013.25 hPa) before 2018-09-01, ambient from then on"


def stated(setting: str, days: np.ndarray, convertible: bool) -> str:
    """The conditions of a run on these days."""
    if setting == "ambient" or (setting == "cnemc" and days[0] >= CHANGE):
        return AMBIENT
    if setting == "standard" or days[-1] < CHANGE:
        return STANDARD
    return CONVERTED if convertible else MIXED


def to_ambient(readings: xr.Dataset, weather: Callable[[np.ndarray], list[np.ndarray]]) -> None:
    """Convert the readings before the change. `weather(hours)` is their temperature and pressure.

    A reading with no weather is dropped, since it would be off by up to 40% at high stations.
    """
    early = day_of(readings["time"].values) < CHANGE
    kelvin, hpa = weather(readings["time"].values[early])
    pm25, flags = readings["pm25"].values[early], readings["flag"].values[early]
    converted = pm25 * (hpa / 1013.25) * (273.15 / kelvin)
    flags[np.isnan(converted) & ~np.isnan(pm25)] = Flag.UNCONVERTED
    readings["pm25"].values[early], readings["flag"].values[early] = converted, flags
