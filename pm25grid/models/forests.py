"""The random forest on covariates, and STAttenRF, which also feeds it the neighbours."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from pm25grid.errors import InputError
from pm25grid.features.attention import Attention, completed, completed_network, environment
from pm25grid.features.calendar import calendar
from pm25grid.features.network import Network
from pm25grid.features.query import Query
from pm25grid.models.base import Model
from pm25grid.models.grow import grow
from pm25grid.models.packed import PackedForest
from pm25grid.models.training import Training
from pm25grid.variables import COVARIATES, describe

PAPER_COVARIATES = set(COVARIATES) - {"population", "aod_maiac"}
PAPER_MOST_ROWS = 1_000_000  # 500 full trees then take about 2.5 GB
ATTENTION_ROWS = 60_000

Features = dict[str, np.ndarray]


class RF(Model):
    """A random forest on the covariates and the calendar: the paper's baseline.

    `preset="paper"` grows 500 full trees on every row. The default grows `trees` (60) with leaves
    of 20 rows or more on at most `rows` (300,000) station-hours, so its size is bounded.
    """

    kind = "rf"
    uses_stations = False

    forest_: PackedForest
    importances_: dict[str, float]

    def __init__(
        self,
        preset: str | None = None,
        trees: int | None = None,
        rows: int | None = None,
        seed: int = 0,
    ) -> None:
        self.preset, self.trees, self.rows, self.seed = preset, trees, rows, seed

    @property
    def paper(self) -> bool:
        if self.preset not in (None, "paper"):
            raise InputError(
                f"unknown preset '{self.preset}'; use 'paper', or none for the default"
            )
        return self.preset == "paper"

    @property
    def most_rows(self) -> int:
        return self.rows or (PAPER_MOST_ROWS + 1 if self.paper else 300_000)

    def choose(self, available: Sequence[str]) -> list[str]:
        names = [name for name in available if name in PAPER_COVARIATES or not self.paper]
        if not names and not self.uses_stations:
            raise InputError("the model 'rf' sees no stations, so it needs at least one source")
        return names

    def features(self, query: Query) -> tuple[Features, np.ndarray | float]:
        """The forest's features, each (hour, cell or 1), and what its output is added to."""
        return completed(query).covariates | calendar(query.times), 0

    def learn(self, training: Training, rng: np.random.Generator) -> None:
        if self.paper and not self.rows and training.rows.sum() > PAPER_MOST_ROWS:
            raise InputError(
                f"the paper's forest is limited to {PAPER_MOST_ROWS:,} training rows; shorten the "
                "`training` period, lower `margin_km`, or set `rows` under [model] to sample them"
            )
        training = self.before_forest(training, rng)
        tables, targets = [], []
        for station, query in training.queries():
            features, base = self.features(query)
            tables.append(np.hstack(list(features.values()), dtype=np.float32))
            targets.append((training.network.pm25[query.hours, station, None] - base)[:, 0])
        x, y = np.concatenate(tables), np.concatenate(targets)
        usable = ~np.isnan(y + (x[:, list(features).index("satt")] if "satt" in features else 0))
        x, y = x[usable], y[usable]
        if self.paper:
            options = {"max_features": min(13, x.shape[1]), "min_samples_leaf": 2}
        else:
            options = {
                "max_features": 0.4,
                "min_samples_leaf": 20,
                "max_samples": min(len(y), 100_000),
            }
        self.forest_, importances = grow(
            x, y, self.trees or (500 if self.paper else 60), rng, **options
        )
        self.importances_ = dict(zip(features, importances.tolist(), strict=True))

    def before_forest(self, training: Training, rng: np.random.Generator) -> Training:
        return training

    def estimate(self, query: Query) -> np.ndarray:
        features, base = self.features(query)
        layers = np.broadcast_arrays(*features.values())
        if not query.grid:
            rows = np.stack(layers, axis=-1).reshape(-1, len(layers))
            return base + self.forest_.predict(rows).reshape(query.shape)
        shape, out = (len(layers), query.grid.ny, query.grid.nx), np.empty(query.shape, np.float32)
        for hour, row in enumerate(out):
            row[:] = self.forest_.predict_grid(
                np.stack([a[hour] for a in layers]).reshape(shape)
            ).ravel()
        return base + out

    def state(self) -> dict[str, Any]:
        forest = {"nodes": self.forest_.nodes, "roots": self.forest_.roots}
        return forest | {"importances": [list(item) for item in self.importances_.items()]}

    def restore(self, state: Mapping[str, Any]) -> None:
        self.importances_ = dict(state["importances"])
        self.forest_ = PackedForest(state["nodes"], state["roots"], len(self.importances_))


