"""A regression forest applied a tile at a time.

Neighbouring cells share most of their path down a tree. So a tree is walked once per tile, with a
bit mask of the cells still on the path, and one vector compare splits the mask at each node. The
walk is breadth-first over several tiles and has no data-dependent branch, so the processor
overlaps the cache misses of many nodes.

A node is one uint64. The low half is a float32: the threshold, or a leaf's value. Above it come
the side for missing values (1 bit, set for left), the feature (`feature_bits`), and the place of
the left child within the tree (0 in a leaf). The right child follows the left.
"""

import numpy as np

from pm25grid.kernels.lanes import LANES, aligned, inlined, kernel
from pm25grid.kernels.vectors import at_most, load, prefetch, store, where_bit

U = np.uint64
GROUP = 16  # tiles in one walk
BATCH = 256  # tiles that a tree serves before the next tree is fetched


@kernel
def pack_tree(
    left: np.ndarray,
    right: np.ndarray,
    number: np.ndarray,
    test: np.ndarray,
    feature_bits: int,
) -> np.ndarray:
    """Nodes of one tree, from child indices, the float32's bits and `2 × feature + side`."""
    nodes = np.zeros(len(left), np.uint64)
    place = np.zeros(len(left), np.int64)
    free = 1
    for i in range(len(left)):  # scikit-learn numbers a parent before its children
        word = U(number[i])
        if left[i] >= 0:
            place[left[i]], place[right[i]] = free, free + 1
            word |= U(test[i]) << U(32) | U(free) << U(33 + feature_bits)
            free += 2
        nodes[place[i]] = word
    return nodes


@inlined
def _number(word: np.uint64) -> np.float32:
    return np.uint32(word).view(np.float32)


@kernel
def predict(
    features: np.ndarray,
    tiles: np.ndarray,
    nodes: np.ndarray,
    roots: np.ndarray,
    feature_bits: int,
    out: np.ndarray,
) -> None:
    """Fill `out` (cell) with the trees' mean for `features` (feature, cell)."""
    width = features.shape[0]
    batch = min(BATCH, len(tiles))
    values = aligned(batch * width * LANES)
    missing = np.zeros(batch * width * 2, np.uint64)  # by test: the NaN cells that it sends left
    leaf = aligned(GROUP * LANES)
    total = np.empty(batch * LANES, np.float64)
    # Masks on one level are disjoint and not empty, so a level has at most one entry per cell.
    room = GROUP * LANES + 2
    queue = np.empty(4 * room, np.uint64)  # two levels of (tile << 32 | node, mask)
    found = np.empty(2 * room, np.uint64)  # leaves reached: (tile << 32 | value, mask)
    low, child_shift = U(0xFFFFFFFF), U(33 + feature_bits)
    test_mask = U((2 << feature_bits) - 1)

    for first in range(0, len(tiles), BATCH):
        count = min(BATCH, len(tiles) - first)
        for t in range(count):
            for f in range(width):
                start = U((t * width + f) * LANES)
                for lane in range(LANES):
                    values[start + U(lane)] = features[f, U(tiles[first + t, lane])]
                missing[(t * width + f) * 2 + 1] = ~at_most(load(values, start), np.inf)
        total[:] = 0

        for tree in range(len(roots)):
            root = U(roots[tree])
            for group in range(0, count, GROUP):
                size = min(GROUP, count - group)
                for t in range(size):
                    queue[2 * t], queue[2 * t + 1] = U(t) << U(32), ~U(0)
                base = U(group * width)
                level, end, other, n_found = U(0), U(2 * size), U(2 * room), U(0)
                while level < end:
                    write, read = other, level
                    while read < end:
                        entry, mask = queue[read], queue[read + U(1)]
                        read += U(2)
                        word, tile = nodes[root + (entry & low)], entry & ~low
                        child, test = word >> child_shift, word >> U(32) & test_mask
                        column = base + (entry >> U(32)) * U(width)
                        prefetch(nodes, root + child)

                        found[n_found], found[n_found + U(1)] = tile | word & low, mask
                        n_found += U(child == U(0)) << U(1)
                        mask &= U(child == U(0)) - U(1)

                        start = (column + (test >> U(1))) * U(LANES)
                        goes_left = at_most(load(values, start), _number(word))
                        goes_left = (goes_left | missing[column * U(2) + test]) & mask
                        queue[write], queue[write + U(1)] = tile | child, goes_left
                        write += U(goes_left != U(0)) << U(1)
                        queue[write], queue[write + U(1)] = tile | child + U(1), mask ^ goes_left
                        write += U(goes_left != mask) << U(1)
                    level, end, other = other, write, level

                for i in range(n_found >> U(1)):
                    entry = found[U(2 * i)]
                    start = (entry >> U(32)) * U(LANES)
                    store(
                        leaf,
                        start,
                        where_bit(found[U(2 * i + 1)], _number(entry), load(leaf, start)),
                    )
                for i in range(size * LANES):
                    total[U(group * LANES + i)] += leaf[U(i)]

        for t in range(count):
            for lane in range(LANES):
                out[tiles[first + t, lane]] = total[t * LANES + lane] / len(roots)
