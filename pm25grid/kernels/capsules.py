"""CapsNet's and the DNN's forward pass, 64 rows at a time. Activations are (unit, lane).

Every row takes the same arithmetic, so its value does not depend on the batch that it is in.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from pm25grid.kernels.lanes import LANES, aligned, exp, inlined, kernel

F = np.float32
UNITS = 4  # outputs of a dense layer that are summed at once
ROUNDS = 3
PRIMARY, INNER, OUTER = 64, 8, 16  # primary capsules, their length, and the output capsules'
EPSILON = 1e-9


@intrinsic
def _units(_: Any, weights: Any, bias: Any, x: Any, out: Any, first: Any) -> Any:
    """out[u] = relu(bias[u] + weights[u] @ x) for UNITS units from `first`, summed in registers."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        weights, bias, x, out = (
            context.make_array(signature.args[i])(context, builder, args[i]) for i in range(4)
        )
        width = LANES if "+avx512f" in context.codegen().magic_tuple()[2] else 16  # what fits
        vector, index = ir.VectorType(ir.FloatType(), width), args[4].type
        inputs = builder.extract_value(weights.shape, 1)
        units = [builder.add(args[4], index(u)) for u in range(UNITS)]

        def lanes(array: Any, row: Any, start: int) -> Any:
            offset = builder.add(builder.mul(row, index(LANES)), index(start))
            return builder.bitcast(builder.gep(array.data, [offset]), vector.as_pointer())

        def spread(array: Any, offset: Any) -> Any:
            value = builder.load(builder.gep(array.data, [offset]))
            one = builder.insert_element(vector(ir.Undefined), value, ir.IntType(32)(0))
            return builder.shuffle_vector(one, one, ir.VectorType(ir.IntType(32), width)(None))

        for start in range(0, LANES, width):
            sums = [cgutils.alloca_once_value(builder, spread(bias, unit)) for unit in units]
            with cgutils.for_range(builder, inputs) as loop:
                values = builder.load(lanes(x, loop.index, start), align=4)
                for unit, total in zip(units, sums, strict=True):
                    weight = spread(weights, builder.add(builder.mul(unit, inputs), loop.index))
                    product = builder.fmul(weight, values, flags=("contract",))
                    builder.store(
                        builder.fadd(builder.load(total), product, flags=("contract",)), total
                    )
            for unit, total in zip(units, sums, strict=True):
                value = builder.load(total)
                positive = builder.fcmp_ordered(">", value, vector(None))
                builder.store(
                    builder.select(positive, value, vector(None)), lanes(out, unit, start), align=4
                )

    return types.void(weights, bias, x, out, types.int64), generate


@inlined
def _layer(rows: int) -> np.ndarray:
    return aligned(rows * LANES).reshape(rows, LANES)


@kernel(fastmath={"contract"})
def _squash(vector: np.ndarray, length: np.ndarray) -> None:
    length[:] = 0
    for i in range(len(vector)):
        for lane in range(len(length)):
            length[lane] += vector[i, lane] * vector[i, lane]
    for lane in range(len(length)):
        length[lane] = length[lane] / (F(1) + length[lane]) / np.sqrt(length[lane] + F(EPSILON))
    for i in range(len(vector)):
        for lane in range(len(length)):
            vector[i, lane] *= length[lane]


@kernel(fastmath={"contract"})
def _times(matrix: np.ndarray, vector: np.ndarray, out: np.ndarray) -> None:
    """out += matrix' @ vector"""
    for i in range(matrix.shape[0]):
        for j in range(matrix.shape[1]):
            weight = matrix[i, j]
            for lane in range(out.shape[1]):
                out[j, lane] += weight * vector[i, lane]


