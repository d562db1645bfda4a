"""Runs every kernel once, on sizes that a simulator can bear. Arguments name the parts to run."""

import sys

import pytest

import kelpdist as kd
from kelpdist.backends.opencl import devices, launch, products, reductions
from kelpdist.backends.opencl.tiles import tiles_for
from tests.support.opencl import SMALL_TILE, STYLES, Cases, all_tiles, pretend


def all_kernels(cases):
    cases.product(5, 6, 7, 2)
    cases.product(2, 259, 1)
    cases.convolution((1, 3, 4, 4), (2, 2, 4, 5), strides=(1, 2))
    cases.convolution((1, 3, 3, 2), (2, 2, 1, 2))
    cases.pooling((1, 3, 4, 2), 2, (2, 1))
    cases.reductions(2, 261, 17)
    cases.reductions(3, 70, 1)
    cases.lookups(5, 3, 9)
    cases.elementwise(5, 3)


def in_groups(patch):
    # The smallest tile, as a simulator's time goes with a tile's size.
    pretend(patch, STYLES["groups"], tile=SMALL_TILE)
    all_kernels(cases := Cases())
    cases.assert_as_on_numpy()


def unsplit_sums(patch):
    """One group adds all chains, on its stack."""
    pretend(patch, STYLES["groups"], tile=SMALL_TILE)
    patch.setattr(products, "tile_and_levels", lambda *_: (SMALL_TILE, 0))
    cases = Cases()
    cases.add("product", cases.floats(3, 516) @ cases.floats(516, 4))
    cases.assert_as_on_numpy()


def fused(patch):
    # Small work-groups, as a simulator's time goes with their size.
    pretend(patch, STYLES["groups"] | {"largest_group": 16})
    cases = Cases()
    cases.normalizations(5, 11)
    cases.attention(18, 19, (3, 5), bias_rows=18, past=7, batch=1, is_causal=True, dropout=0.2)
    cases.attention(3, 18, (2, 35), bias_rows=1, batch=1)
    cases.repeated_ids(37, 9, ranks=2, padded=True, cuts=(11,))
    cases.tables(5, 3, 3)
    cases.sampled_classes(9, 12)
    cases.segments(3, 7, 3)
    cases.orderings(2, 7)
    cases.updates(3)
    cases.convolution((1, 2, 2, 1), (1, 1, 1, 4))  # All kernels must get along in one program.
    cases.assert_as_on_numpy()


def recurrent_cells(patch):
    pretend(patch, STYLES["groups"] | {"largest_group": 64})
    cases = Cases()
    cases.recurrence(9, 3, gates=3)
    cases.assert_as_on_numpy()


def epilogues(patch):
    pretend(patch, STYLES["groups"], tile=SMALL_TILE)
    cases = Cases()
    cases.epilogues()
    for rows in (5, 6):  # Their parts are added by one launch.
        cases.add("split", cases.floats(rows, 260) @ cases.floats(260, 5))
    patch.setattr(products, "tile_and_levels", lambda product, *_: (SMALL_TILE, product.depth))
    cases.assert_as_on_numpy()


def in_loops(patch):
    pretend(patch, STYLES["loops"], tile=tiles_for(*pretend(patch, STYLES["loops"]))[0])
    all_kernels(cases := Cases())
    cases.repeated_ids(7, 4)
    cases.segments(3, 7, 3)
    cases.assert_as_on_numpy()


def each_tile(patch):
    tiles = tiles_for(*pretend(patch, STYLES["groups"]))
    assert len(tiles) == 5
    for tile in tiles:
        pretend(patch, STYLES["groups"], tile=tile)
        cases = Cases()
        cases.add("product", cases.floats(5, 17) @ cases.floats(17, 7))
        cases.assert_as_on_numpy()


def all_forms_on_each_tile(patch):
    """Each reads its operands in both directions, as vectors and singly."""
    for number, tile in enumerate(all_tiles(*pretend(patch, STYLES["groups"]))):
        pretend(patch, STYLES["groups"], tile=tile)
        cases = Cases("float64" if number % 2 else "float32")
        cases.add("edges", cases.floats(tile.height + 3, 18) @ cases.floats(18, tile.width + 1))
        cases.add("transposed", kd.transpose(cases.floats(9, 5)) @ kd.transpose(cases.floats(6, 9)))
        cases.convolution((1, 3, 4, 4), (1, 3, 4, 4), strides=(1, 2))
        cases.assert_as_on_numpy()


def _planted(patch, old, new):
    pretend(patch, STYLES["groups"])
    intact = launch.kernel_file
    assert old in intact("lanes.h") + intact("reduce_in_groups.cl")
    patch.setattr(reductions, "kernel_file", lambda name: intact(name).replace(old, new))
    cases = Cases()
    cases.reductions(3, 70, 1)
    cases.run("opencl")


def planted_race(patch):
    _planted(patch, "barrier(CLK_LOCAL_MEM_FENCE);", "")


def planted_overrun(patch):
    _planted(patch, "is_real && reversed < rows ? (row + 1) * terms : 0", "9 * terms")


if __name__ == "__main__":
    assert "Oclgrind" in devices.survey().devices[0].name
    for part in sys.argv[1:]:
        with pytest.MonkeyPatch.context() as patch:
            globals()[part](patch)
        print(part, "ran")
