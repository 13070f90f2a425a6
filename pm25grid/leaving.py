"""Importing this lets a process of ours end without searching its libraries for garbage."""

import atexit
import gc
import sys


@atexit.register
def _skip_collection() -> None:
    if "triton" not in sys.modules:  # it would list all that is left as leaks
        gc.freeze()
