"""The packed forest in Triton: one thread a cell. `kernels.forest` describes the nodes."""

import torch
import triton
import triton.language as tl

CELLS = 256  # of one program; neighbouring cells share their path, so its loads mostly coincide


@triton.jit
def _walk(
    features: tl.tensor,
    nodes: tl.tensor,
    roots: tl.tensor,
    out: tl.tensor,
    count: int,
    trees: int,
    bits: tl.constexpr,
    cells: tl.constexpr,
) -> None:
    cell = tl.program_id(0).to(tl.int64) * cells + tl.arange(0, cells)
    real = cell < count
    total, tree = tl.zeros((cells,), tl.float64), 0
    while tree < trees:
        root = tl.load(roots + tree)
        word = tl.load(nodes + root + tl.zeros((cells,), tl.int64))
        child = (word >> (33 + bits)) & ((1 << (31 - bits)) - 1)
        while tl.max(child) > 0:
            inner = child > 0
            feature = (word >> 33) & ((1 << bits) - 1)
            value = tl.load(features + feature * count + cell, mask=real & inner, other=0.0)
            threshold = word.to(tl.int32).to(tl.float32, bitcast=True)
            left = (value <= threshold) | ((value != value) & ((word >> 32) & 1 == 1))
            word = tl.where(
                inner, tl.load(nodes + root + child + tl.where(left, 0, 1), mask=inner), word
            )
            child = (word >> (33 + bits)) & ((1 << (31 - bits)) - 1)
        total += word.to(tl.int32).to(tl.float32, bitcast=True).to(tl.float64)
        tree += 1
    tl.store(out + cell, (total / trees).to(tl.float32), mask=real)


def predict(
    features: torch.Tensor, nodes: torch.Tensor, roots: torch.Tensor, feature_bits: int
) -> torch.Tensor:
    """The trees' mean for float32 (feature, cell). `nodes` are viewed as int64."""
    count = features.shape[1]
    out = torch.empty(count, device=features.device)
    _walk[(triton.cdiv(count, CELLS),)](
        features.contiguous(), nodes, roots, out, count, len(roots), feature_bits, CELLS
    )
    return out