@kernel(fastmath={"contract"})
def _couple(votes: np.ndarray, keys: np.ndarray, sums: np.ndarray, shares: np.ndarray) -> None:
    """One primary capsule: sums[j] += softmax_j(votes[j] · keys[j]) × votes[j].

    One vote stands for all where there is only one. `shares` is room for the couplings.
    """
    count, lanes = len(keys), shares.shape[1]
    shares[:] = 0
    for j in range(count):
        vote, key, share = votes[j % len(votes)], keys[j], shares[j]
        for a in range(0, len(key), 4):
            for lane in range(lanes):
                share[lane] += (
                    vote[a, lane] * key[a, lane] + vote[a + 1, lane] * key[a + 1, lane]
                ) + (vote[a + 2, lane] * key[a + 2, lane] + vote[a + 3, lane] * key[a + 3, lane])
        for lane in range(lanes):
            share[lane] = exp(share[lane])
            shares[count, lane] += share[lane]
    for j in range(count):
        vote, total, share = votes[j % len(votes)], sums[j], shares[j]
        for lane in range(lanes):
            share[lane] /= shares[count, lane]
        for a in range(len(total)):
            for lane in range(lanes):
                total[a, lane] += share[lane] * vote[a, lane]


@kernel
def _route(primary: np.ndarray, matrices: np.ndarray, out: np.ndarray) -> None:
    """Dynamic routing into `out` (capsule, 16, lane). `matrices` is (64 or 1, capsule, 8, 16).

    With shared matrices the predictions u W never exist: s = (Σ c u) W, and the agreement is
    u · (W v). The logits are linear in v, so only the sum of the earlier rounds' v is kept.
    """
    count, shared = len(out), len(matrices) == 1
    shares = _layer(count + 1)
    capsules = primary.reshape(PRIMARY, 1, INNER, LANES)
    for i in range(PRIMARY):
        _squash(capsules[i, 0], shares[0])
    votes = capsules
    if not shared:
        votes = _layer(PRIMARY * count * OUTER).reshape(PRIMARY, count, OUTER, LANES)
        for i in range(PRIMARY):
            for j in range(count):
                _times(matrices[i, j], capsules[i, 0], votes[i, j])
    length = votes.shape[2]
    keys = _layer(count * length).reshape(count, length, LANES)
    sums = _layer(count * length).reshape(count, length, LANES)
    for round_ in range(ROUNDS if count > 1 else 1):
        sums[:] = 0
        for i in range(PRIMARY):
            if round_:
                _couple(votes[i], keys, sums, shares)
            else:
                for j in range(votes.shape[1]):
                    for a in range(length):
                        for lane in range(shares.shape[1]):
                            sums[j, a, lane] += votes[i, j, a, lane] * F(1 / count)
        for j in range(count):
            if shared:
                out[j] = 0
                _times(matrices[0, j], sums[j if round_ else 0], out[j])
            else:
                out[j] = sums[j]
            _squash(out[j], shares[0])
            if shared:
                _times(matrices[0, j].T, out[j], keys[j])
            else:
                keys[j] += out[j]


@kernel
def forward(
    features: np.ndarray,  # (feature, row), scaled
    tiles: np.ndarray,
    weights: tuple[np.ndarray, ...],  # of the ReLU layers, (unit, input), padded to whole UNITS
    biases: tuple[np.ndarray, ...],
    matrices: np.ndarray,  # empty for the DNN
    readout: np.ndarray,  # the linear output's weights, then its bias
) -> np.ndarray:
    """The output for the rows in `tiles`; 0 for the others."""
    out = np.zeros(features.shape[1], F)
    layers = [_layer(len(features))] + [_layer(len(bias)) for bias in biases]
    routed = _layer(matrices.shape[1] * OUTER)
    last, total = routed if len(matrices) else layers[-1], np.empty(LANES, F)
    for tile in tiles:
        for f in range(len(features)):
            for lane in range(LANES):
                layers[0][f, lane] = features[f, tile[lane]]
        for i in range(len(biases)):
            for unit in range(0, len(biases[i]), UNITS):
                _units(weights[i], biases[i], layers[i], layers[i + 1], unit)
        if len(matrices):
            _route(layers[-1], matrices, routed.reshape(-1, OUTER, LANES))
        total[:] = readout[-1]
        for i in range(len(readout) - 1):
            for lane in range(len(total)):
                total[lane] += readout[i] * last[i, lane]
        for lane in range(LANES):
            out[tile[lane]] = total[lane]
    return out
