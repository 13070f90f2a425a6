"""The command line. Each command imports what it needs, so that --help is instant."""

import argparse
import errno
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pm25grid import __version__, leaving  # noqa: F401
from pm25grid.errors import InputError, is_outage

# Predicting seldom holds the GIL, so a few threads are as fast as processes, in less memory.
MOST_THREADS = 4
STEPS = {
    "plan": "what the run would find, lack and need; writes nothing",
    "fetch": "download what the sources lack, from their providers",
    "run": "ingest, train, predict and the daily means; skips what is up to date",
    "ingest": "read the files into inputs.zarr and stations.zarr",
    "train": "fit the model afresh and store it",
    "predict": "write hourly.zarr and daily.zarr with the stored model",
    "report": "write report.html, with the papers' figures and tables",
}


def _cluster(args: argparse.Namespace) -> dict[str, Any]:
    return {"scheduler": args.scheduler, "workers": args.workers, "processes": True}


def _step(args: argparse.Namespace) -> None:
    from dask.system import CPU_COUNT

    from pm25grid.pipeline import Pipeline

    pipeline = Pipeline.load(args.pipeline, **_cluster(args))
    if args.command == "predict" and pipeline.settings.device == "cpu":
        pipeline.processes = (args.workers or CPU_COUNT) > MOST_THREADS
    result = getattr(pipeline, args.command)()
    print(result if isinstance(result, str) else pipeline.summary)


def _given(args: argparse.Namespace, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(args, name)) is not None}


def _validate(args: argparse.Namespace) -> None:
    options, model = _given(args, "compare", "folds", "every"), _given(args, "kind", "preset")
    if not args.pipeline.lower().endswith(".toml"):
        _validate_table(args, model, options)
        return
    from pm25grid.pipeline import Pipeline

    if model or args.predictors or args.output:
        raise InputError(
            "--kind, --preset, --predictors and -o are for a table; a pipeline file has its own"
        )
    pipeline = Pipeline.load(args.pipeline, **_cluster(args))
    for scheme in args.scheme or [None]:
        result = pipeline.validate(scheme, **options)
        print(f"{result}\nWritten to {pipeline.output}/validation/{result.name}.csv and .parquet")


def _validate_table(
    args: argparse.Namespace, model: dict[str, Any], options: dict[str, Any]
) -> None:
    from pm25grid import cluster, output, tasks
    from pm25grid.evaluate.table import validate_table
    from pm25grid.files import absolute
    from pm25grid.settings import ModelSettings, ValidationSettings, checked

    estimator = checked(model, "validate", ModelSettings).build()
    checked(options, "validate", ValidationSettings)
    output.check_ours(folder := absolute(args.output or "validation"))
    with tasks.showing(True), cluster.connected(**_cluster(args)):
        for scheme in args.scheme or ["city"]:
            result = validate_table(
                estimator, args.pipeline, args.predictors or (), scheme=scheme, **options
            )
            with output.claimed(folder):
                result.write(folder)
            print(f"{result}\nWritten to {folder}/{result.name}.csv and .parquet")


def _inspect(args: argparse.Namespace) -> None:
    from pm25grid.sources.describe import describe

    options = {"variable": args.variable} if args.variable else {}
    print(describe(args.product, args.files, args.timezone, **options))


def _demo(args: argparse.Namespace) -> None:
    from pm25grid.demo import run_demo

    print(run_demo(args.folder, args.full, **_cluster(args)))


def _init(args: argparse.Namespace) -> None:
    path = Path(args.name if args.name.lower().endswith(".toml") else f"{args.name}.toml")
    template = Path(__file__).with_name("template.toml").read_text(encoding="utf-8")
    if path.exists():
        raise InputError(f"{path}: exists already; choose another name")
    path.parent.mkdir(parents=True, exist_ok=True)
    output = json.dumps(f"out/{path.stem}", ensure_ascii=False)
    path.write_text(template.replace('"out/NAME"', output), encoding="utf-8")
    print(f"Wrote {path}. Name your files in it, then: pm25grid run {path}")


def _product(args: argparse.Namespace) -> None:
    from contextlib import nullcontext

    from pm25grid import cluster, tasks
    from pm25grid.products import commands

    # Reading a cube is light, so without a scheduler Dask's threads do it.
    with (
        tasks.showing(True),
        cluster.connected(**_cluster(args)) if args.scheduler or args.workers else nullcontext(),
    ):
        print(getattr(commands, args.command)(args))


