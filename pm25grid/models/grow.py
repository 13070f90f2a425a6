"""Fitting a forest with scikit-learn, a few trees a task, each packed at once."""

from functools import partial
from typing import Any

import numpy as np

from pm25grid import tasks
from pm25grid.models.packed import PackedForest

TREES_A_TASK = 5  # scikit-learn needs nine times the packed size


def _grow(
    x: np.ndarray, y: np.ndarray, options: dict[str, Any], batch: tuple[int, int]
) -> tuple[PackedForest, np.ndarray]:
    from sklearn.ensemble import RandomForestRegressor

    trees, seed = batch
    regressor = RandomForestRegressor(trees, random_state=seed, **options).fit(x, y)
    return PackedForest.from_sklearn(regressor), trees * regressor.feature_importances_


def grow(
    x: np.ndarray, y: np.ndarray, trees: int, rng: np.random.Generator, **options: Any
) -> tuple[PackedForest, np.ndarray]:
    """The forest, and its features' importances. Neither depends on the number of workers."""
    sizes = map(len, tasks.batched(range(trees), TREES_A_TASK))
    batches = [(size, int(rng.integers(2**32))) for size in sizes]
    parts, importances = zip(
        *tasks.each("grow trees", partial(_grow, x, y, options), batches), strict=True
    )
    return PackedForest.join(parts), np.sum(importances, axis=0) / trees
