"""A scan stays a loop in the plan, and computes what the same steps written out in Python do."""

from collections import Counter

import numpy as np
import pytest

import kelpdist as kd
from kelpdist import layers
from kelpdist.compiler.plan import BlockLoop, Call, Loop, Map
from kelpdist.errors import OutOfRangeError
from kelpdist.ops.scanning import scan
from kelpdist.ops.solving import inverse_p
from kelpdist.runtime.request import Request
from tests.support.plans import calls_of, collectives_of, last_plan_of, plan_of
from tests.support.ranks import assert_close, assert_identical, assert_ranks_agree

KINDS = [layers.SimpleRNN, layers.LSTM, layers.GRU]


def training_plan(network, length, size=1):
    x = kd.placeholder("float32", [None, None, 3])
    loss = kd.reduce_mean(kd.square(network(x)))
    step = [kd.optimizers.Adam().minimize(loss), loss]
    return plan_of(step, {x: np.ones((4, length, 3))}, size=size)


def loops_of(plan):
    return [step for step in plan.steps if isinstance(step, Loop)]


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_a_step_has_one_message_and_one_product_each_way_for_a_time_step(kind, masked):
    layer = kind(5, return_sequences=True)
    plan = training_plan(lambda x: layer(x, mask=x[..., 0] > 0 if masked else None), 9, size=2)
    assert collectives_of(plan) == ["all_reduce"]
    products = [[x for x in loop.body if isinstance(x, Call)] for loop in loops_of(plan)]
    assert [[x.node.primitive.name for x in each] for each in products] == [["matmul"]] * 2
    # The inputs' projection, and the two kernels' gradients.
    assert len(calls_of(plan, "matmul")) == 3


def test_an_lstm_copies_nothing_in_a_time_step_and_computes_no_gate_again():
    loops = loops_of(training_plan(layers.LSTM(5, return_sequences=True), 9))
    assert [len(loop.body) for loop in loops] == [2, 2]
    formulas = [x.formula for loop in loops for x in loop.body if isinstance(x, Map)]
    uses = Counter(each.primitive.name for formula in formulas for each in formula.instructions)
    assert (uses["sigmoid"], uses["tanh"]) == (3, 2)


@pytest.mark.parametrize("kind", KINDS)
def test_a_plan_does_not_grow_with_the_length(kind):
    options = {"return_sequences": True, "dropout": 0.1, "recurrent_dropout": 0.1}
    first, second = layers.Bidirectional(kind(5, **options)), kind(4, go_backwards=True)

    def network(x):
        return second(first(x, mask=x[..., 0] > 0, training=True))

    short, long = (training_plan(network, length, size=2) for length in (100, 10_000))
    assert len(long.steps) == len(short.steps)
    assert [loop.count for loop in loops_of(long)] == [10_000] * 6
    assert [len(x.body) for x in loops_of(long)] == [len(x.body) for x in loops_of(short)]


def test_inference_keeps_no_state_of_earlier_steps():
    x = kd.placeholder("float32", [None, None, 3])
    (loop,) = loops_of(plan_of([layers.LSTM(5)(x)], {x: np.ones((4, 50, 3))}))
    assert [view.shape for view in loop.outputs] == [(4, 5)] * 2


def test_the_graph_holds_one_node_for_each_loop():
    x = kd.placeholder("float32", [None, 500, 3])
    kd.gradients(layers.LSTM(5, return_state=True)(x), x)
    names = Counter(node.primitive.name for node in x.graph.tensors.values())
    assert (names["scan"], names["sigmoid"], names["scan_argument"]) == (2, 0, 0)


def written_out(step, sequences, states, reverse=False):
    order, outputs = -1 if reverse else 1, []
    for time in range(sequences[0].shape[0])[::order]:
        output, states = step([x[time] for x in sequences], states)
        outputs.append(output)
    return [kd.stack(each[::order]) for each in zip(*outputs, strict=True)], states


