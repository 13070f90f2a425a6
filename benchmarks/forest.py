"""The paper's forest against scikit-learn and other engines, one core each.

The scene is synthetic. Each of its 15 features varies at the scale of the real product, since
that decides how much of a path neighbouring cells share.
"""

import copy
import importlib.util
import tempfile

import dask
import numpy as np
from common import report, timed
from scipy import ndimage
from sklearn.ensemble import RandomForestRegressor

from pm25grid import PackedForest
from pm25grid.models.trees import Trees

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


def hour(rng, static, rows, cols, roughness=1):
    """All features at some cells, in one random hour."""
    hourly = [
        field(rng, km, roughness * rough, rows, cols) + rng.normal()
        for km, rough in HOURLY.values()
    ]
    calendar = [np.full(rows.shape, rng.integers(1, top)) for top in (13, 32, 10)]
    return np.stack([*hourly, *static[:, rows, cols], *calendar]).astype(np.float32)


def training_table(rng, static):
    rows, cols = (rng.integers(0, n, STATIONS) for n in SHAPE)
    hours = [hour(rng, static, rows, cols) for _ in range(SAMPLES // STATIONS + 1)]
    x = np.concatenate(hours, axis=1)[:, :SAMPLES]
    signal = 0.4 * x[8] + 0.2 * x[0] - 0.15 * x[6] + 0.1 * x[7] - 0.1 * x[10] + 0.05 * x[1] * x[2]
    return x.T, 50 * np.exp(signal + 0.2 * rng.normal(size=SAMPLES))


def first_trees(peer, count):
    fewer = copy.copy(peer)
    fewer.estimators_, fewer.n_estimators = peer.estimators_[:count], count
    return fewer


def onedal(peer):
    import daal4py
    import treelite

    daal4py.daalinit(1)
    return daal4py.mb.convert_model(treelite.sklearn.import_model(peer)).predict


def onnx(peer):
    import onnxruntime
    import skl2onnx

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    model = skl2onnx.to_onnx(peer, np.zeros((1, 15), "f4")).SerializeToString()
    session = onnxruntime.InferenceSession(model, options)
    return lambda rows: session.run(None, {"X": rows})[0]


def compiled(peer):
    import tl2cgen
    import treelite

    with tempfile.TemporaryDirectory() as folder:
        model = treelite.sklearn.import_model(peer)
        tl2cgen.export_lib(model, "gcc", f"{folder}/forest.so", {"parallel_comp": 2})
        predictor = tl2cgen.Predictor(f"{folder}/forest.so", nthread=1)
    return lambda rows: predictor.predict(tl2cgen.DMatrix(rows))


# The package, and the trees that it can convert or compile in a few minutes.
ENGINES = {
    "oneDAL": (onedal, "daal4py", 50),
    "ONNX Runtime": (onnx, "skl2onnx", 20),
    "TL2cgen": (compiled, "tl2cgen", 2),
}


def compare(case, peer, features, name="scikit-learn", predict=None):
    packed = PackedForest.from_sklearn(peer)
    rows = features if features.ndim == 2 else np.ascontiguousarray(features.reshape(15, -1).T)
    ours = packed.predict if features.ndim == 2 else packed.predict_grid
    expected, slow = timed(lambda: (predict or peer.predict)(rows))
    found, fast = timed(lambda: ours(features), 2)
    note = f"largest difference {np.abs(found.ravel() - expected.ravel()).max():.0e}"
    report(f"{case}, {peer.n_estimators} trees", name, slow, fast, note)


def fitting(rng, static, x, y):
    new, true = (array[:20_000] for array in training_table(rng, static))
    peer = RandomForestRegressor(10, max_features=13, min_samples_leaf=2, random_state=0)
    with dask.config.set(num_workers=1):
        Trees.grow(range(15), x[:99], y[:99], 1, rng, 13, 2)
        ours, fast = timed(lambda: Trees.grow(range(15), x, y, 10, rng, 13, 2).forest)
    slow = timed(lambda: peer.fit(x, y))[1]
    errors = [np.sqrt(np.mean((forest.predict(new) - true) ** 2)) for forest in (peer, ours)]
    report(
        "forest fitting",
        "scikit-learn",
        slow,
        fast,
        "held-out RMSE {:.1f} and {:.1f}".format(*errors),
    )


def run(args):
    rng = np.random.default_rng(args.seed)
    static = static_fields(rng)
    x, y = training_table(rng, static)
    peer = RandomForestRegressor(
        args.trees, max_features=13, min_samples_leaf=2, n_jobs=-1, random_state=args.seed
    )
    peer.fit(x, y).set_params(n_jobs=1)
    for shape in (SHAPE, (101, 67)):
        compare(
            f"forest, grid {shape[0]} × {shape[1]}", peer, hour(rng, static, *np.indices(shape))
        )
    cells = np.indices((256, 256))
    compare("forest, rough fields", peer, hour(rng, static, *cells, roughness=4))
    cloudy = hour(rng, static, *cells)
    cloudy[0, field(rng, 5, 0.3, *cells) > 0] = np.nan
    compare("forest, cloud gaps", peer, cloudy)
    compare("forest, unordered rows", peer, np.ascontiguousarray(rng.permutation(x)[:50_000]))
    for name, (convert, package, trees) in ENGINES.items():
        if importlib.util.find_spec(package):
            fewer = first_trees(peer, min(trees, args.trees))
            compare(
                "forest, grid", fewer, hour(rng, static, *np.indices(SHAPE)), name, convert(fewer)
            )
        else:
            print(f"{name} is not installed")
    fitting(rng, static, x, y)
