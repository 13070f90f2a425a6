"""`pm25grid plan`: what a run would find, lack and need, before any work."""

import shutil
from pathlib import Path

import numpy as np

from pm25grid.cube.inputs import stays_native, window_of
from pm25grid.errors import InputError
from pm25grid.files import is_url
from pm25grid.grid import hours_of
from pm25grid.ingest import Found
from pm25grid.settings import Settings
from pm25grid.sources.find import find
from pm25grid.summary import Summary, count, size

# Stored bytes a cell, as measured on real fields. Gaps cost next to nothing.
CUBE_BYTES, INPUT_BYTES, NATIVE_BYTES = 3.3, 1.0, 3.0


def _input_bytes(found: Found) -> float:
    grid, hours, total = found.settings.grid, found.settings.period.hours, 0.0
    for covariate in found.covariates.values():
        steps = len(covariate.steps(hours)[0])
        if covariate.first.valid_days is None:
            steps -= len(covariate.missing(hours))
        if found.settings.store_inputs == "native" and stays_native(covariate):
            windows = (window_of(field, grid) for field in covariate.fields)
            total += (
                NATIVE_BYTES
                * steps
                * sum((y.stop - y.start) * (x.stop - x.start) for y, x in windows)
            )
        else:
            total += INPUT_BYTES * steps * grid.ny * grid.nx
    return total


def plan(settings: Settings, folder: str, output: str) -> tuple[Summary, Found]:
    """Sources that have no files yet are listed as missing, since `fetch` may be the next step."""
    summary, present = Summary(output), {}
    for name, entry in settings.sources.items():
        try:
            find(entry.files, folder)
            present[name] = entry
        except InputError as error:
            summary.lines["Missing"].append(f"{name}: {error}")
    found = Found.of(settings.model_copy(update={"sources": present}), folder)
    summary.read(found, found.read())

    grid, days = settings.grid, settings.period.days
    daily = settings.model.build().step.daily
    cells = grid.ny * grid.nx
    inputs, cubes = _input_bytes(found), CUBE_BYTES * cells * len(days) * (1.1 if daily else 25.1)
    summary.lines["Needs"] = [
        f"{grid.ny:,} × {grid.nx:,} cells, {count(len(days), 'day')}: {cells * len(hours_of(days)):,} cell-hours",
        f"about {size(inputs + cubes)} of disk: {size(inputs)} for the inputs, {size(cubes)} for the cubes",
    ]
    if not is_url(output):
        free = shutil.disk_usage(
            next(p for p in (Path(output), *Path(output).parents) if p.exists())
        ).free
        summary.lines["Needs"].append(
            f"{size(free)} is free{': NOT ENOUGH' if free < np.sum([inputs, cubes]) else ''}"
        )
    return summary, found
