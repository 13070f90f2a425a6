"""The paper's forest against scikit-learn and other engines, one core each, on synthetic fields."""

import importlib.util
import shutil

import dask
import engines
import numpy as np
import scene
from common import report, timed
from sklearn.ensemble import RandomForestRegressor

from pm25grid import PackedForest

FEWER = 50  # trees that the other engines can convert or compile in some minutes
ENGINES = {
    "scikit-learn": (lambda forest: forest.predict, ["sklearn"]),
    "oneDAL": (engines.onedal, ["daal4py", "treelite"]),
    "ONNX Runtime": (engines.onnx, ["onnxruntime", "skl2onnx"]),
    "TL2cgen": (engines.compiled, ["tl2cgen", "clang"]),
}


def compare(case, packed, features, peer, predict):
    grid = features.ndim == 3
    rows = np.ascontiguousarray(features.reshape(len(features), -1).T) if grid else features
    expected, slow = timed(lambda: predict(rows))
    found, fast = timed(lambda: (packed.predict_grid if grid else packed.predict)(features), 2)
    apart = np.abs(found.ravel() - expected.ravel()) > 1e-3
    note = f"values differ in {apart.mean():.3%} of cells" if apart.any() else "same values"
    report(f"forest, {len(packed.roots)} trees, {case}", peer, slow, fast, note)


def fitting(rng, static, x, y):
    new, true = (array[:20_000] for array in scene.training_table(rng, static))
    for rows, trees in ((5000, 100), (len(y), 20)):
        table = x[:rows], y[:rows]
        peer = RandomForestRegressor(trees, max_features=13, min_samples_leaf=2, random_state=0)
        with dask.config.set(num_workers=1):
            ours, fast = timed(lambda t=table, n=trees: scene.papers_forest(rng, *t, n))
        slow = timed(lambda p=peer, t=table: p.fit(*t))[1]
        errors = [np.sqrt(np.mean((forest.predict(new) - true) ** 2)) for forest in (peer, ours)]
        note = "held-out RMSE {:.1f} and {:.1f}".format(*errors)
        report(f"forest fitting, {rows:,} rows", "scikit-learn", slow, fast, note)


def run(args):
    rng = np.random.default_rng(args.seed)
    static = scene.static_fields(rng)
    x, y = scene.training_table(rng, static)
    packed = scene.papers_forest(rng, x, y, args.trees)

    cells = np.indices((256, 256))
    cloudy = scene.hour(rng, static, *cells)
    cloudy[0, scene.field(rng, 5, 0.3, *cells) > 0] = np.nan
    cases = {
        "the BTH grid": scene.hour(rng, static, *np.indices(scene.SHAPE)),
        "101 × 67 cells": scene.hour(rng, static, *np.indices((101, 67))),
        "smooth fields": scene.hour(rng, static, *cells, roughness=0),
        "rough fields": scene.hour(rng, static, *cells, roughness=4),
        "cloud gaps": cloudy,
        "1,000 unordered rows": rng.permutation(x)[:1000],
        "50,000 unordered rows": rng.permutation(x)[:50_000],
    }
    peer = engines.in_sklearn(packed)
    for case, features in cases.items():
        compare(case, packed, features, "scikit-learn", peer.predict)
    del peer

    fewer = PackedForest.of(np.split(packed.nodes, packed.roots[1:])[:FEWER], packed.n_features)
    for name, (convert, needs) in ENGINES.items():
        if absent := [n for n in needs if not (importlib.util.find_spec(n) or shutil.which(n))]:
            print(f"{name} is not timed: it needs {' and '.join(absent)}")
        elif name == "TL2cgen" and not args.slow:
            print(f"{name} is not timed: it takes minutes to compile, so it needs --slow")
        else:
            compare(
                "the BTH grid",
                fewer,
                cases["the BTH grid"],
                name,
                convert(engines.in_sklearn(fewer)),
            )
    fitting(rng, static, x, y)
