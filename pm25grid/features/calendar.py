"""Time stamps as features, in China Standard Time."""

import numpy as np
import pandas as pd

from pm25grid.grid import HOUR, UTC_OFFSET


def calendar(times: np.ndarray) -> dict[str, np.ndarray]:
    """Month, day and hour (1 to 24) of UTC hour-ending stamps, each as (hour, 1)."""
    start = pd.DatetimeIndex(times + UTC_OFFSET - HOUR)
    parts = {"month": start.month, "day": start.day, "hour": start.hour + 1}
    return {name: np.asarray(part, np.float32)[:, None] for name, part in parts.items()}


def day_of_year(times: np.ndarray) -> np.ndarray:
    return np.asarray(pd.DatetimeIndex(times + UTC_OFFSET - HOUR).dayofyear, np.float32)[:, None]
