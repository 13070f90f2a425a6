"""Zarr stores that are brought up to date part by part, and are never seen half-written.

A part is one chunk along a variable's first dimension, usually a day. Its digest covers all that
its values depend on, and each variable's folder lists the digests of the parts it holds. Parts
that are outdated or absent are written to a staging folder, where a stopped run finds them again.
Only when all are there do they move into the store, whose root metadata is absent meanwhile.
"""

import itertools
import json
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask.array as da
import fsspec
import numpy as np
import xarray as xr
import zarr
from zarr.codecs import BloscCodec

from pm25grid import __version__, output, tasks
from pm25grid.errors import InputError
from pm25grid.files import digest, is_url, listing, read_json, remove, write_json, write_whole
from pm25grid.variables import Variable

FORMAT = 1
_TIME = {"units": "hours since 1970-01-01", "calendar": "proleptic_gregorian", "dtype": "int32"}


@dataclass(frozen=True)
class Array:
    """A stored variable: its chunk length by dimension, and its packing."""

    chunks: Mapping[str, int]
    variable: Variable
    attrs: Mapping[str, Any] | None = None
    factor: int = 1  # an overview holds means over so many cells a side


@dataclass(frozen=True)
class Part:
    """`make` gives the values lazily, in blocks that cover whole stored chunks.

    `index` is the chunk along the first dimension, or None for all of a timeless variable.
    """

    names: tuple[str, ...]
    index: int | None
    recipe: str
    make: Callable[[], Sequence[da.Array]]
    inside: np.ndarray | None = None  # (lat, lon); blocks with no such cell stay unwritten

    @property
    def key(self) -> str:
        return "" if self.index is None else str(self.index)

    @property
    def digest(self) -> str:
        return digest(FORMAT, self.names, self.index, self.recipe)


def open_store(url: str, dask: bool = True) -> xr.Dataset:
    """One of our stores, lazily."""
    if not (root := read_json(f"{url}/zarr.json")):
        raise InputError(f"{url}: not a finished cube; `pm25grid run` makes or finishes it")
    if root.get("attributes", {}).get("pm25grid_format", FORMAT) > FORMAT:
        raise InputError(f"{url}: written by a newer pm25grid; upgrade to read it")
    engine = xr.backends.ZarrBackendEntrypoint  # by name, xarray would import every plugin it has
    return xr.open_dataset(url, engine=engine, chunks={} if dask else None, cache=False)


def digests(url: str, name: str) -> dict[str, str]:
    """The digests of a variable's stored parts, by `Part.key`."""
    return read_json(f"{url}/{name}/digests.json") or {}


def _metadata(frames: Mapping[str, xr.Dataset], arrays: Mapping[str, Array]) -> dict[str, bytes]:
    """Every file of the store except the arrays' chunks."""
    files: dict[str, Any] = {}
    codec = BloscCodec(cname="zstd", clevel=1, shuffle="bitshuffle")
    for group, frame in frames.items():
        dataset = frame.copy()
        encoding: dict[Any, dict] = {
            name: {"chunks": data.shape or None}
            | (_TIME if data.dtype.kind == "M" else {})
            | ({"_FillValue": None} if data.dtype.kind == "f" else {})
            for name, data in frame.variables.items()
        }
        for path, array in arrays.items():
            home, _, name = path.rpartition("/")
            if home == group:
                shape = [frame.sizes[dim] for dim in array.chunks]
                kind = "float32" if array.variable.step else array.variable.dtype
                attrs = array.variable.attrs | dict(array.attrs or {})
                dataset[name] = tuple(array.chunks), da.zeros(shape, chunks=-1, dtype=kind), attrs
                chunks = tuple(map(min, array.chunks.values(), shape))
                encoding[name] = array.variable.encoding | {
                    "chunks": chunks,
                    "compressors": [codec],
                }
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Consolidated metadata")
            memory = zarr.storage.MemoryStore(files)
            dataset.to_zarr(
                memory, group=group or None, encoding=encoding, compute=False, zarr_format=3
            )
    return {key: buffer.to_bytes() for key, buffer in files.items()}


