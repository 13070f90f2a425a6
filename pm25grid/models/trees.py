"""A forest as part of a branch: grown by scikit-learn a few trees a task, and packed at once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from pm25grid import tasks
from pm25grid.features.query import Query
from pm25grid.models.packed import PackedForest

TREES_A_TASK = 5  # scikit-learn needs nine times the packed size


def _grow(
    x: np.ndarray, y: np.ndarray, options: dict[str, Any], batch: tuple[int, int]
) -> tuple[PackedForest, np.ndarray]:
    from sklearn.ensemble import RandomForestRegressor

    trees, seed = batch
    regressor = RandomForestRegressor(trees, random_state=seed, **options).fit(x, y)
    return PackedForest.from_sklearn(regressor), regressor.feature_importances_


@dataclass(frozen=True, eq=False)
class Trees:
    forest: PackedForest
    importances: dict[str, float]  # by feature, in the forest's order

    @classmethod
    def grow(
        cls,
        names: Sequence[str],
        x: np.ndarray,
        y: np.ndarray,
        trees: int,
        rng: np.random.Generator,
        **options: Any,
    ) -> Self:
        """The result does not depend on the number of workers."""
        batches = [
            (len(batch), int(rng.integers(2**32)))
            for batch in tasks.batched(range(trees), TREES_A_TASK)
        ]
        label = "grow trees" if trees > 100 else None
        grown = tasks.each(label, partial(_grow, x, y, options), batches)
        return cls.join(
            [cls(forest, dict(zip(names, shares, strict=True))) for forest, shares in grown]
        )

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        shares = np.average(
            [list(p.importances.values()) for p in parts], 0, [len(p.forest.roots) for p in parts]
        )
        importances = dict(zip(parts[0].importances, shares.tolist(), strict=True))
        return cls(PackedForest.join([part.forest for part in parts]), importances)

    def __call__(self, query: Query, features: Mapping[str, np.ndarray]) -> np.ndarray:
        """The forest (hour, cell) on features that are (hour, cell or 1)."""
        layers = np.broadcast_arrays(*(features[name] for name in self.importances))
        out = np.zeros(query.shape, np.float32)
        for hours, tiles in query.slabs():
            stack = np.stack([layer[hours].ravel() for layer in layers], dtype=np.float32)
            out[hours] = self.forest.predict_tiles(stack, tiles).reshape(-1, query.shape[1])
        return out

    def state(self) -> dict[str, Any]:
        importances = [list(item) for item in self.importances.items()]
        return {"nodes": self.forest.nodes, "roots": self.forest.roots, "importances": importances}

    @classmethod
    def restore(cls, state: Mapping[str, Any]) -> Self:
        importances = dict(state["importances"])
        return cls(PackedForest(state["nodes"], state["roots"], len(importances)), importances)