# Each takes a scan, a sequence (time, batch, 4), and weights of the shapes (4, 4) and (4,).
def with_a_bias(scan, x, w, b):
    def step(elements, states):
        new = kd.tanh(elements[0] + (states[0] @ w) * b - b[0] + states[0] @ kd.transpose(w))
        return [new], [new]

    return scan(step, [x], [kd.zeros_like(x[0])], reverse=True)


def swapping(scan, x, w, b):
    """No state is read for all steps in the forward pass, so each is overwritten."""

    def step(elements, states):
        first, second, third, _ = states
        return [], [second, kd.sin(first + third @ w) * b, first[:, ::-1] + 1, elements[0]]

    return scan(step, [x], [x[0], x[-1], x[0] * 2, x[0]])


def counting(scan, x, w, b):
    """Beside the batch's state is one that all ranks hold whole."""

    def step(elements, states):
        rate, new = states[0] * b, states[1] * kd.stop_gradient(states[0]) + elements[0] @ w
        return [rate, kd.reduce_sum(new, -1), b], [rate, new]

    return scan(step, [x], [b, x[0]])


def looking_up(scan, x, w, b):
    def step(elements, states):
        new = kd.gather(w, kd.argmax(states[0], -1)) * elements[0] + states[0] * b
        return [new], [new]

    return scan(step, [x], [x[0]])


def attending(scan, x, w, b):
    memory = kd.transpose(x, (1, 0, 2)) * b

    def step(elements, states):
        weights = kd.activations.softmax((states[0] @ w)[:, None] @ kd.matrix_transpose(memory), -1)
        new = kd.tanh((weights @ memory)[:, 0] + elements[0])
        return [new], [new]

    return scan(step, [x], [x[0]])


def attending_in_one_op(scan, x, w, b):
    memory = (kd.transpose(x, (1, 0, 2)) * b)[:, :, None]

    def step(elements, states):
        seen = kd.dot_product_attention((states[0] @ w)[:, None, None], memory, memory)
        return [], [kd.tanh(seen[:, 0, 0] + elements[0])]

    return scan(step, [x], [x[0]])


def convolving(scan, x, w, b):
    def step(elements, states):
        images = kd.reshape(states[0], (-1, 2, 2, 1))
        seen = kd.conv2d(images, kd.reshape(b, (2, 2, 1, 1)), 1, "SAME")
        return [], [kd.tanh(kd.reshape(seen, (-1, 4)) @ w + elements[0])]

    return scan(step, [x], [x[0]])


def inverting(scan, x, w, b):
    """No device has a kernel for it."""

    def step(elements, states):
        matrices = kd.reshape(kd.tanh(states[0] @ w), (-1, 2, 2)) + 3 * np.eye(2)
        return [], [kd.reshape(kd.matrix_inverse(matrices), (-1, 4)) * b + elements[0]]

    return scan(step, [x], [x[0]])


def centring(scan, x, w, b):
    """A step needs the whole batch's mean."""

    def step(elements, states):
        new = kd.tanh(states[0] @ w + elements[0] - kd.reduce_mean(states[0], 0) * b)
        return [new], [new]

    return scan(step, [x], [x[0]])


def training(cell, scan, device, length=3, order=1):
    rng = np.random.default_rng(0)
    fed = kd.placeholder("float64", [None, length, 4])
    w, b = kd.Variable(rng.normal(size=(4, 4)) / 2), kd.Variable(rng.normal(size=4))
    results = [y for part in cell(scan, kd.transpose(fed, (1, 0, 2)), w, b) for y in part]
    slopes = results
    for _ in range(order):
        loss = kd.add_n([kd.reduce_sum(kd.sin(y)) for y in slopes])
        slopes = [g for g in kd.gradients(loss, [fed, w, b]) if g is not None]
    session = kd.Session(device=device, strict=True)
    feeds = {fed: rng.normal(size=(6, length, 4))}
    return session.run([results, slopes if order else []], feeds), last_plan_of(session)


