"""Time pm25grid beside its peers: python benchmarks/run.py [PART ...]"""

import argparse
import importlib

PARTS = ("forest", "networks", "reading", "jobs", "products")

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; default: all"
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--trees", type=int, default=500, help="of the paper's forest")
    parser.add_argument("--pipeline", help="real data for `jobs`, in place of the synthetic demo")
    args = parser.parse_args()
    for part in args.parts or PARTS:
        importlib.import_module(part).run(args)
