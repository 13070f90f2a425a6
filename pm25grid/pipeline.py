"""A pipeline file, run: ingest, train, predict and the daily means."""

from collections.abc import Callable
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

import xarray as xr

from pm25grid import cluster, output, tasks
from pm25grid.cube.inputs import open_inputs
from pm25grid.cube.metadata import stac_collection
from pm25grid.cube.store import open_store
from pm25grid.errors import InputError
from pm25grid.files import absolute, digest, patiently, remove, write_json, write_whole
from pm25grid.ingest import Found
from pm25grid.models import load_model, storage
from pm25grid.models.base import Model
from pm25grid.models.training import near_area
from pm25grid.predict import write_cubes
from pm25grid.recipe import DOWNSCALER, MODEL, outdated, recipe
from pm25grid.settings import Settings, ValidationSettings, checked, read_settings
from pm25grid.summary import Summary

if TYPE_CHECKING:
    from pm25grid.evaluate.validate import Validation

T = TypeVar("T")


class Pipeline:
    """The job that a pipeline file describes. Each step skips what is up to date.

    Steps run on the Dask client that is current, on `scheduler`, or on a local cluster of
    `workers` cores. `summary` tells what the last step read, dropped and wrote.
    """

    def __init__(
        self,
        settings: Settings | dict[str, Any],
        folder: str | PathLike[str] = ".",
        *,
        scheduler: str | None = None,
        workers: int | None = None,
        progress: bool = True,
        processes: bool = False,
    ) -> None:
        self.settings = (
            settings if isinstance(settings, Settings) else checked(settings, "settings")
        )
        self.folder = absolute(folder)
        self.output = absolute(self.settings.output.replace("\\", "/"), self.folder)
        self.progress, self.summary = progress, Summary(self.output)
        table = self.settings.cluster.model_dump() if self.settings.cluster else None
        self.processes = processes
        self._connect = partial(
            cluster.connected, scheduler, workers, table=table, device=self.settings.device
        )

    @classmethod
    def load(cls, path: str | PathLike[str], **options: Any) -> Self:
        """Read a pipeline file. Its relative paths start at its own folder."""
        file = Path(path).expanduser()
        return cls(read_settings(file), file.parent, **options)

    def plan(self) -> Summary:
        """What the run would find, lack and need. Writes nothing."""
        from pm25grid.plan import plan

        output.check_ours(self.output)
        with tasks.showing(self.progress):
            self.summary = plan(self.settings, self.folder, self.output, self._given_model())
        return self.summary

    def fetch(self) -> str:
        """Download what the sources lack for the area, its margin and the period."""
        from pm25grid.fetch import fetch

        with tasks.showing(self.progress):
            return fetch(self.settings, self.folder)

    def ingest(self) -> tuple[xr.Dataset, xr.Dataset]:
        """Write `inputs.zarr` and `stations.zarr`, and return both lazily."""
        return self._after_ingest(
            lambda _: (self.inputs, open_store(f"{self.output}/stations.zarr"))
        )

    def train(self) -> Model:
        """Fit the model afresh and store it in `model/`."""
        if self.settings.model.path:
            raise InputError("[model] has a `path`, so there is nothing to train")
        return self._after_ingest(self._train)

    def predict(self) -> xr.Dataset:
        """Write the cubes with the stored model, and return the finest in time, lazily."""
        self._require_model()
        return self._after_ingest(lambda found: self._predict(self._stored_model(found)))

    def run(self) -> xr.Dataset:
        """All steps. A stored model is kept unless its settings or sources have changed."""
        given = self._given_model()

        def work(found: Found) -> xr.Dataset:
            if not given and self._outdated(found):
                return self._predict(self._train(found))
            return self._predict(given or load_model(f"{self.output}/model"))

        return self._after_ingest(work)

    def validate(self, scheme: str | None = None, **options: Any) -> "Validation":
        """Score on held-out readings, into `validation/`. Options override [validation]."""
        from pm25grid.evaluate.validate import validate

        settings = self.settings
        options = (
            settings.validation.model_dump() | options | ({"scheme": scheme} if scheme else {})
        )
        options = checked(options, "validate", ValidationSettings).model_dump()
        given = self._given_model()
        model = type(given)(**given.settings) if given else settings.model.build()

        def work(found: Found) -> "Validation":
            stations, hours = self.stations, (settings.training or settings).period.hours
            inside = settings.grid.distance(stations["lon"].values, stations["lat"].values) == 0
            names, near = (
                [str(n) for n in self.inputs.data_vars],
                near_area(stations, settings.grid),
            )
            result = validate(model, stations, names, hours, near, inside, **options)
            result.about["recipe"] = self._study(found)
            result.write(f"{self.output}/validation")
            return result

        return self._after_ingest(work)

    def report(self) -> str:
        """Bring the cubes up to date, write `report.html`, and return its path."""
        from pm25grid.report.build import write_report
        from pm25grid.report.run import Run

        def work(found: Found) -> str:
            model = self._stored_model(found)
            self._predict(model)
            write_report(
                Run(self.output, found, model, self.inputs, self.stations, self._study(found))
            )
            return f"{self.output}/report.html"

        self._require_model()
        return self._after_ingest(work)

    @property
    def inputs(self) -> xr.Dataset:
        return open_inputs(f"{self.output}/inputs.zarr")

    @property
    def stations(self) -> xr.Dataset:
        """Read on use but without Dask, so that a task can take the hours it needs."""
        return open_store(f"{self.output}/stations.zarr", dask=False)

    @property
    def _attrs(self) -> dict[str, Any]:
        return {
            "Conventions": "CF-1.11",
            "title": self.settings.title or "PM2.5 at 1 km",
            "pm25grid_settings": self.settings.model_dump_json(
                exclude={"output", "cluster"}, exclude_none=True
            ),
        }

    def _given_model(self) -> Model | None:
        path = self.settings.model.path
        return load_model(absolute(path, self.folder)) if path else None

    def _after_ingest(self, work: Callable[[Found], T]) -> T:
        """Check everything that can be checked, then ingest, and then do the work."""
        self.summary = Summary(self.output)
        output.check_ours(self.output)
        found = Found.of(self.settings, self.folder)
        with tasks.showing(self.progress), self._connect(processes=self.processes):
            readings = patiently(found.read)
            with output.claimed(self.output):
                patiently(partial(self._ingest, found, readings))
                del readings
                return patiently(partial(work, found))

    def _ingest(self, found: Found, readings: xr.Dataset) -> None:
        attrs = self._attrs
        if "aod_himawari" in found.covariates:
            attrs["aod_downscaling"] = self._downscale(found)
        made, stations = found.write(self.output, readings, attrs), self.stations
        self.summary.clear()
        self.summary.read(found, readings)
        self.summary.ingested(found, stations, made)

    def _downscale(self, found: Found) -> str:
        """Train the downscaler if it is needed, and say how Himawari's AOD comes to 1 km."""
        covariates, url = found.covariates, f"{self.output}/downscaler"
        if not self.settings.downscale or "aod_maiac" not in covariates:
            return "bilinear"
        made_of = recipe(found, self.folder, DOWNSCALER, variables=sorted(covariates))
        if outdated(url, made_of):
            from pm25grid.downscale.himawari import learn

            hours = (self.settings.training or self.settings).period.hours
            state = found.without_bad_files(
                lambda: learn(found.covariates, self.settings.grid, hours)
            )
            storage.write(url, state, {"recipe": made_of})
        state = storage.read(url)[0]
        found.downscaler = state if state["used"] else None
        return state["verdict"]

    def _recipe(self, found: Found) -> dict[str, Any]:
        return recipe(
            found,
            self.folder,
            MODEL,
            conditions=self.stations.attrs["reference_conditions"],
            variables=sorted(map(str, self.inputs.data_vars)),
        )

    def _study(self, found: Found) -> str:
        return digest(self._recipe(found)["settings"])

    def _require_model(self) -> None:
        storage.header(absolute(self.settings.model.path or f"{self.output}/model", self.folder))

    def _stored_model(self, found: Found) -> Model:
        if given := self._given_model():
            return given
        if reason := self._outdated(found):
            raise InputError(f"{self.output}/model: {reason}; `pm25grid train` makes a new one")
        return load_model(f"{self.output}/model")

    def _outdated(self, found: Found) -> str | None:
        return outdated(f"{self.output}/model", self._recipe(found))

    def _train(self, found: Found) -> Model:
        model = self.settings.model.build()
        model.device, model.checkpoints = self.settings.device, f"{self.output}/.staging/training"
        model.fit(self.inputs, self.stations)
        output.confirm(self.output)
        model.save(f"{self.output}/model", recipe=self._recipe(found))
        remove(model.checkpoints)
        self.summary.model(model, trained=True)
        return model

    def _predict(self, model: Model) -> xr.Dataset:
        from pm25grid.report.quicklook import quicklook

        model.device = self.settings.device
        made = write_cubes(self.output, model, self.inputs, self.stations, self._attrs)
        cubes = {name: open_store(f"{self.output}/{name}") for name in made}
        write_json(
            f"{self.output}/collection.json", stac_collection(self.output.rpartition("/")[2], cubes)
        )
        cube = next(iter(cubes.values()))
        write_whole(f"{self.output}/quicklook.png", quicklook(self.output, cube, self.stations))
        self.summary.model(model, trained=False)
        self.summary.predicted(made)
        return cube