IN_A_LOOP = [with_a_bias, swapping, counting, looking_up, convolving, inverting]
IN_A_LOOP += [attending, attending_in_one_op]


def cells(*quick):
    return [
        pytest.param(cell, marks=() if cell in quick else pytest.mark.very_slow)
        for cell in (*IN_A_LOOP, centring)
    ]


@pytest.mark.parametrize("order", [0, 1, 2])
@pytest.mark.parametrize("cell", [*IN_A_LOOP, centring])
def test_values_and_derivatives_are_those_of_the_steps_written_out(cell, order):
    got, plan = training(cell, scan, "numpy", order=order)
    assert_close(got, training(cell, written_out, "numpy", order=order)[0])
    assert len(loops_of(plan)) == (0 if cell is centring else 2**order)


@pytest.mark.parametrize("cell", cells(with_a_bias))
def test_each_device_on_several_ranks(cell, device):
    got = assert_ranks_agree(lambda: training(cell, scan, device)[0], sizes=[3])
    assert_close(got, training(cell, written_out, "numpy")[0])


@pytest.mark.parametrize("length", [1, 2, 20])
def test_any_length(length):
    got, _ = training(with_a_bias, scan, "cpu", length)
    assert_close(got, training(with_a_bias, written_out, "numpy", length)[0])


@pytest.mark.parametrize("cell", cells(with_a_bias))
def test_threads_share_the_blocks_of_a_step(cell, request, threads):
    expected, _ = training(cell, scan, "cpu")
    request.getfixturevalue("tiny_blocks")
    threads(3)
    got, plan = training(cell, scan, "cpu")
    assert_identical(got, expected)
    assert all(any(isinstance(x, BlockLoop) for x in loop.body) for loop in loops_of(plan))


def test_a_cell_may_look_up_rows_that_other_ranks_own():
    def program():
        ids = kd.placeholder("int64", [None, 3])
        table = layers.Embedding(50, 2, partitioned=True)
        first = table(ids[:, 0])
        step = lambda elements, states: ([], [states[0] * table(elements[0])])  # noqa: E731
        _, (product,) = scan(step, [kd.transpose(ids)], [first])
        session = kd.Session(device="numpy", strict=True)
        return session.run(product, {ids: np.arange(12).reshape(4, 3)})

    assert_ranks_agree(program, sizes=[2])


def test_ranks_know_that_a_body_calls_lapack():
    x = kd.placeholder("float64", [3, 6, 4])
    _, (y,) = inverting(scan, x, kd.eye(4, dtype="float64"), 1)
    step = Request(kd.get_default_graph(), [y], [x]).step_for([np.ones((3, 6, 4))])
    assert inverse_p in step.primitives


def test_a_loop_within_a_loop_is_unrolled():
    def running_sums(scan, x):
        def step(elements, states):
            _, (total,) = scan(lambda xs, hs: ([], [kd.sin(hs[0]) + xs[0]]), elements, states)
            return [total], [total]

        return scan(step, [x], [x[0, 0]])[0]

    x = kd.placeholder("float64", [5, 3, 2])
    session, feeds = kd.Session(device="numpy"), {x: np.random.default_rng(0).random((5, 3, 2))}
    nested = (running_sums(each, kd.sin(x)) for each in (scan, written_out))
    assert_close(*(session.run(kd.gradients(y * y, x), feeds) for (y,) in nested))
    expected = session.run(running_sums(written_out, x), feeds)
    assert_close(session.run(running_sums(scan, x), feeds), expected)
    assert [loop.count for loop in loops_of(last_plan_of(session))] == [5]


def test_a_bad_index_in_a_late_step_is_named_and_the_next_run_starts_afresh(device):
    ids, table = kd.placeholder("int64", [None, 4]), kd.constant([1.0, 10.0, 100.0])

    def step(elements, states):
        return [], [states[0] + kd.gather(table, elements[0])]

    _, (total,) = scan(step, [kd.transpose(ids)], [kd.zeros_like(ids[:, 0], "float32")])
    session = kd.Session(device=device)
    with pytest.raises(OutOfRangeError, match=r"\b7\b"):
        session.run(total, {ids: [[0, 1, 7, 0], [0, 0, 0, 9]]})
    assert session.run(total, {ids: [[0, 1, 2, 0], [2, 2, 2, 1]]}).tolist() == [112, 310]


