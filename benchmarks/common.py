"""Timing, and one line for each comparison."""

import contextlib
import subprocess
import sys
import time
from pathlib import Path

import psutil

COMMAND = [sys.executable, "-m", "pm25grid"]


def timed(function, repeats=1):
    """The last result, and the best time."""
    best = float("inf")
    for _ in range(repeats):
        start = time.perf_counter()
        result = function()
        best = min(best, time.perf_counter() - start)
    return result, best


def script(code, *args):
    """The command for a line of Python that can import the benchmarks."""
    start = f"import sys; sys.path.insert(0, {str(Path(__file__).parent)!r})"
    return [sys.executable, "-c", f"{start}; {code.format(*(repr(str(a)) for a in args))}"]


def _bytes(process):
    """On Linux a page that processes share is split between them."""
    with contextlib.suppress(psutil.Error):
        return process.memory_full_info().pss if psutil.LINUX else process.memory_info().rss
    return 0


def watched(command, quiet=True):
    """Seconds, and the peak bytes of the whole process tree and of its largest child."""
    output = subprocess.DEVNULL if quiet else None
    start, run = time.perf_counter(), psutil.Popen(command, stdout=output, stderr=output)
    total = child = due = 0
    while run.poll() is None:
        if (now := time.perf_counter()) > due:
            with contextlib.suppress(psutil.Error):
                sizes = [_bytes(process) for process in (run, *run.children(recursive=True))]
                total, child = max(total, sum(sizes)), max([child, *sizes[1:]])
            due = now + max(0.2, 50 * (time.perf_counter() - now))  # looking takes 2% of a core
        time.sleep(0.01)
    if run.returncode:
        sys.exit(f"failed: {subprocess.list2cmdline(command)}")
    return time.perf_counter() - start, total, child


def report(case, peer, theirs, ours, note=""):
    print(
        f"{case:<58} {theirs / ours:6.1f}x  {peer} {theirs:.3g} s, pm25grid {ours:.3g} s  {note}",
        flush=True,
    )


def report_runs(case, peer, theirs, ours, note=""):
    """Of two results of `watched`."""
    memory = f"peak {theirs[1] / 1e9:.2f} and {ours[1] / 1e9:.2f} GB"
    report(case, peer, theirs[0], ours[0], f"{memory} {note}")
