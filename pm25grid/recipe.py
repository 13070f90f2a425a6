"""Whether something that was trained can still serve. New files and a later `end` are no reason."""

from collections.abc import Collection
from typing import Any

from pm25grid.files import digest, listing
from pm25grid.ingest import Found
from pm25grid.models import storage

DOWNSCALER = {"region", "start", "training", "sources"}
MODEL = DOWNSCALER | {"stations", "model", "downscale"}


def recipe(found: Found, folder: str, keys: Collection[str], **facts: Any) -> dict[str, Any]:
    """Digests of the settings `keys`, of further facts, and of the files as they are now."""
    settings = found.settings
    chosen = settings.model_dump(mode="json", include=set(keys), exclude_defaults=True) | facts
    if settings.training:
        del chosen["start"]
    files = [file for source in found.sources for file in source.files] + found.lists * (
        "stations" in keys
    )
    return {
        "settings": {name: digest(value) for name, value in chosen.items()},
        "files": {digest(file.url.removeprefix(folder)): file.stamp for file in files},
    }


def outdated(url: str, new: dict[str, Any]) -> str | None:
    """Why what is stored at `url` cannot serve, if it cannot."""
    if "model.json" not in listing(url):
        return "there is no model"
    if (old := storage.header(url)["notes"].get("recipe")) is None:
        return None  # saved there from Python, on purpose
    if changed := {key for key, _ in old["settings"].items() ^ new["settings"].items()}:
        return f"`{min(changed)}` has changed since it was trained"
    if any(new["files"].get(name, stamp) != stamp for name, stamp in old["files"].items()):
        return "a source or station list has changed since it was trained"
    return None