class STAttenRF(RF):
    """Attention over the neighbouring stations, feeding a random forest.

    `preset="paper"` is the published method, with 8 neighbours. The default has 32, also learns
    how weights fall with distance and crowding, trains on rows with near neighbours hidden, and
    has the forest correct the attention's estimate. docs/methods.md gives the details.
    """

    kind = "stattenrf"
    uses_stations = True

    attention_: Attention

    def __init__(
        self,
        preset: str | None = None,
        trees: int | None = None,
        rows: int | None = None,
        neighbours: int | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__(preset, trees, rows, seed)
        self.neighbours = neighbours

    @property
    def _compared(self) -> list[str]:
        """Covariates whose difference from the neighbours' is a feature."""
        smooth = [n for n in self.covariates_ if not (describe(n).patchy or describe(n).classes)]
        return [] if self.paper else smooth

    def before_forest(self, training: Training, rng: np.random.Generator) -> Training:
        from pm25grid.features.learn import gather, learn

        if not self.paper:
            training = training.far_from_stations(rng)
        network = training.network
        covariates = completed_network(network)
        layers = environment(covariates)
        if not self.paper and "elevation" in covariates:
            layers["elevation"] = covariates["elevation"]
        known = {
            n: values for n, t in layers.items() if len(values := t[training.rows & ~np.isnan(t)])
        }
        start = Attention(
            self.neighbours or (8 if self.paper else 32),
            tuple(known),
            np.array([values.mean(dtype=float) for values in known.values()], np.float32),
            np.array([values.std(dtype=float) or 1 for values in known.values()], np.float32),
        )
        queries = ((s, completed(q)) for s, q in training.sample(ATTENTION_ROWS, rng).queries())
        rows = gather(start, network, covariates, queries)
        if not len(rows["target"]):
            raise InputError("attention needs two stations that report in the same hour")
        self.attention_ = learn(start, rows, not self.paper, int(rng.integers(2**32)))
        self.prepare(network)
        return training

    def prepare(self, network: Network) -> None:
        covariates = completed_network(network)
        channels = [network.pm25]
        if not self.paper:
            channels += [network.pm25**2, *(covariates[name] for name in self._compared)]
        network.prepared["values"] = np.stack(channels, axis=-1)
        network.prepared["site_terms"] = self.attention_.site_terms(network, covariates)

    def features(self, query: Query) -> tuple[Features, np.ndarray | float]:
        query, prepared = completed(query), query.network.prepared
        satt, *means = self.attention_(query, prepared["values"], prepared["site_terms"])
        if self.paper:
            return query.covariates | calendar(query.times) | {"satt": satt}, 0
        features = {"satt": satt, "spread": np.sqrt(np.maximum(means[0] - satt * satt, 0))}
        for name, mean in zip(self._compared, means[1:], strict=True):
            features[f"{name}_excess"] = query.covariates[name] - mean
        # Given a station's own height, trees would recognise the station and learn it by heart.
        features |= {n: values for n, values in query.covariates.items() if n != "elevation"}
        return features | {"hour": calendar(query.times)["hour"]}, satt

    def state(self) -> dict[str, Any]:
        learned = asdict(self.attention_).items()
        return super().state() | {f"attention_{name}": value for name, value in learned}

    def restore(self, state: Mapping[str, Any]) -> None:
        super().restore(state)
        self.attention_ = Attention(
            **{
                k.removeprefix("attention_"): v
                for k, v in state.items()
                if k.startswith("attention_")
            }
        )