def _add_products(command: Any) -> None:
    def product(name: str, text: str, *inputs: str, out: str = "") -> argparse.ArgumentParser:
        sub = command(name, _product, text)
        sub.add_argument("cube", metavar="CUBE", help="a cube, or an output folder")
        for item in inputs:
            sub.add_argument(item, metavar=item.upper().replace("OUTPUT", "OUT"))
        if out:
            sub.add_argument("-o", "--output", required=True, metavar=out)
        if name != "cities":
            for limit in ("--start", "--end"):
                sub.add_argument(limit, metavar="DATE", help="a Beijing date, included")
        return sub

    extract = product("extract", "series, lags and window means at points", "points", out="OUT.csv")
    extract.add_argument(
        "--lags", nargs="+", type=int, default=[], metavar="DAYS", help="before each row's date"
    )
    extract.add_argument(
        "--windows", nargs="+", type=int, default=[], metavar="DAYS", help="means up to its date"
    )
    extract.add_argument(
        "--datum", default="wgs84", help="or gcj02 (Amap, Tencent) or bd09 (Baidu)"
    )
    extract.add_argument(
        "--max-distance", type=float, metavar="KM", help="blank values farther from a station"
    )
    extract.add_argument(
        "--max-filled", type=float, metavar="SHARE", help="blank values with more filled hours"
    )
    zonal = product(
        "zonal", "means over polygons, by area and by population", "zones", out="OUT.csv"
    )
    zonal.add_argument(
        "--population", metavar="FILE", help="a density GeoTIFF (default: the run's)"
    )
    zonal.add_argument("--layer", help="of a GeoPackage")
    product("cities", "the official-style city table, from the stations", out="OUT.csv")
    means = product("means", "means over time, or days above a limit", out="OUT.nc|.tif|.zarr")
    means.add_argument("--by", choices=["month", "season", "year", "hour"], default="year")
    means.add_argument(
        "--above", metavar="LIMIT", help="gb3095-2012, gb3095-2026, who2021, or µg/m³"
    )
    means.add_argument(
        "--incomplete", action="store_true", help="keep periods with too few valid days"
    )
    export = product(
        "export", "write OUT as .tif (cloud-optimised), .nc or .zarr (format 2)", "output"
    )
    export.add_argument("--variables", nargs="+", default=[], metavar="NAME")
    export.add_argument(
        "--grid", metavar="FILE", help="remap conservatively to this NetCDF file's grid"
    )


def _positive(text: str) -> int:
    if not text.isdigit() or not 0 < int(text) <= 1024:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number from 1 to 1024")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "pm25grid", description="Gap-free hourly and daily 1 km PM2.5 cubes for China."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    on_dask = argparse.ArgumentParser(add_help=False)
    where = on_dask.add_mutually_exclusive_group()
    where.add_argument("--scheduler", metavar="ADDRESS", help="use a running Dask scheduler")
    where.add_argument(
        "--workers", type=_positive, metavar="N", help="local workers (default: one a core)"
    )

    def command(name: str, action: Any, text: str, dask: bool = True) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=text, description=text, parents=[on_dask] * dask)
        sub.set_defaults(action=action)
        return sub

    demo = command("demo", _demo, "the whole job on a small synthetic scene")
    demo.add_argument("folder", nargs="?", default="pm25grid-demo", metavar="DIR")
    demo.add_argument(
        "--full", action="store_true", help="every provider's layout, and both papers' products"
    )
    command("init", _init, "write a commented pipeline file", dask=False).add_argument(
        "name", metavar="NAME"
    )
    for name, text in STEPS.items():
        command(name, _step, text).add_argument("pipeline", metavar="PIPELINE.toml")
    check = command("validate", _validate, "score the model on held-out readings, beside kriging")
    check.add_argument("pipeline", metavar="PIPELINE.toml|TABLE")
    schemes = ("sample", "split", "site", "city", "buffer", "time")
    check.add_argument(
        "--scheme", nargs="+", choices=schemes, help="what is held out (default: city)"
    )
    check.add_argument(
        "--compare", help="paper, aod, network, structure, scaling, position or season"
    )
    check.add_argument("--folds", type=_positive, metavar="N", help="default: 10")
    check.add_argument("--every", type=_positive, metavar="N", help="score one day in N")
    table = check.add_argument_group("for a matched table")
    table.add_argument("--kind", help="the model (default: stattenrf)")
    table.add_argument("--preset", choices=["paper"])
    table.add_argument(
        "--predictors", nargs="+", metavar="COLUMN", help="default: the numeric columns"
    )
    table.add_argument("-o", "--output", metavar="DIR", help="default: validation")
    inspect = command("inspect", _inspect, "what a provider's files hold, decoded", dask=False)
    inspect.add_argument(
        "product",
        metavar="PRODUCT",
        type=str.lower,
        help="a source's name, `readings` or `stations`",
    )
    inspect.add_argument("files", nargs="+", metavar="FILE")
    inspect.add_argument("--variable", help="read this variable of a file of your own")
    inspect.add_argument("--timezone", help="of a long table of readings")
    _add_products(command)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    try:
        args.action(args)
    except Exception as error:
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            print(
                "pm25grid: the disk is full; free some space, and the same command goes on "
                f"from here ({error})",
                file=sys.stderr,
            )
        elif (
            isinstance(error, InputError | OSError | ImportError)
            or is_outage(error)
            or "Credential" in type(error).__name__
        ):
            print(f"pm25grid: {error}", file=sys.stderr)
        else:
            raise
        return 1
    except KeyboardInterrupt:
        print("pm25grid: stopped; the same command goes on from here", file=sys.stderr)
        return 130
    return 0
