"""Run a pm25grid command, and report its time and each kind of process's peak memory.

python benchmarks/watch.py run pipelines/bth-2019.toml
"""

import contextlib
import sys
import time

import psutil


def watch(command):
    """Seconds, and the peak resident bytes of the first process and of its largest child."""
    start, run, own, child = time.monotonic(), psutil.Popen(command), 0, 0
    while run.poll() is None:
        with contextlib.suppress(psutil.Error):
            own = max(own, run.memory_info().rss)
            child = max([child, *(process.memory_info().rss for process in run.children())])
        time.sleep(0.2)
    if run.returncode:
        sys.exit(run.returncode)
    return time.monotonic() - start, own, child


if __name__ == "__main__":
    seconds, client, worker = watch([sys.executable, "-m", "pm25grid", *sys.argv[1:]])
    print(
        f"{seconds:.0f} s; client and scheduler {client / 1e9:.2f} GB, a worker "
        f"{worker / 1e9:.2f} GB"
    )
