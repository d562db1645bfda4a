"""Every way of dividing a step gives the bits of one process, and the cheapest one is chosen."""

import re
import time
from unittest import mock

import numpy as np
import pytest

import kelpdist as kd
from kelpdist import comm, console
from kelpdist.comm.communicator import Communicator
from kelpdist.comm.link import measure_link
from kelpdist.comm.threads import run_on_threads
from kelpdist.compiler.costs import Link, Speed
from kelpdist.errors import ArgumentError, OutOfRangeError, PlacementError
from kelpdist.runtime import explaining
from kelpdist.runtime.distributed import splitting
from tests.support.plans import Classifier, last_plan_of
from tests.support.ranks import assert_identical, assert_ranks_agree

LAYOUTS = [(0, 0, 0), (0, 1), (0, 1, 0, 1), (0, 0, 1, 2, 2)]


@pytest.fixture
def split(monkeypatch):
    """Sets ``KELPDIST_SPLIT`` and the link's Mbit/s. The ranks' speed is the default."""
    monkeypatch.setattr(console, "_noticed", set())
    for module in (splitting, explaining):
        monkeypatch.setattr(module, "measured_speed", lambda *device: Speed())

    def choose(setting, megabits=10_000):
        monkeypatch.setenv("KELPDIST_SPLIT", setting)
        monkeypatch.setattr(Communicator, "link", Link(rate=megabits * 1e6 / 8))

    return choose


def train_a_cnn(device="cpu"):
    rng = np.random.default_rng(0)
    x, y = rng.random((22, 6, 6, 2), np.float32), rng.integers(3, size=22)
    kd.set_seed(0)
    layers = kd.layers
    stack = [layers.Conv2D(4, 3), layers.BatchNormalization(), layers.Flatten()]
    model = kd.Sequential([*stack, layers.Dense(40, "tanh"), layers.Dropout(0.2), layers.Dense(3)])
    loss = kd.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(kd.optimizers.Adam(global_clipnorm=0.5), loss, device=device)
    history = model.fit(x, y, batch_size=11, epochs=2, verbose=0).history
    return model.get_weights(), history["loss"], model.predict(x)


@pytest.mark.parametrize("setting", ["reduce", "gather", "never"])
def test_each_way_gives_the_bits_of_one_process(split, tiny_blocks, setting):
    split(setting)
    (expected,) = run_on_threads(train_a_cnn, 1)
    for machines in LAYOUTS:
        for result in run_on_threads(train_a_cnn, len(machines), machines=machines):
            assert_identical(result, expected)


def test_operands_are_gathered_on_every_device(split, tiny_blocks, device):
    split("gather")
    assert_ranks_agree(lambda: train_a_cnn(device), [3], 1e-3, machines=(0, 0, 1))


def step_of(rows, hidden=1024, **options):
    """The plan's collectives, and the bytes that a step sends and that ``explain`` predicts."""
    net, session, world = (
        Classifier(features=512, hidden=hidden),
        kd.Session(**options),
        comm.world(),
    )
    feeds = net.feeds(rows)
    session.run(net.step, feeds)
    before = world.meter.bytes_sent
    session.run(net.step, feeds)
    sent = world.meter.bytes_sent - before
    text = session.explain(net.step, feeds, rank=world.rank)
    predicted = int(re.search(r"([\d,]+) bytes", text)[1].replace(",", ""))
    return {each.kind for each in last_plan_of(session).collectives}, sent, predicted


@pytest.mark.parametrize(
    ("rows", "megabits", "expected"),
    [
        (32, 100, set()),
        (64, 20_000, {"all_reduce", "all_gather_rows"}),
        (2048, 20_000, {"all_reduce"}),
    ],
)
def test_the_way_follows_from_the_rows_and_the_link(split, capsys, rows, megabits, expected):
    split("auto", megabits)
    for kinds, sent, predicted in run_on_threads(lambda: step_of(rows), 2, machines=(0, 1)):
        assert (kinds, sent) == (expected, predicted)
    assert capsys.readouterr().err.count("no faster on 2 hosts") == (not expected)


@pytest.mark.parametrize("setting", ["auto", "reduce", "gather"])
@pytest.mark.parametrize(
    "machines",
    [
        (0, 0, 1, 1, 2),
        pytest.param(range(4), marks=pytest.mark.slow),
        pytest.param(range(16), marks=pytest.mark.very_slow),
    ],
)
def test_explain_predicts_the_bytes_of_every_rank(split, setting, machines):
    split(setting)
    results = run_on_threads(lambda: step_of(48, hidden=64), len(machines), machines=[*machines])
    for _, sent, predicted in results:
        assert sent == pytest.approx(predicted, rel=0.05)


