"""Models in format 1, which 0.1.0 fitted to the synthetic `job`, must keep their values."""

from pathlib import Path

import numpy as np
import pytest

from pm25grid import load_model
from pm25grid.files import digest


@pytest.mark.parametrize("name", ["paper", "default"])
def test_a_stored_model_gives_what_it_gave(job, cluster, name):
    folder = Path(__file__).with_name("format1")
    inputs, stations = job.pipeline().ingest()
    cube = load_model(folder / name).predict(inputs.isel(time=[3, 40]), stations)
    found = cube[["pm25", "pm25_lower", "pm25_upper"]].to_array().values[..., ::2, ::2]
    # Another CPU may round a feature across a threshold in a few cells.
    assert np.quantile(abs(found - np.load(folder / f"{name}.npy")), 0.99) < 1e-3


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("rows", [0, 3, 70_000])
def test_a_mapped_array_has_the_digest_of_its_values(tmp_path, order, rows):
    array = np.asarray(np.random.default_rng(0).random((rows, 2)), order=order)
    np.save(tmp_path / "array.npy", array)
    mapped = np.load(tmp_path / "array.npy", mmap_mode="r")
    assert (digest(mapped), digest(mapped[1:])) == (digest(array), digest(array[1:]))
