"""PackedForest against scikit-learn's predict, one core each, on the paper's forest.

The scene is synthetic. Each of its 15 features varies at the scale of the real product, since
that decides how much of a path neighbouring cells share.
"""

import argparse
import time

import numpy as np
from scipy import ndimage
from sklearn.ensemble import RandomForestRegressor

from pm25grid import PackedForest

# Native cell in km, and the share of the field's spread that is independent from cell to cell.
HOURLY = {
    "aod": (5, 0.3),
    "temperature": (10, 0.05),
    "wind_u": (10, 0.05),
    "wind_v": (10, 0.05),
    "precipitation": (10, 0.05),
    "pressure": (10, 0.05),
    "blh": (25, 0.1),
    "humidity": (25, 0.1),
    "satt": (10, 0.05),
}
STATIC = {"ndvi": (1, 0.5), "elevation": (1, 0.1), "landcover": (1, 0.7)}
SHAPE = (670, 650)  # Beijing-Tianjin-Hebei
STATIONS, SAMPLES = 80, 115_000


def field(rng, cell, rough, rows, cols):
    """A random field on its native grid, read bilinearly at 1 km cells."""
    noise = rng.normal(size=(2, SHAPE[0] // cell + 2, SHAPE[1] // cell + 2))
    smooth = ndimage.gaussian_filter(noise[0], 60 / cell, mode="wrap")
    native = smooth / smooth.std() + rough * noise[1]
    return ndimage.map_coordinates(native, [rows / cell, cols / cell], order=1)


def static_fields(rng):
    maps = np.stack([field(rng, *scale, *np.indices(SHAPE)) for scale in STATIC.values()])
    maps[2] = np.round(2 * maps[2])
    return maps


def hour(rng, static, rows, cols):
    """All features at some cells, in one random hour."""
    hourly = [field(rng, *scale, rows, cols) + rng.normal() for scale in HOURLY.values()]
    calendar = [np.full(rows.shape, rng.integers(1, top)) for top in (13, 32, 10)]
    return np.stack([*hourly, *static[:, rows, cols], *calendar]).astype(np.float32)


def training_table(rng, static):
    rows, cols = (rng.integers(0, n, STATIONS) for n in SHAPE)
    hours = [hour(rng, static, rows, cols) for _ in range(SAMPLES // STATIONS + 1)]
    x = np.concatenate(hours, axis=1)[:, :SAMPLES]
    signal = 0.4 * x[8] + 0.2 * x[0] - 0.15 * x[6] + 0.1 * x[7] - 0.1 * x[10] + 0.05 * x[1] * x[2]
    return x.T, 50 * np.exp(signal + 0.2 * rng.normal(size=SAMPLES))


def timed(function, argument):
    start = time.perf_counter()
    return function(argument), time.perf_counter() - start


def compare(label, peer, ours, rows, argument):
    expected, slow = timed(peer.predict, rows)
    got, fast = timed(ours, argument)
    per = 1e9 / len(rows) / peer.n_estimators
    print(
        f"{label:<22} scikit-learn {slow * per:6.1f}  packed {fast * per:5.1f} ns a cell and tree"
        f"  {slow / fast:5.1f}x  largest difference {np.abs(got.ravel() - expected).max():.0e}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trees", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    rng = np.random.default_rng(args.seed)
    static = static_fields(rng)
    peer = RandomForestRegressor(
        args.trees, max_features=13, min_samples_leaf=2, n_jobs=-1, random_state=args.seed
    )
    peer.fit(*training_table(rng, static)).set_params(n_jobs=1)
    packed = PackedForest.from_sklearn(peer)
    packed.predict(np.zeros((1, 15)))  # compile outside the timing
    print(f"{args.trees} trees, {len(packed.nodes) // args.trees:,} nodes a tree")

    for shape in (SHAPE, (101, 67)):
        grid = hour(rng, static, *np.indices(shape))
        rows = np.ascontiguousarray(grid.reshape(15, -1).T)
        compare(f"grid {shape[0]} × {shape[1]}", peer, packed.predict_grid, rows, grid)
    rows = np.ascontiguousarray(rng.permutation(training_table(rng, static)[0])[:50_000])
    compare("50,000 unordered rows", peer, packed.predict, rows, rows)


if __name__ == "__main__":
    main()
