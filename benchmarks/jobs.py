"""Whole jobs against the plain Dask stack. Each run is a new process, and gets all cores.

Our side is all that a user waits for: it checks the source files again, and also writes the
intervals, the flags, the daily cube and the picture, or scores two baselines.
The small case is the demo. The large one is a synthetic BTH, or --pipeline, which needs a DEM.
Its first 30 days train, and the last of them are predicted.
"""

import itertools
import json
import pickle
import shutil
import tempfile
from datetime import timedelta
from pathlib import Path

import engines
import numpy as np
import pandas as pd
import scene
import xarray as xr
from common import COMMAND, report_runs, script, watched

import pm25grid
from pm25grid import Pipeline
from pm25grid.demo import write_demo
from pm25grid.evaluate.folds import make_folds
from pm25grid.evaluate.scores import overall
from pm25grid.models.training import near_area


def spelled(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f'"{k}" = {spelled(v)}' for k, v in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False)


class Job:
    """`base` with another model, trained on its first days, and predicting the last of those."""

    def __init__(self, base, folder, training, days, **model):
        start = base.settings.start
        end = min(start + timedelta(training - 1), base.settings.end)
        table = base.settings.model_dump(mode="json", exclude_defaults=True) | {
            "output": str(folder),
            "training": {"start": str(start), "end": str(end)},
            "start": str(end - timedelta(days - 1)),
            "end": str(end),
            "model": {"aod": "none", **model},
        }
        for entry in (table["stations"], *table["sources"].values()):
            for key in entry.keys() & {"files", "readings", "locations"}:
                entry[key] = located(entry[key], base.folder)
        self.folder, self.file = folder, folder.with_suffix(".toml")
        self.file.write_text("".join(f"{k} = {spelled(v)}\n" for k, v in table.items()), "utf-8")
        self.pipeline = Pipeline.load(self.file, progress=False)

    def runs(self, step):
        """`watched` by interface, each without the cubes of the last."""
        scheme = ["--scheme", "site"] * (step == "validate")
        call = f"import pm25grid; pm25grid.Pipeline.load({{}}).{step}(*{scheme[1:]})"
        commands = {
            "command": [*COMMAND, step, self.file, *scheme],
            "Python": script(call, self.file),
        }
        results = {}
        for interface, command in commands.items():
            for name in ("hourly", "daily"):
                shutil.rmtree(self.folder / f"{name}.zarr", ignore_errors=True)
            results[interface] = watched(command)
        return results

    def store(self, *content, trees=()):
        """What the plain stack needs beside the stores."""
        with (self.folder / "plain.pickle").open("wb") as file:
            for part in itertools.chain([content], trees):
                pickle.dump(part, file)

    def plain(self, step):
        return watched(script(f"import plain; plain.{step}({{}})", self.folder))


def located(files, folder):
    if isinstance(files, dict):
        return {since: located(names, folder) for since, names in files.items()}
    return [pm25grid.files.absolute(name, folder) for name in files]


def predicting(label, base, folder, trees, days):
    paper = Job(base, folder / "paper", 30, days, preset="paper", trees=trees)
    model = paper.pipeline.train()
    branch, fast = model.branches_["none"], paper.runs("predict")
    trees = engines.members(branch.trees.forest)
    paper.store(branch.attention, model.covariates_, trees=trees)
    slow = paper.plain("predict")
    ours, theirs = (
        xr.open_zarr(paper.folder / f"{name}.zarr", consolidated=False)["pm25"]
        for name in ("hourly", "plain")
    )
    note = f"median difference {np.nanmedian(abs(ours - theirs)[::7]):.1f}"
    default = Job(base, folder / "default", 30, days)
    default.pipeline.train()
    case = f"predict, {label}, {days} d"
    for interface, run in default.runs("predict").items():
        report_runs(f"{case}, paper, {interface}", "plain stack", slow, fast[interface], note)
        report_runs(f"{case}, default, {interface}", "paper preset", fast[interface], run)
    return branch.attention, model.covariates_


def validating(label, base, folder, trees, attention, names, default):
    """The paper preset, and perhaps the default model, beside one loop of the paper's forest."""
    job = Job(base, folder / "week", 7, 1, preset="paper", trees=trees)
    job.pipeline.ingest()
    stations, settings = job.pipeline.stations, job.pipeline.settings
    period, near = settings.training.period, near_area(stations, settings.grid)
    inside = settings.grid.distance(stations.lon.values, stations.lat.values) == 0
    folds = make_folds("site", stations, inside, period.days, False, 10, 0, 0).table[0]
    job.store(attention, names, period.hours, near, folds, trees)
    slow, errors = job.plain("validate"), np.load(job.folder / "plain.npy")

    def compare(job, model):
        for interface, run in job.runs("validate").items():
            rows = pd.read_parquet(job.folder / "validation/site.parquet")
            rows = rows.query("set == 'validation' and step == 'hour' and pm25_lower.notna()")
            note = f"RMSE {np.sqrt(np.mean(errors**2)):.1f} and {overall(rows).rmse:.1f}"
            report_runs(f"validate, {label}, {model}, {interface}", "scikit-learn", slow, run, note)

    compare(job, f"paper with {trees} trees")
    if default:
        compare(Job(base, job.folder, 7, 1), "default")


def start_up(folder):
    print(f"--help: {min(watched([*COMMAND, '--help'])[0] for _ in range(3)):.2f} s")
    kernels = Path(pm25grid.__file__).parent / "kernels"
    for name in ("first", "second"):
        before = {path: path.stat().st_mtime for path in kernels.rglob("*.nbc")}
        seconds = watched([*COMMAND, "demo", folder / name])[0]
    compiled = sum(before.get(path) != path.stat().st_mtime for path in kernels.rglob("*.nbc"))
    print(f"the demo's second run: {seconds:.0f} s, {compiled} kernels compiled", flush=True)


def run(args):
    with tempfile.TemporaryDirectory() as name:
        folder, rng = Path(name), np.random.default_rng(args.seed)
        start_up(folder)
        small = Pipeline.load(*write_demo(folder / "first"))
        large = (
            Pipeline.load(args.pipeline)
            if args.pipeline
            else Pipeline(scene.write_job(rng, folder), folder)
        )
        for label, base, days in (("small", small, 1), ("large", large, args.days)):
            (own := folder / label).mkdir()
            learned = predicting(label, base, own, args.trees, days)
            # Unless told otherwise, `validate` cuts the paper's forest to 100 trees.
            validating(label, base, own, 100, *learned, default=base is large)
            if args.slow and base is large:
                validating(label, base, own, args.trees, *learned, default=False)
