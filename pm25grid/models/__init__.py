"""Models that turn stations and covariates into PM2.5, behind the interface of `base.Model`."""

from importlib import import_module
from os import PathLike
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pm25grid.models.base import Model

KINDS = {
    "stattenrf": ("forests", "STAttenRF"),
    "rf": ("forests", "RF"),
    "capsnet": ("capsnet", "CapsNet"),
    "dnn": ("capsnet", "DNN"),
    "idw": ("baselines", "IDW"),
    "kriging": ("baselines", "Kriging"),
}


def model_class(kind: str) -> "type[Model]":
    module, name = KINDS[kind]
    return getattr(import_module(f"{__name__}.{module}"), name)


def load_model(path: str | PathLike[str]) -> "Model":
    """A stored model of any kind, from a folder or URL."""
    from pm25grid.models.base import Model

    return Model.load(path)
