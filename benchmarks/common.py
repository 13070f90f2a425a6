"""Timing, and one line for each comparison."""

import time


def timed(function, repeats=1):
    """The last result, and the best time."""
    best = float("inf")
    for _ in range(repeats):
        start = time.perf_counter()
        result = function()
        best = min(best, time.perf_counter() - start)
    return result, best


def report(case, peer, theirs, ours, note=""):
    print(
        f"{case:<46} {theirs / ours:6.1f}x  {peer} {theirs:.3g} s, pm25grid {ours:.3g} s  {note}",
        flush=True,
    )
