"""Validation on a ready matched table, with no pipeline file."""

from collections.abc import Sequence
from os import PathLike
from typing import Any

import numpy as np

from pm25grid.evaluate.validate import Validation, validate
from pm25grid.models.base import Model
from pm25grid.sources.matched import read_matched


def validate_table(
    model: Model, table: str | PathLike[str], predictors: Sequence[str] = (), **options: Any
) -> Validation:
    """Validate an unfitted model on station-days. `options` are those of [validation]."""
    stations = read_matched(table, predictors)
    everyone, names = (
        np.ones(stations.sizes["station"], bool),
        [str(n) for n in stations.data_vars if n != "pm25"],
    )
    return validate(model, stations, names, stations["time"].values, everyone, everyone, **options)
