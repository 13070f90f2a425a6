"""A model on disk: `model.json` and `.npy` arrays. Nothing is pickled."""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np

from pm25grid import __version__
from pm25grid.errors import InputError
from pm25grid.files import digest, is_url, listing, read_json, remove, write_json, write_whole
from pm25grid.sources.find import File

FORMAT = 1


def identity(state: Mapping[str, Any]) -> str:
    """A name that two models share only if they give the same values."""
    return digest(*(part for item in sorted(state.items()) for part in item))


def write(url: str, state: Mapping[str, Any], notes: Mapping[str, Any]) -> None:
    """Arrays are named by the model's id, so the old model stands until the JSON changes."""
    old = listing(url)
    if (
        old
        and "model.json" not in old
        and not all(".npy" in name or "model.json" in name for name in old)
    ):
        raise InputError(f"{url}: holds other files than a model; choose an empty folder")
    name = identity(state)
    arrays = {key: f"{key}-{name}.npy" for key, v in state.items() if isinstance(v, np.ndarray)}
    for key, file in arrays.items():
        buffer = io.BytesIO()
        np.save(buffer, state[key], allow_pickle=False)
        write_whole(f"{url}/{file}", buffer.getbuffer())
    values = {key: value for key, value in state.items() if key not in arrays}
    previous = (read_json(f"{url}/model.json") or {}).get("arrays", {})
    header = {"pm25grid_format": FORMAT, "pm25grid_version": __version__, "id": name}
    write_json(f"{url}/model.json", header | {"notes": notes, "arrays": arrays, "state": values})
    for file in set(previous.values()) - set(arrays.values()):
        remove(f"{url}/{file.rsplit('/', 1)[-1]}")


def header(url: str) -> dict[str, Any]:
    content = read_json(f"{url}/model.json")
    if not isinstance(content, dict) or "pm25grid_format" not in content:
        raise InputError(f"{url}: holds no pm25grid model; `pm25grid train` makes one")
    if content["pm25grid_format"] > FORMAT:
        raise InputError(f"{url}: written by a newer pm25grid; upgrade to read it")
    return content


def read(url: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """The state and the header. Arrays are mapped, so the workers of a machine share one copy."""
    content = header(url)
    state = dict(content["state"])
    for key, name in content["arrays"].items():
        path = f"{url}/{name}"
        try:
            local = File(path).local() if is_url(path) else path
            state[key] = np.load(local, mmap_mode="r", allow_pickle=False)
        except (OSError, ValueError, EOFError) as error:
            raise InputError(f"{path}: cannot be read; it may be truncated ({error})") from None
    # The kernels do not check bounds, so damaged arrays must not reach them.
    if identity(state) != content["id"]:
        raise InputError(f"{url}: the model's files were changed or damaged; train it again")
    return state | {key: np.asarray(state[key]) for key in content["arrays"]}, content
