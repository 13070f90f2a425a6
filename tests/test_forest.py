import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.ensemble import ExtraTreesRegressor, GradientBoostingRegressor, RandomForestRegressor
from sklearn.tree import DecisionTreeRegressor

from pm25grid import InputError, PackedForest
from pm25grid.kernels.grow import grow_tree
from pm25grid.models.packed import feature_bits
from pm25grid.models.trees import Trees


def table(rng, rows, width, gaps=0.0):
    x = rng.normal(size=(rows, width)).astype("f4")
    x[:, 0] = np.round(2 * x[:, 0])
    y = 300 + 200 * np.sin(x.sum(axis=1)) + rng.normal(size=rows)
    x[rng.random(x.shape) < gaps] = np.nan
    return x, y


@given(
    seed=st.integers(0, 999),
    width=st.sampled_from([1, 2, 5, 16, 17]),
    ny=st.integers(1, 37),
    nx=st.integers(1, 37),
    gaps=st.sampled_from([0, 0.2]),
    kind=st.sampled_from([RandomForestRegressor, ExtraTreesRegressor]),
)
def test_matches_scikit_learn(seed, width, ny, nx, gaps, kind):
    rng = np.random.default_rng(seed)
    peer = kind(7, random_state=seed).fit(*table(rng, 300, width, gaps))
    packed, rows = PackedForest.from_sklearn(peer), table(rng, ny * nx, width, 0.1)[0]
    expected = peer.predict(rows)
    np.testing.assert_allclose(packed.predict(rows), expected, atol=1e-3, rtol=0)
    grid = packed.predict_grid(rows.T.reshape(width, ny, nx))
    np.testing.assert_allclose(grid, expected.reshape(ny, nx), atol=1e-3, rtol=0)


def test_values_on_and_beside_every_threshold():
    x, y = table(np.random.default_rng(0), 500, 1)
    x = np.concatenate([x, np.random.default_rng(1).normal(size=(500, 1)).astype("f4")])
    peer = DecisionTreeRegressor().fit(x, np.r_[y, y])
    on = peer.tree_.threshold[peer.tree_.children_left >= 0].astype("f4")
    rows = np.r_[on, np.nextafter(on, np.float32(9)), np.nextafter(on, np.float32(-9))][:, None]
    np.testing.assert_allclose(
        PackedForest.from_sklearn(peer).predict(rows), peer.predict(rows), atol=1e-3, rtol=0
    )


def test_one_node_trees_and_no_rows():
    packed = PackedForest.from_sklearn(RandomForestRegressor(3).fit(np.eye(4), [7.5] * 4))
    assert len(packed.nodes) == 3
    assert (packed.predict_grid(np.full((4, 9, 3), np.nan)) == 7.5).all()
    assert packed.predict(np.empty((0, 4))).shape == (0,)


def test_many_trees_high_values_and_several_batches():
    rng = np.random.default_rng(0)
    x, y = table(rng, 200, 3)
    peer, rows = RandomForestRegressor(500, random_state=0).fit(x, 5 * y), table(rng, 17_001, 3)[0]
    np.testing.assert_allclose(
        PackedForest.from_sklearn(peer).predict(rows), peer.predict(rows), atol=1e-3, rtol=0
    )


def test_joined_forests_average_all_their_trees():
    x, y = table(np.random.default_rng(0), 100, 3)
    a, b = (RandomForestRegressor(n, random_state=n).fit(x, y) for n in (2, 6))
    joined = PackedForest.join([PackedForest.from_sklearn(f) for f in (a, b)])
    np.testing.assert_allclose(joined.predict(x), (a.predict(x) + 3 * b.predict(x)) / 4, atol=1e-3)


def test_masked_cells_are_missing():
    x, y = table(np.random.default_rng(0), 100, 2, 0.3)
    peer = RandomForestRegressor(3).fit(x, y)
    masked = np.ma.array(np.nan_to_num(x, nan=-9999), mask=np.isnan(x))
    np.testing.assert_allclose(
        PackedForest.from_sklearn(peer).predict(masked), peer.predict(x), atol=1e-3
    )


def test_refuses_what_it_would_get_wrong():
    x, y = table(np.random.default_rng(0), 50, 2)
    frame = pd.DataFrame(x, columns=["a", "b"])
    packed = PackedForest.from_sklearn(RandomForestRegressor(2).fit(frame, y))
    for bad, message in [
        (lambda: packed.predict(frame[["b", "a"]]), "expected the columns"),
        (lambda: packed.predict(np.ones((4, 3))), "2 features"),
        (lambda: packed.predict_grid(np.ones((4, 4, 2))), "feature, y, x"),
        (lambda: PackedForest.from_sklearn(RandomForestRegressor()), "must be fitted"),
        (lambda: PackedForest.from_sklearn(RandomForestRegressor(2).fit(x, x)), "single target"),
        (lambda: PackedForest.from_sklearn(GradientBoostingRegressor()), "cannot pack"),
    ]:
        with pytest.raises(InputError, match=message):
            bad()


@given(
    seed=st.integers(0, 999),
    width=st.sampled_from([1, 4]),
    leaf=st.sampled_from([8, 25]),
    gaps=st.sampled_from([0, 0.2]),
)
def test_a_grown_tree_is_scikit_learns(seed, width, leaf, gaps):
    rng = np.random.default_rng(seed)
    x, y = table(rng, 600, width, gaps)
    counts, columns = rng.poisson(1, 600), np.ascontiguousarray(x.T)
    order = np.argsort(columns, axis=1).astype("u4")
    nodes, gains = grow_tree(columns, order, y, counts, width, leaf, feature_bits(width), rng)
    peer = DecisionTreeRegressor(min_samples_leaf=leaf).fit(x, y, counts)
    assert len(nodes) == peer.tree_.node_count
    drawn = x[counts > 0]
    np.testing.assert_allclose(
        PackedForest.of([nodes], width).predict(drawn), peer.predict(drawn), atol=1e-3, rtol=0
    )
    np.testing.assert_allclose(gains / gains.sum(), peer.feature_importances_, atol=0.01)


def test_a_grown_forest_is_as_accurate_as_scikit_learns():
    rng = np.random.default_rng(0)
    (x, y), (new, true) = table(rng, 3000, 4, 0.02), table(rng, 3000, 4, 0.02)
    ours = Trees.grow("abcd", x, y, 60, rng, tries=3, leaf=2).forest
    peer = RandomForestRegressor(60, max_features=3, min_samples_leaf=2, random_state=0).fit(x, y)
    errors = [np.sqrt(np.mean((forest.predict(new) - true) ** 2)) for forest in (ours, peer)]
    assert errors[0] == pytest.approx(errors[1], rel=0.03)