def test_the_ranks_that_explain_plans_for_divide_the_machines_cores(split, threads, monkeypatch):
    threads(4)
    monkeypatch.setattr(comm.world(), "neighbours_cores", [set(range(4))])
    monkeypatch.setattr(explaining, "container_quota", lambda: 4)
    net, session = Classifier(features=512, hidden=1024), kd.Session()

    def milliseconds_on_one_host(ranks):
        text = session.explain(net.step, net.feeds(4096), ranks, link=1000)
        return float(re.search(r"1 host +([\d.]+) ms", text)[1])

    assert milliseconds_on_one_host(4) == pytest.approx(milliseconds_on_one_host(1), rel=0.3)


def test_too_many_hosts_form_groups(split, capsys):
    split("auto", 10_000)

    def program():
        net, session = Classifier(features=128, hidden=128), kd.Session()
        losses = [session.run(net.step, net.feeds(1024))[1] for _ in range(2)]
        return losses, last_plan_of(session).feeds[0].view.shape[0]

    ((expected, _),) = run_on_threads(program, 1)
    for losses, rows in run_on_threads(program, 16, machines=[*range(16)]):
        assert losses == expected
        assert 1024 // 16 < rows < 1024
    assert "each such group" in capsys.readouterr().err


def test_a_batch_too_short_for_all_ranks_is_split_within_each_host(split):
    split("auto")

    def program():
        x, session = kd.placeholder("float32", [None, 64, 64, 2]), kd.Session()
        kernel = kd.Variable(np.full((3, 3, 2, 4), 0.1, "float32"))
        loss = kd.reduce_mean(kd.tanh(kd.ops.conv2d(x, kernel, 1, "SAME")))
        step = [kd.optimizers.SGD(0.1).minimize(loss), loss]
        feeds = {x: np.random.default_rng(0).random((3, 64, 64, 2))}
        results = session.run(step, feeds)[1], kernel.numpy()
        return results, last_plan_of(session).feeds[0].view.shape[0], session.explain(step, feeds)

    ((expected, _, _),) = run_on_threads(program, 1)
    for results, rows, report in run_on_threads(program, 4, machines=(0, 0, 1, 1)):
        assert_identical(results, expected)
        assert rows < 3
        assert "What cannot be split:\n  nothing" in report


def test_a_short_last_batch_is_no_reason_to_ask_for_fewer_hosts(split, capsys):
    split("auto", 2000)

    def program():
        net, session, rows = Classifier(features=512, hidden=64), kd.Session(), []
        for length in 4096, 4:
            session.run(net.step, net.feeds(length))
            rows.append(last_plan_of(session).feeds[0].view.shape[0])
        return rows

    assert run_on_threads(program, 2, machines=(0, 1)) == [[2048, 4]] * 2
    assert "no faster" not in capsys.readouterr().err


@pytest.mark.parametrize(("lengths", "notices"), [([2, 2], 1), ([3, 2], 0)])
def test_large_work_on_too_few_rows_is_reported_unless_they_are_the_last(
    split, capsys, lengths, notices
):
    def program():
        x, w = kd.placeholder("float32", [None, 256, 256]), kd.Variable(np.eye(256, dtype="f"))
        train = kd.optimizers.SGD(0.1).minimize(kd.reduce_mean(kd.tanh(x @ w)))
        session = kd.Session(device="numpy", strict=True)
        for length in lengths:
            session.run(train, {x: np.ones((length, 256, 256))})

    run_on_threads(program, 3)
    assert capsys.readouterr().err.count("A batch of 2 cannot be split among 3 ranks") == notices


@pytest.mark.parametrize("options", [{"device": "numpy"}, {"transport": "bfloat16"}])
def test_no_measurement_steers_what_would_change_a_bit(split, options):
    def on(megabits):
        split("auto", megabits)
        return run_on_threads(lambda: step_of(256, hidden=128, **options), 2, machines=(0, 1))

    assert on(1) == on(1e6)


def test_no_rank_of_a_machine_writes_a_whole_large_gradient():
    net = Classifier(features=512, hidden=1024)

    def shared_bytes(ranks):
        text = kd.Session().explain(net.step, net.feeds(256), ranks)
        return int(re.search(r"([\d,]+) bytes +gradients and", text)[1].replace(",", ""))

    assert shared_bytes(16) - shared_bytes(2) < 512 * 1024 * 4 / 4


