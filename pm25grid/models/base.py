"""What every model does: fit, estimate a query, predict a cube, save and load."""

import inspect
from collections.abc import Mapping, Sequence
from datetime import date
from os import PathLike
from typing import Any, ClassVar, Self

import numpy as np
import xarray as xr

from pm25grid.errors import InputError
from pm25grid.features.network import Network
from pm25grid.features.query import Query
from pm25grid.files import absolute
from pm25grid.grid import Grid, Period, day_of
from pm25grid.models import blocks, model_class, storage
from pm25grid.models.training import Training, near_area


class Model:
    """As in scikit-learn, the constructor only stores settings and learned state ends in `_`."""

    kind: ClassVar[str]
    uses_stations: ClassVar[bool] = True
    seed: int = 0

    covariates_: list[str]
    climate_: dict[str, float]  # stations' training means, for hours far from any reading
    trained_: dict[str, Any]
    id_: str
    url_: str | None = None

    @property
    def settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in self.settings.items())})"

    # What a kind of model provides.

    def choose(self, available: Sequence[str]) -> list[str]:
        """The covariates that it will use."""
        return []

    @property
    def most_rows(self) -> int:
        return 300_000

    def learn(self, training: Training, rng: np.random.Generator) -> None:
        pass

    def prepare(self, network: Network) -> None:
        """Work on the stations alone, which all blocks of these hours share."""

    def estimate(self, query: Query) -> np.ndarray:
        """PM2.5 (hour, cell), for a query on a prepared network."""
        raise NotImplementedError

    def state(self) -> dict[str, Any]:
        """What `learn` found, as arrays and JSON values."""
        return {}

    def restore(self, state: Mapping[str, Any]) -> None:
        pass

    # What they share.

    def fit(self, inputs: xr.Dataset, stations: xr.Dataset) -> Self:
        """Learn from the stations near the inputs' area, with the covariates that both have.

        The hours are the pipeline's `training` period if it has one, and otherwise the inputs'.
        """
        hours = inputs["time"].values
        if period := stations.attrs.get("training"):
            hours = Period(*map(date.fromisoformat, period)).hours
        names = [str(name) for name in inputs.data_vars]
        return self.fit_stations(stations, hours, near_area(stations, Grid.of(inputs)), names)

    def fit_stations(
        self, stations: xr.Dataset, hours: np.ndarray, near: np.ndarray, available: Sequence[str]
    ) -> Self:
        """Learn from some hours of the stations marked `near`. Any station can be a neighbour."""
        rng = np.random.default_rng(self.seed)
        self.covariates_ = self.choose(sorted(available))
        blocks.require(self, stations, "the stations")
        training = Training.select(stations, hours, near, self.covariates_, self.most_rows, rng)
        self.learn(training, rng)

        network = training.network
        seen = network.basis.any(axis=0)
        means = np.nanmean(network.pm25[:, seen], axis=0).astype(float).round(2)
        self.climate_ = dict(zip(network.codes[seen].tolist(), means.tolist(), strict=True))
        self.trained_ = {
            "rows": int(training.rows.sum()),
            "stations": int(training.rows.any(axis=0).sum()),
            "period": [str(day.astype("M8[D]")) for day in day_of(hours[[0, -1]])],
        }
        self.id_, self.url_ = storage.identity(self._whole_state()), None
        return self

    def network(self, stations: xr.Dataset, times: np.ndarray) -> Network:
        """The stations as a map of these hours sees them, with stand-ins for silent regions."""
        network = Network.reporting(stations, times, self.covariates_)
        if self.uses_stations:
            network.fill_silence(stations, self.climate_)
        return network

    def predict(self, inputs: xr.Dataset, stations: xr.Dataset) -> xr.Dataset:
        """`pm25`, `basis` and `station_distance` on the inputs' cells and hours, lazily.

        Workers read a saved or loaded model from its folder. Any other travels in the graph.
        """
        self._require_fitted()
        return blocks.predict(self, inputs, stations)

    def save(self, path: str | PathLike[str], **notes: Any) -> None:
        """Write the model to a folder or URL, in place of any model there."""
        self._require_fitted()
        storage.write(absolute(path), self._whole_state(), notes)
        self.url_ = absolute(path)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        url = absolute(path)
        state, header = storage.read(url)
        model = model_class(state["kind"])(**state["settings"])
        if not isinstance(model, cls):
            raise InputError(f"{url}: holds a {type(model).__name__}, not a {cls.__name__}")
        model.covariates_, model.climate_ = state["covariates"], state["climate"]
        model.trained_, model.id_, model.url_ = state["trained"], header["id"], url
        model.restore(state)
        return model

    def _require_fitted(self) -> None:
        if not hasattr(self, "id_"):
            raise InputError(f"this {type(self).__name__} is not fitted: call fit or load first")

    def _whole_state(self) -> dict[str, Any]:
        return self.state() | {
            "kind": self.kind,
            "settings": self.settings,
            "covariates": self.covariates_,
            "climate": self.climate_,
            "trained": self.trained_,
        }
