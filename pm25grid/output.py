"""The output folder: ours alone, and one run's at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from pm25grid.errors import InputError
from pm25grid.files import is_url, listing, write_json

MARKER = "pm25grid.json"


def check_ours(url: str) -> None:
    if not is_url(url) and Path(url).is_file():
        raise InputError(f"{url}: is a file, but `output` must be a folder")
    names = [name for name in listing(url) if not name.startswith((".", f"{MARKER}."))]
    if names and MARKER not in names:
        raise InputError(
            f"{url}: holds files that pm25grid did not write, such as {min(names)}; set `output` "
            "to a new or empty folder"
        )


@contextmanager
def claimed(url: str) -> Iterator[None]:
    check_ours(url)
    if MARKER not in listing(url):
        write_json(f"{url}/{MARKER}", {"note": "pm25grid manages this folder"})
    try:
        with filelock.FileLock(f"{url}/.lock", timeout=0):
            yield
    except filelock.Timeout:
        raise InputError(f"{url}: another run is writing here") from None