def test_a_small_step_on_unequal_hosts_leaves_sharing_on_for_later_ones(split):
    split("never")

    def program():
        x, session = kd.placeholder("float32", [None, 256]), kd.Session(device="cpu")
        for units in (2, 512):
            weights = kd.Variable(np.ones((256, units), "float32"))
            step = kd.optimizers.SGD(0.1).minimize(kd.reduce_mean(kd.tanh(x @ weights)))
            session.run(step, {x: np.ones((8, 256))})
        return last_plan_of(session).shared_bytes

    assert all(run_on_threads(program, 3, machines=(0, 0, 1))[:2])


def test_a_partitioned_table_always_splits(split):
    split("never")

    def program():
        ids = kd.placeholder("int64", [None])
        table = kd.layers.Embedding(50, 4, partitioned=True)
        train = kd.optimizers.SGD(0.5).minimize(kd.reduce_sum(kd.square(table(ids))))
        kd.Session().run(train, {ids: np.arange(12) * 3})
        return table.get_weights()

    assert_ranks_agree(program, [3], machines=(0, 1, 2))


def test_strict_judges_the_program_and_not_the_choice(split):
    split("never")

    def program(change):
        x = kd.placeholder("float32", [None, 4])
        return kd.Session(strict=True).run(change(x), {x: np.eye(4)})

    run_on_threads(lambda: program(kd.tanh), 2, machines=(0, 1))
    with pytest.raises(PlacementError):
        run_on_threads(lambda: program(kd.matrix_inverse), 2, machines=(0, 1))


def test_local_rows_reach_hosts_that_do_not_split(split):
    split("never")

    def program():
        net, world = Classifier(), comm.world()
        mine = {
            x: kd.local(np.array_split(rows, world.size)[world.rank])
            for x, rows in net.feeds(13).items()
        }
        return [kd.Session().run(net.step, mine), net.weights[0].numpy()]

    assert_ranks_agree(program, [3], machines=(0, 1, 1))


class Rows:
    """A data set that counts the examples loaded, each of which takes so long."""

    def __init__(self, seconds):
        self.seconds, self.loaded = seconds, 0

    def __len__(self):
        return 8 * 12

    def __getitem__(self, index):
        time.sleep(self.seconds)
        self.loaded += 1
        return np.full(200, index / 100, np.float32), index % 5


@pytest.mark.parametrize(("seconds", "rows"), [(0, 8), (0.02, 4)])
def test_a_slow_loader_is_worth_a_slow_link(split, seconds, rows):
    split("auto", 2)

    def program():
        net, session, data = Classifier(features=200), kd.Session(), Rows(seconds)
        for x, y in kd.data.DataLoader(data, batch_size=8):
            before, loss = data.loaded, session.run(net.step, {net.x: x, net.y: y})[1]
        return loss, data.loaded - before

    seconds, slow = 0, seconds
    ((expected, _),) = run_on_threads(program, 1)
    seconds = slow
    assert run_on_threads(program, 2, machines=(0, 1)) == [(expected, rows)] * 2


def test_hosts_that_do_not_split_fail_alike_and_go_on(split):
    split("never")

    def program():
        net, session = Classifier(), kd.Session()
        with pytest.raises(OutOfRangeError):
            session.run(net.step, net.feeds(8) | {net.y: np.arange(8)})
        return session.run(net.step, net.feeds(8)), net.weights[0].numpy()

    assert_ranks_agree(program, [4], machines=(0, 0, 1, 1))


def test_a_host_that_missed_an_update_takes_rank_zeros_variables(split):
    split("never")

    def program():
        net, session = Classifier(), kd.Session()
        session.run(net.step, net.feeds(8))
        if kd.rank() == 1:
            (entry,) = session._plans.entries.values()
            interrupt = mock.patch.object(
                entry.distributed[True], "run", side_effect=KeyboardInterrupt
            )
            with interrupt, pytest.raises(KeyboardInterrupt):
                session.run(net.step, net.feeds(8))
        else:
            session.run(net.step, net.feeds(8))
        return session.run(net.step, net.feeds(8)), net.weights[0].numpy()

    assert_ranks_agree(program, [2], machines=(0, 1))


def test_a_bad_setting_names_the_good_ones(split):
    split("sometimes")
    with pytest.raises(ArgumentError, match=r"KELPDIST_SPLIT.*always"):
        run_on_threads(lambda: step_of(4, hidden=4), 2)


def test_all_ranks_get_one_measurement_of_the_link():
    first, *others = run_on_threads(lambda: measure_link(comm.world()), 4, machines=(0, 0, 1, 2))
    assert others == [first] * 3
    assert min(first) > 0
