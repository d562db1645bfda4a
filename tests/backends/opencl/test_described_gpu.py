"""What the race's workloads would launch on a large GPU, at 1, 16 and 64 times their batch."""

import math
import re

import pytest

from benchmarks.workloads import WORKLOADS
from kelpdist.backends.codegen import CONVOLUTION_ROLES
from kelpdist.backends.opencl.cells import Cell
from kelpdist.backends.opencl.product_shapes import CHAIN, product_of
from kelpdist.backends.opencl.product_stages import ProductStage
from kelpdist.backends.opencl.tiles import Tile, tiles_for
from kelpdist.compiler.attention import Sizes, operand_names
from kelpdist.compiler.plan import Loop
from tests.support.described_gpu import LARGE_GPU, host_steps, launch_count, planned_workload

_MOST_LAUNCHES = {"gpt": 250, "resnet": 250}


def products_of(plan):
    """For each: its work-groups, the multiplications needed and launched, and how often it runs."""
    for outer, work in plan.steps:
        for launch in work:
            step = outer.body[launch.in_body] if isinstance(outer, Loop) else outer
            if isinstance(step, Cell):
                (a, b, *_), (_, units, *_) = step.inputs, step.outputs
                launched = launch.items * (b.size // units.shape[1])
                yield launch.items // launch.group, a.shape[0] * b.size, launched, launch.iterations
            elif "#define FORM" in launch.source:
                call = step.product if isinstance(step, ProductStage) else step
                groups, launched = working_groups_and_multiplications(call, launch)
                yield groups, needed_multiplications(call), launched, launch.iterations


def attention_of(plan):
    """For each product within a causal attention: work-groups, and multiplications as above.

    The gradients' kernels compute the weights and their slopes again, and that is not needed.
    """
    for step, work in plan.steps:
        kernels = [each for each in work if "#define QUADS" in each.source]
        counts = [(2, 2)] if len(kernels) == 1 else [(2, 3), (2, 4)]
        for launch, (needed, launched) in zip(kernels, counts, strict=bool(kernels)):
            shapes = dict(
                zip(operand_names(step.node), (x.shape for x in step.inputs), strict=True)
            )
            s, macros = Sizes.of(shapes), macros_of(launch)
            tile = 4 * macros["SIDE"]
            assert "offset" in shapes and s.queries == s.keys
            assert s.width == s.value_width == macros["QUADS"] * tile
            of_a_pair, tiles = s.rows * s.heads * s.width, math.ceil(s.keys / tile)
            seen, met = math.comb(s.keys + 1, 2), math.comb(tiles + 1, 2) * tile**2
            for n in range(launched):
                yield launch.items // launch.group, of_a_pair * seen * (n < needed), of_a_pair * met


def macros_of(launch):
    return {name: int(n) for name, n in re.findall(r"#define (\w+) (\d+)\n", launch.source)}


def needed_multiplications(call):
    """From the shapes alone. As is usual, they include those by a convolution's padding."""
    shapes = [view.shape for view in (*call.inputs, *call.outputs)]
    name = call.node.primitive.name
    if name == "matmul":
        return math.prod(shapes[2]) * shapes[0][-1]
    _, kernel, features = (shapes[at] for at in CONVOLUTION_ROLES[name])
    return math.prod(features) * math.prod(kernel[:3])


def working_groups_and_multiplications(call, launch):
    """Every sum of a tile counts, and every lane of a warp. A group without terms does not."""
    product, macros = product_of(call), macros_of(launch)
    rows, columns, down, across = (macros[x] for x in ("ROWS", "COLUMNS", "DOWN", "ACROSS"))
    assert launch.group == down * across and launch.group % 32 == 0
    in_a_line = product.planes * math.ceil(product.n / (columns * across))
    tiles = [in_a_line * math.ceil(phase.m / (rows * down)) for phase in product.phases]
    parts, rest = divmod(launch.items, launch.group * len(tiles) * max(tiles))
    assert not rest
    pairs = [(count, phase) for count, phase in zip(tiles, product.phases, strict=True) if phase.k]
    groups = sum(count * min(parts, math.ceil(x.k / _longest_chain(product))) for count, x in pairs)
    return groups, sum(count * x.k for count, x in pairs) * launch.group * rows * columns


def _longest_chain(product):
    """A part has at least one chain."""
    rows, leaf = product.tree
    return min(CHAIN, product.k // rows * leaf)


def assert_products_fill_it_with_useful_work(plan):
    all_needed = all_launched = 0
    for groups, needed, launched, count in products_of(plan):
        if 2 * needed > 0.1e9:
            assert groups >= LARGE_GPU.compute_units and 0.8 * launched <= needed <= launched
        all_needed += count * needed
        all_launched += count * launched
    for groups, needed, launched in attention_of(plan):
        assert 2 * needed <= 0.1e9 or groups >= LARGE_GPU.compute_units
        all_needed, all_launched = all_needed + needed, all_launched + launched
    assert 0 < 0.8 * all_launched <= all_needed


@pytest.mark.parametrize("name", WORKLOADS)
def test_a_workload_suits_a_large_gpu(name):
    for factor, plan in planned_workload(name).items():
        assert not host_steps(plan), factor
        if name in _MOST_LAUNCHES:
            assert launch_count(plan) <= _MOST_LAUNCHES[name], factor
        if name != "tiny":  # Its products have nine multiplications, and no tiles.
            assert_products_fill_it_with_useful_work(plan)


def test_the_tuner_can_fall_back_on_the_tiles_that_have_run_on_a_gpu():
    measured = {Tile(4, 4, 16, 16), Tile(8, 4, 16, 16), Tile(8, 8, 8, 8), Tile(4, 4, 8, 8)}
    assert measured <= set(tiles_for(LARGE_GPU))
