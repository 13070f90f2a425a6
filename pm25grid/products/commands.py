"""The products on the command line."""

import argparse
from pathlib import Path

import pandas as pd

from pm25grid.errors import InputError
from pm25grid.files import absolute, csv_bytes
from pm25grid.products import export as exporting
from pm25grid.products import means as averaging
from pm25grid.products.cities import city_table
from pm25grid.products.cubes import between, open_cube
from pm25grid.products.extract import extract as extracted
from pm25grid.products.zonal import zonal as by_zone


def _check_target(out: str, *inputs: str) -> Path:
    path = Path(absolute(out))
    if path.suffix.lower() not in (".csv", ".parquet") or "://" in out:
        raise InputError(f"{out}: must be a local .csv or .parquet")
    if str(path) in map(absolute, inputs):
        raise InputError(f"{out}: is also an input; choose another name")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _written(table: pd.DataFrame, path: Path) -> str:
    partial = path.with_name(f"{path.name}.partial")
    if path.suffix.lower() == ".parquet":
        table.to_parquet(partial, index=False)
    else:
        ours = table.columns.intersection(
            [
                "pm25",
                "pm25_lower",
                "pm25_upper",
                "percentile_95",
                "station_distance",
                "filled_share",
            ]
        )
        with partial.open("wb") as file:
            for start in range(0, max(len(table), 1), 500_000):
                part = table[start : start + 500_000].astype(dict.fromkeys(ours, float))
                file.write(csv_bytes(part.round(dict.fromkeys(ours, 3)), header=not start))
    partial.replace(path)
    return f"Wrote {len(table):,} rows to {path}"


def extract(args: argparse.Namespace) -> str:
    path = _check_target(args.output, args.points)
    cube = between(open_cube(args.cube), args.start, args.end)
    table = extracted(
        cube, args.points, args.lags, args.windows, args.datum, args.max_distance, args.max_filled
    )
    counts = table["status"].value_counts().drop("ok")
    return "\n".join(
        [_written(table, path), *(f"{n:,} have no value: {why}" for why, n in counts.items() if n)]
    )


def zonal(args: argparse.Namespace) -> str:
    path = _check_target(args.output, args.zones)
    table = by_zone(
        between(open_cube(args.cube), args.start, args.end), args.zones, args.population, args.layer
    )
    partly = int((table["covered"] < 0.999).sum())
    return _written(
        table, path
    ) + f"\n{partly:,} are of zones that the cube covers only in part; see `covered`" * bool(partly)


def cities(args: argparse.Namespace) -> str:
    return _written(city_table(args.cube), _check_target(args.output))


def means(args: argparse.Namespace) -> str:
    hourly = args.by == "hour"
    cube = between(open_cube(args.cube, hourly, dask=hourly), args.start, args.end)
    if args.above:
        exporting.write(averaging.days_above(cube, args.above, args.by), args.output)
    else:
        exporting.write(averaging.means(cube, args.by, args.incomplete), args.output)
    rule = not (args.above or args.incomplete or hourly)
    return (
        f"Wrote {args.output}"
        + "\nA period with too few valid days is empty; --incomplete keeps it" * rule
    )


def export(args: argparse.Namespace) -> str:
    exporting.export(args.cube, args.output, args.variables, args.start, args.end, args.grid)
    return f"Wrote {args.output}"
