"""A plan that is bound from a template must be the plan that the passes make for those sizes."""

import dataclasses

import numpy as np
import pytest

import kelpdist as kd
from kelpdist import nesting
from kelpdist.compiler.pipeline import compile_step
from kelpdist.compiler.plan import Buffer, Call
from kelpdist.compiler.target import Target
from kelpdist.compiler.templates import StepTemplate
from kelpdist.graph.primitive import Primitive
from kelpdist.graph.symbolic.values import Symbol, SymRange
from kelpdist.runtime.request import Request
from tests.support import layer_table, op_table
from tests.support.guards import first_failing_guard

ROWS = [row for family in op_table.families().values() for row in family.ROWS]
LAYERS = [row for family in layer_table.families().values() for row in family.ROWS]
TARGETS = [Target(), Target(1, [0, 0]), Target(0, [0, 1, 2])]


def described(plan):
    """All of a plan as nested lists, with numbers for its buffers."""
    buffers = {}

    def visit(x):
        assert not issubclass(type(x), (Symbol, SymRange))
        if isinstance(x, kd.Tensor):
            return [x.primitive.name, x.shape, x.dtype, visit(x.attrs)]
        if isinstance(x, np.ndarray):
            return [x.shape, x.dtype, x.tobytes()]
        if isinstance(x, dict):
            return visit(list(x.items()))
        if isinstance(x, (tuple, list)):
            return [visit(each) for each in x]
        if not dataclasses.is_dataclass(x) or isinstance(x, Primitive):
            return x
        extra = visit(x.node.inputs) if isinstance(x, Call) else None
        extra = buffers.setdefault(x, len(buffers)) if isinstance(x, Buffer) else extra
        return [extra, *(visit(getattr(x, f.name)) for f in dataclasses.fields(x) if f.init)]

    return visit(plan)


def check(fetches, shapes_for, traced, served, others, target, values=None):
    """The template must hold for the sizes ``served``. Wherever it holds, it must be right."""
    request = Request(kd.get_default_graph(), fetches, list(shapes_for(*traced)))
    statics = [values[slot.key] for slot in request.slots if slot.static]

    def specialize(sizes):
        shapes = shapes_for(*sizes)
        return request.specialized([shapes[slot.key] for slot in request.slots], statics)

    def make_template():
        template = StepTemplate(specialize, traced, range(len(traced)))
        assert template.compiled(target, traced)
        return template

    template = make_template()
    for sizes in [*served, *others]:
        if bound := template.compiled(target, sizes):
            fresh = compile_step(specialize(sizes), target)
            assert described(bound.plan.whole) == described(fresh.plan)
        else:
            assert sizes not in served, first_failing_guard(make_template, sizes)


def check_other_batch_sizes(fetches, feeds, target):
    def shapes_for(rows):
        return {x: tuple(rows if n is None else n for n in x.shape) for x in feeds}

    if target.size == 1:
        check(fetches, shapes_for, (23,), [(21,)], [(1,)], target, feeds)
    else:
        others = [(rows,) for rows in (1, 2, 3, 7, 21, 22, 23, 64)]
        check(fetches, shapes_for, (23,), [], others, target, feeds)


# These rows hold for a batch of 7 only.
_FIXED = {"broadcast_to", "passed on", "concat of columns"}


@pytest.mark.slow
@pytest.mark.parametrize(
    "target",
    [TARGETS[0], *(pytest.param(each, marks=pytest.mark.very_slow) for each in TARGETS[1:])],
    ids=["alone", "neighbours", "hosts"],
)
@pytest.mark.parametrize("row", [row for row in ROWS if row.name not in _FIXED], ids=str)
def test_each_op_at_other_batch_sizes(row, target):
    check_other_batch_sizes(*row.fetches("float32"), target)


@pytest.mark.very_slow
@pytest.mark.parametrize("target", TARGETS[:2], ids=["alone", "neighbours"])
@pytest.mark.parametrize("row", LAYERS, ids=str)
def test_each_layer_at_other_batch_sizes(row, target):
    _, feeds, fetches = row.step("float32")
    check_other_batch_sizes(nesting.leaves(fetches), feeds, target)


def transformer():
    text = kd.placeholder("int64", [None, None])
    tokens = text[:, :-1]
    x = kd.layers.Embedding(9, 8)(tokens) + kd.layers.Embedding(70, 8)(
        kd.range(kd.shape(tokens)[1])
    )
    normal = kd.layers.LayerNormalization()(x)
    attention = kd.layers.MultiHeadAttention(2, 4, dropout=0.1)
    x += kd.layers.Dropout(0.2)(
        attention(normal, normal, use_causal_mask=True, training=True), training=True
    )
    loss = kd.reduce_mean(kd.losses.softmax_cross_entropy(text[:, 1:], kd.layers.Dense(9)(x)))
    return loss, lambda rows, length: {text: (rows, length)}


def graph_network():
    nodes = kd.placeholder("float32", [None, 4])
    senders, receivers = kd.placeholder("int64", [None]), kd.placeholder("int64", [None])
    hidden = kd.layers.Dense(8, "relu")(nodes)
    messages = kd.layers.Dense(8, "relu")(kd.gather(hidden, senders))
    loss = kd.reduce_mean(kd.square(messages - kd.gather(hidden, receivers)))
    return loss, lambda count, edges: {nodes: (count, 4), senders: (edges,), receivers: (edges,)}


def convolutional():
    images = kd.placeholder("float32", [None, None, 9, 3])
    x = kd.layers.BatchNormalization()(kd.layers.Conv2D(4, 3)(images), training=True)
    loss = kd.reduce_mean(kd.square(kd.layers.MaxPooling2D()(x) - 1))
    return loss, lambda rows, height: {images: (rows, height, 9, 3)}


@pytest.mark.parametrize("target", TARGETS[:2], ids=["alone", "neighbours"])
@pytest.mark.parametrize("model", [transformer, graph_network, convolutional])
def test_a_training_step_in_two_free_sizes(model, target):
    loss, shapes_for = model()
    fetches = [loss, kd.optimizers.Adam().minimize(loss)]
    near, special = [(22, 51), (30, 47), (26, 61)], [(1, 45), (20, 5), (20, 9), (8, 8), (45, 45)]
    check(fetches, shapes_for, (20, 45), near, special, target)
