"""The Dask cluster that a pipeline runs on."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import dask.system
import distributed

from pm25grid import tasks
from pm25grid.errors import InputError

# One thread a worker. Dask's usual trimming would return each block's memory to the system and
# fault it in again, which costs a third of the run.
_ENVIRONMENT = {
    **dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), 1),
    "MALLOC_TRIM_THRESHOLD_": 2**29,
    "MALLOC_MMAP_THRESHOLD_": 2**25,
}


@contextmanager
def connected(
    scheduler: str | None = None, workers: int | None = None, processes: bool = False
) -> Iterator[distributed.Client]:
    """A client for `scheduler`, else the caller's own, else one for a new local cluster.

    Worker processes re-import the main module, which breaks a plain script, so only the command
    line asks for them. Threads do nearly as well, because the kernels release the GIL.
    """
    if scheduler:
        try:
            client = distributed.Client(scheduler, timeout=15)
        except (OSError, ValueError) as error:
            raise InputError(f"no Dask scheduler answers at {scheduler} ({error})") from None
        with client:
            yield client
    elif current := tasks.client():
        yield current
    else:
        cores = workers or dask.system.CPU_COUNT
        with (
            dask.config.set({"distributed.nanny.pre-spawn-environ": _ENVIRONMENT}),
            distributed.LocalCluster(
                n_workers=cores if processes else 1,
                threads_per_worker=1 if processes else cores,
                processes=processes,
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
                protocol="tcp://",
                memory_limit=0,  # blocks are small, and a shared, mapped model would count in full
                silence_logs=logging.CRITICAL,
            ) as cluster,
            distributed.Client(cluster) as client,
        ):
            yield client
