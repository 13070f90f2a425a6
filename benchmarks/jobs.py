"""Whole jobs against the plain Dask stack. Both sides get all cores, as threads of one process.

With --pipeline, its first week trains and its last day is predicted. It needs a DEM.
"""

import pickle
import shutil
import subprocess
import sys
import tempfile
from datetime import timedelta
from pathlib import Path

import numpy as np
import plain
from common import report, timed
from sklearn.ensemble import RandomForestRegressor
from watch import watch

from pm25grid import Pipeline
from pm25grid.demo import write_demo
from pm25grid.evaluate.folds import make_folds
from pm25grid.models.training import near_area
from pm25grid.settings import ModelSettings, Span

PREDICT = """
import sys, time, pm25grid.cluster, pm25grid.predict, pm25grid.cube.store as store
out = sys.argv[1]
inputs = store.open_store(out + "/inputs.zarr")
stations = store.open_store(out + "/stations.zarr", False)
with pm25grid.cluster.connected():
    pm25grid.predict.write_cubes(out, pm25grid.load_model(out + "/model"), inputs, stations, {})
"""


def variant(base, folder, **model):
    week = Span(
        start=base.settings.start, end=min(base.settings.start + timedelta(6), base.settings.end)
    )
    changes = {"output": str(folder), "training": week, "start": week.end, "end": week.end}
    changes["model"] = ModelSettings(aod="none", **model)
    return Pipeline(base.settings.model_copy(update=changes), base.folder, progress=False)


def predicted(pipeline):
    """Seconds and peak bytes from Zarr to Zarr in a new process, with the kernels compiled."""
    pipeline.run()
    for name in ("hourly", "daily"):
        shutil.rmtree(f"{pipeline.output}/{name}.zarr")
    return watch([sys.executable, "-c", PREDICT, pipeline.output])[:2]


def forest_of(x, y, trees):
    forest = RandomForestRegressor(
        trees, max_features=min(13, x.shape[1]), min_samples_leaf=2, n_jobs=-1
    )
    return forest.fit(x, y).set_params(n_jobs=1)


def jobs(base, folder, trees):
    paper, default = (
        variant(base, folder / "paper", preset="paper", trees=trees),
        variant(base, folder / "default"),
    )
    model = paper.train()
    fast, small = predicted(paper)
    stations, times = paper.stations.load(), paper.settings.training.period.hours
    near, everyone = (
        near_area(stations, paper.settings.grid),
        np.ones(stations.sizes["station"], bool),
    )
    given = model.branches_["none"].attention, model.covariates_
    forest = forest_of(*plain.rows(*given, stations, times, near, everyone), trees)
    (folder / "paper/plain.pickle").write_bytes(pickle.dumps((*given, forest)))
    del forest
    slow, large, _ = watch([sys.executable, plain.__file__, paper.output])
    report(
        f"predict a day, paper preset, {trees} trees",
        "plain stack",
        slow,
        fast,
        f"peak memory {large / 1e9:.1f} and {small / 1e9:.1f} GB",
    )
    report("predict a day, default model", "paper preset", fast, predicted(default)[0])

    inside = paper.settings.grid.distance(stations.lon.values, stations.lat.values) == 0
    folds = make_folds(
        "site", stations, inside, paper.settings.training.period.days, False, 10, 0, 0
    )

    def loop():
        for out in (folds.table[0] == fold for fold in range(10)):
            forest = forest_of(*plain.rows(*given, stations, times, near & ~out, ~out), 100)
            forest.predict(plain.rows(*given, stations, times, out, ~out)[0])

    checked = variant(base, folder / "paper", preset="paper", trees=100)
    report(
        "validate a week, 10 folds, 100 trees",
        "scikit-learn",
        timed(loop)[1],
        timed(lambda: checked.validate("site", cities=[]))[1],
    )


def start_up(folder):
    command = [sys.executable, "-m", "pm25grid"]
    print(
        "--help: "
        f"{timed(lambda: subprocess.run([*command, '--help'], capture_output=True), 3)[1]:.2f} s"
    )
    kernels = Path(sys.modules["pm25grid"].__file__).parent / "kernels"
    for name in ("first", "second"):
        before = {path: path.stat().st_mtime for path in kernels.rglob("*.nbc")}
        seconds = timed(
            lambda n=name: subprocess.run(
                [*command, "demo", folder / n], capture_output=True, check=True
            )
        )[1]
    compiled = sum(before.get(path) != path.stat().st_mtime for path in kernels.rglob("*.nbc"))
    print(f"the demo's second run: {seconds:.0f} s, {compiled} kernels compiled")


def run(args):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        jobs(Pipeline.load(args.pipeline or write_demo(folder / "scene")[0]), folder, args.trees)
        start_up(folder)