@pytest.mark.parametrize("is_used", [False, True])
def test_an_activation_prints_all_its_steps(is_used, capsys):
    def activation(x):
        printed = kd.debug_print(x, "sums")
        return printed if is_used else x

    x, ones = kd.placeholder("float32", [None, None, 1]), {"kernel_initializer": "ones"}
    y = layers.SimpleRNN(1, activation, recurrent_initializer="ones", **ones)(x)
    got = kd.Session(device="numpy").run([y, *kd.gradients(y, x)], {x: [[[1], [2], [3]]]})
    assert [each.ravel().tolist() for each in got] == [[6], [1, 1, 1]]
    assert "".join(capsys.readouterr().out.split()) == "sums:[[[1.]][[3.]][[6.]]]"


def test_a_loop_rounds_its_products_to_bfloat16(device):
    x, third = kd.placeholder("float32", [None, 2, 1]), np.full((1, 1), 1 / 3, np.float32)
    step = lambda elements, states: ([], [states[0] + elements[0] @ third])  # noqa: E731
    _, (total,) = scan(step, [kd.transpose(x, (1, 0, 2))], [kd.zeros_like(x[:, 0])])
    got = kd.Session(device=device, precision="bfloat16").run(total, {x: np.ones((1, 2, 1))})
    assert got.item() == 2 * 171 / 512


def test_a_batch_without_rows(device):
    x = kd.placeholder("float32", [None, None, 3])
    y = layers.SimpleRNN(2, return_sequences=True)(x)
    assert kd.Session(device=device).run(y, {x: np.zeros((0, 5, 3))}).shape == (0, 5, 2)


def test_a_loop_gives_a_variable_its_first_value():
    step = lambda elements, states: ([], [2 * states[0] + elements[0]])  # noqa: E731
    _, (number,) = scan(step, [kd.constant([1.0, 0.0, 1.0])], [kd.constant(0.0)])
    assert kd.Session(device="numpy").run(kd.Variable(number)) == 5


def test_explain_shows_the_body_once():
    x = kd.placeholder("float32", [None, None, 3], "x")
    y = layers.SimpleRNN(2, use_bias=False, name="rnn")(x)
    lines = kd.Session(device="cpu").explain(y, {x: np.ones((4, 1000, 3))}).splitlines()
    text = "\n".join(" ".join(line.split()).partition(" float32")[0] for line in lines)
    assert (
        "for t from 0 to 999:\n$1 = %1 at first, then $5\n$2 = %5[t]\n"
        "$3 = matmul($1, rnn/recurrent_kernel)\n$4 = add($2, $3)\n$5 = tanh($4)\n"
        "%6 = $1 in the end\n"
    ) in text
    assert (
        "%6 = loop of 1000 steps:\n$3 = matmul($5[t-1], rnn/recurrent_kernel)\n"
        "$5 = fused<add tanh>(%4[t], $3)\n"
    ) in text


def test_bits_do_not_depend_on_the_lengths_that_ran_before():
    x = kd.placeholder("float32", [None, None, 3])
    layer = layers.Bidirectional(layers.SimpleRNN(2, return_sequences=True))
    slopes = kd.gradients(kd.square(layer(x)), layer.weights)
    session, rng = kd.Session(device="cpu"), np.random.default_rng(0)
    for rows, length in (2, 3), (2, 4), (2, 5), (2, 1), (3, 6), (4, 40), (5, 2):
        feeds = {x: rng.normal(size=(rows, length, 3))}
        assert_identical(session.run(slopes, feeds), kd.Session(device="cpu").run(slopes, feeds))
