"""Time pm25grid beside its peers: python benchmarks/run.py [PART ...]"""

import argparse
import importlib
import time

PARTS = ("forest", "networks", "reading", "jobs", "products", "card")

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; default: all"
    )
    parser.add_argument("--seed", type=int, default=0, help="of the synthetic inputs")
    parser.add_argument("--trees", type=int, default=500, help="of the paper's forest")
    parser.add_argument("--pipeline", help="real data for the large case of `jobs`")
    parser.add_argument("--days", type=int, default=3, help="that it predicts")
    parser.add_argument(
        "--slow", action="store_true", help="also TL2cgen, and `validate` with all the trees"
    )
    args = parser.parse_args()
    if unknown := set(args.parts) - set(PARTS):
        parser.error(f"there is no part '{min(unknown)}'")
    for part in args.parts or PARTS:
        start = time.monotonic()
        importlib.import_module(part).run(args)
        print(f"({part} took {time.monotonic() - start:.0f} s)\n", flush=True)
