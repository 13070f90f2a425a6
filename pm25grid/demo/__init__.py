"""`pm25grid demo`: a synthetic scene written as files, and run like any real job."""

from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from pm25grid.demo import plain
from pm25grid.demo.scene import PERIOD, REGION, Scene
from pm25grid.errors import InputError
from pm25grid.files import listing
from pm25grid.pipeline import Pipeline

HEADER = "# The pm25grid demo. Every number in it is synthetic."
PIPELINE = """{header}
title = "SYNTHETIC demo scene, not real air quality"
region = {region}
start = {period.start}
end = {period.end}
output = "out"

[stations]
readings = "data/china_sites_*.csv"
locations = "data/stations.csv"

[sources]
{sources}
"""


def write_demo(folder: str | Path) -> Path:
    """Write the scene into a new folder, and return its pipeline file. An earlier one is kept."""
    folder = Path(folder)
    path, note = folder / "demo.toml", folder / "SYNTHETIC.txt"
    if folder.is_file() or (listing(str(folder)) and not note.exists()):
        raise InputError(f"{folder}: holds files that are not the demo's; name a new folder")
    if not path.exists():
        (folder / "data").mkdir(parents=True, exist_ok=True)
        note.write_text("Everything in this folder is synthetic. truth.nc is the true field.\n")
        scene = Scene()
        plain.write_stations(scene, folder / "data")
        sources = plain.write_sources(scene, folder / "data")
        scene.truth().to_dataset().assign_attrs(scene.fields.attrs).to_netcdf(folder / "truth.nc")
        path.write_text(
            PIPELINE.format(header=HEADER, region=list(REGION), period=PERIOD, sources=sources)
        )
    return path


def run_demo(folder: str | Path, **options: Any) -> str:
    """Run the demo, and return its summary with the error against the true field."""
    pipeline = Pipeline.load(write_demo(folder), **options)
    cube = pipeline.run()
    with xr.open_dataarray(Path(folder, "truth.nc")) as truth:
        error = float(np.sqrt(((cube["pm25"] - truth) ** 2).mean()))
        spread = float(truth.std())
    return (
        f"{pipeline.summary}\n\nThis scene is SYNTHETIC: it checks the installation, not accuracy.\n"
        f"RMSE against its true field: {error:.1f} µg/m³, where the field's own spread is {spread:.1f}.\n"
        f"Look at {pipeline.output}/quicklook.png"
    )