def _coarsened(values: np.ndarray, factor: int) -> np.ndarray:
    if factor == 1:
        return values
    known = ~np.isnan(values)
    total, count = np.where(known, values, 0), known.astype(np.float32)
    for axis in (1, 2):
        total, count = (
            np.add.reduceat(a, np.arange(0, a.shape[axis], factor), axis) for a in (total, count)
        )
    return total / np.where(count > 0, count, np.nan)


@dataclass(frozen=True)
class _Target:
    """A variable's place in the staging folder."""

    url: str
    metadata: dict[str, Any]
    variable: Variable
    index: int | None
    factor: int = 1

    @property
    def chunks(self) -> list[int]:
        return self.metadata["chunk_grid"]["configuration"]["chunk_shape"]

    def region(self, location: Sequence[tuple[int, int]]) -> tuple[slice, ...]:
        if self.factor > 1:
            location = [
                location[0],
                *((a // self.factor, -(-b // self.factor)) for a, b in location[1:]),
            ]
        shifts = [(self.index or 0) * self.chunks[0], *[0] * (len(location) - 1)]
        return tuple(slice(a + s, b + s) for (a, b), s in zip(location, shifts, strict=True))

    def keys(self, location: Sequence[tuple[int, int]]) -> Iterator[str]:
        spans = zip(self.region(location), self.chunks, strict=True)
        for chunk in itertools.product(*(range(s.start // n, -(-s.stop // n)) for s, n in spans)):
            yield "/".join(map(str, chunk))

    def write(self, location: Sequence[tuple[int, int]], values: np.ndarray) -> None:
        if not is_url(self.url) and not Path(self.url).parents[1].is_dir():
            raise InputError(
                f"{self.url.partition('/.staging')[0]}: a worker cannot see this folder; use "
                "a shared disk or a URL"
            )
        kind = zarr.storage.FsspecStore.from_url if is_url(self.url) else zarr.storage.LocalStore
        # With empty chunks written too, a block is finished exactly when its files exist.
        config = {"write_empty_chunks": True}
        array = zarr.AsyncArray(self.metadata, zarr.storage.StorePath(kind(self.url)), config)  # type: ignore[call-overload]
        zarr.Array(array)[self.region(location)] = self.variable.pack(
            _coarsened(values, self.factor)
        )


def _write(
    targets: tasks.Sealed[list[_Target]], *blocks: np.ndarray, block_info: dict
) -> np.ndarray:
    for target, values in zip(targets.content, blocks, strict=True):
        target.write(block_info[1]["array-location"], values)
    return np.zeros((1,) * blocks[0].ndim, bool)


def _staged(url: str) -> set[str]:
    """The chunks that a stopped run finished. Those that it had only begun are removed."""
    fs, path = fsspec.url_to_fs(f"{url}/c")
    fs.invalidate_cache()
    names = {name.removeprefix(f"{path}/") for name in fs.find(path)}
    for name in names:
        if name.endswith(".partial"):
            remove(f"{url}/c/{name}")
    return names


def _unwritten(part: Part, targets: list[_Target], begun: bool) -> tuple[da.Array, list[Any]]:
    """The array whose blocks write a part, and the blocks that are still to do."""
    arrays = part.make()
    chunks = arrays[0].chunks
    meta = np.empty((0,) * len(chunks), bool)
    writes = da.map_blocks(
        _write, tasks.Sealed(targets), *arrays, chunks=meta.ndim * (1,), meta=meta
    )
    spans = [list(itertools.pairwise(np.cumsum([0, *sizes]))) for sizes in chunks]
    present = [(target, _staged(target.url) if begun else set()) for target in targets]
    blocks = [
        block
        for block, location in zip(
            np.ndindex(writes.numblocks), itertools.product(*spans), strict=True
        )
        if (part.inside is None or part.inside[slice(*location[-2]), slice(*location[-1])].any())
        and not all(keys.issuperset(target.keys(location)) for target, keys in present)
    ]
    return writes, blocks


def _move(source: str, target: str) -> None:
    remove(target)
    if is_url(source):  # a copy, so that a stop in the middle loses nothing
        fs, path = fsspec.url_to_fs(source)
        names, goal = fs.find(path), fsspec.url_to_fs(target)[1]
        if names:
            fs.copy(names, [goal + name.removeprefix(path) for name in names])
    elif Path(source).exists():
        Path(target).parent.mkdir(parents=True, exist_ok=True)
        Path(source).rename(target)


def _publish(
    url: str, stage: str, files: dict[str, bytes], parts: Sequence[Part], new: set[str]
) -> None:
    remove(f"{url}/zarr.json")
    names = {name for part in parts for name in part.names}
    for name in set(listing(url)) - {name.split("/")[0] for name in names}:
        if "." not in name:
            remove(f"{url}/{name}/digests.json")  # first, so that it never lists what is gone
        remove(f"{url}/{name}")
    for name in names:
        own = [part for part in parts if name in part.names]
        kept = {part.key: part.digest for part in own if part.digest not in new}
        write_json(f"{url}/{name}/digests.json", kept)
        if "" not in kept:
            for key in set(listing(f"{url}/{name}/c")) - set(kept):
                remove(f"{url}/{name}/c/{key}")
        for part in own:
            if part.digest in new:
                chunks = f"{name}/c/{part.key}".rstrip("/")
                _move(f"{stage}/{part.digest}/{chunks}", f"{url}/{chunks}")
        write_json(f"{url}/{name}/digests.json", {part.key: part.digest for part in own})
    for key in sorted(files, key="zarr.json".__eq__):
        write_whole(f"{url}/{key}", files[key])


def update(
    url: str,
    frame: xr.Dataset | dict[str, xr.Dataset],
    arrays: Mapping[str, Array],
    parts: Sequence[Part],
) -> int:
    """Make the store hold `frame`'s coordinates and attributes, and these parts of `arrays`.

    Frames may be given by group, with "" for the root, for arrays named "group/name".
    Returns how many parts had to be made.
    """
    folder, name = url.rsplit("/", 1)
    stage, held = f"{folder}/.staging/{name}", {name: digests(url, name) for name in arrays}
    todo = [p for p in parts if any(held[name].get(p.key) != p.digest for name in p.names)]
    frames = frame if isinstance(frame, dict) else {"": frame}
    coordinates = [variable.values.tolist() for variable in frames[""].variables.values()]
    stamp = digest([part.digest for part in parts], frames[""].attrs, coordinates)
    top = frames[""].assign_attrs(
        pm25grid_format=FORMAT, pm25grid_version=__version__, pm25grid_digest=stamp
    )
    files = _metadata(frames | {"": top}, arrays)
    metadata = {name: json.loads(files[f"{name}/zarr.json"]) for name in arrays}
    begun = set(listing(stage))
    if todo and not is_url(stage):
        Path(stage).mkdir(parents=True, exist_ok=True)

    def slab(part: Part) -> tuple[da.Array, list[Any]]:
        targets = [
            _Target(
                f"{stage}/{part.digest}/{n}",
                metadata[n],
                arrays[n].variable,
                part.index,
                arrays[n].factor,
            )
            for n in part.names
        ]
        return _unwritten(part, targets, part.digest in begun)

    tasks.stream(name, len(todo), map(slab, todo))
    root = read_json(f"{url}/zarr.json") or {}
    if todo or root.get("attributes", {}).get("pm25grid_digest") != stamp:
        output.confirm(folder)
        _publish(url, stage, files, parts, {part.digest for part in todo})
    remove(stage)
    return len(todo)
