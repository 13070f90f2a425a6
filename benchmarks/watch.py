"""Run a pm25grid command, and report its time and peak memory.

python benchmarks/watch.py run pipelines/bth-2019.toml
"""

import sys

from common import COMMAND, watched

if __name__ == "__main__":
    seconds, total, worker = watched([*COMMAND, *sys.argv[1:]], quiet=False)
    print(f"{seconds:.0f} s; {total / 1e9:.2f} GB in all, a worker {worker / 1e9:.2f} GB")
