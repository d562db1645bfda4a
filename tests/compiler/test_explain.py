"""``explain`` tells what a real job does, and leaves no trace in it."""

import re

import numpy as np
import pytest

import kelpdist as kd
from kelpdist import comm, errors
from kelpdist.comm.threads import run_on_threads
from tests.support import jobs
from tests.support.plans import Classifier, last_plan_of, plan_of
from tests.support.random_graphs import Builder
from tests.support.ranks import assert_identical

pytestmark = pytest.mark.filterwarnings("ignore::kelpdist.errors.KelpWarning")


def section(text, title):
    (found,) = (part for part in text.split("\n\n") if part.startswith(title))
    return [line.strip() for line in found.splitlines()[1:]]


def number(pattern, text):
    return int(re.search(pattern.replace("N", "([0-9,]+)"), text)[1].replace(",", ""))


def predicted_bytes(text):
    return number("sends (?:at most )?N bytes", text)


def counted_bytes(session, fetches, feeds):
    session.run(fetches, feeds)  # The first step also sends variables and sets memory up.
    before = comm.world().meter.bytes_sent
    session.run(fetches, feeds)
    return comm.world().meter.bytes_sent - before


def lookups(partitioned):
    ids = kd.placeholder("int64", [None, 2])
    table = kd.layers.Embedding(500, 8, partitioned=partitioned)
    loss = kd.reduce_sum(kd.square(kd.dropout(table(ids), 0.5)))
    return [kd.optimizers.SGD().minimize(loss), loss], {ids: np.arange(24).reshape(12, 2) * 7}


def test_ops_have_their_shapes_placements_and_lines():
    x, w = kd.placeholder("float32", [None, 3], "x"), kd.Variable(np.ones((3, 5), "f"), name="w")
    y = x @ w
    total = kd.reduce_sum(y)
    text = kd.Session().explain([total], {x: np.zeros((10, 3))}, ranks=4, rank=3)
    assert [re.split(" {2,}", line) for line in section(text, "Ops")] == [
        ["x = feed", "float32[10, 3]", "Shard(0)", str(x.site)],
        ["w = variable", "float32[3, 5]", "Replicate", str(w.site)],
        ["%1 = matmul(x, w)", "float32[10, 5]", "Shard(0)", str(y.site)],
        ["%2 = reshape(%1)", "float32[50]", "Shard(0, [10] x 5)", str(total.site)],
        ["%3 = batch_sum(%2, tree=10/1)", "float64[]", "Partial", str(total.site)],
        ["%4 = cast(%3)", "float32[]", "Replicate", str(total.site)],
        ["return %4"],
    ]
    assert re.split(" {2,}", section(text, "Kernels")[0]) == ["%1 = matmul(x, w)", "float32[2, 5]"]


@pytest.mark.parametrize(
    ("device", "hosts", "transport"),
    [
        ("numpy", 1, "exact"),
        ("numpy", 3, "exact"),
        ("numpy", 1, "bfloat16"),
        ("cpu", 1, "exact"),
        ("cpu", 2, "exact"),
        ("cpu", 3, "exact"),
    ],
)
def test_the_bytes_and_the_memory_are_those_of_a_real_step(device, hosts, transport):
    def build():
        net = Classifier(features=520, hidden=510)
        session = kd.Session(device=device, transport=transport)
        return session, [*net.step, net.logits], net.feeds(11)

    def really():
        session, fetches, feeds = build()
        return counted_bytes(session, fetches, feeds), last_plan_of(session).arena_bytes

    machines = {1: [0, 0, 0], 2: [0, 0, 1], 3: [0, 1, 2]}[hosts]
    session, fetches, feeds = build()
    for rank, (sent, arena) in enumerate(run_on_threads(really, 3, machines=machines)):
        text = session.explain(fetches, feeds, ranks=3, hosts=hosts, rank=rank)
        assert predicted_bytes(text) == pytest.approx(sent, abs=2)  # Each message rounds down.
        assert number("N bytes  feeds, activations", text) == arena


@pytest.mark.parametrize("partitioned", [False, True])
def test_rows_of_tables_stay_within_the_bound(partitioned):
    text = kd.Session().explain(*lookups(partitioned), ranks=3)
    assert "all-to-all, at most" in text and ("Shard(0, cyclic)" in text) == partitioned
    sent = run_on_threads(lambda: counted_bytes(kd.Session(), *lookups(partitioned)), 3)[0]
    assert sent <= predicted_bytes(text) < 500 * 8 * 4 / 4


def test_what_cannot_be_split_is_listed_with_its_reason_even_under_strict():
    x, few = kd.placeholder("float32", [None, 3], "x"), kd.placeholder("float32", [None], "few")
    fixed = kd.placeholder("float32", [8], "fixed")
    fetches = [(gram := x @ x.T) + gram.T, kd.reverse(x, [0]), few + 1, fixed + 1]
    feeds = {x: np.ones((8, 3)), few: np.ones(2), fixed: np.ones(8)}
    lines = section(kd.Session(strict=True).explain(fetches, feeds, ranks=4), "What cannot")
    assert [line.partition("): ")[2] for line in lines] == [
        "it has 2 rows for 4 ranks",
        "its first size is not None, and its placeholder names no other batch_axis",
        "with operand 0 as Shard(0), add needs operand 1 as Shard(0), but that is Shard(1)",
        "slice needs all of axis 0 of operand 0, which is Shard(0)",
    ]
    assert fetches[0].label in lines[2]


def test_explaining_changes_no_later_result():
    def program(explains):
        fetches, feeds = lookups(partitioned=True)
        session = kd.Session()
        if explains and kd.rank() == 0:
            session.explain(fetches, feeds, ranks=5, rank=4)
            assert session.explain(fetches, feeds).startswith("One step on 2 ranks of 1 host")
        return [session.run(fetches, feeds)[1] for _ in range(3)]

    assert_identical(*(run_on_threads(lambda x=x: program(x), 2) for x in (False, True)))


@pytest.mark.parametrize("seed", range(12))
def test_any_program_can_be_explained(seed, device, tiny_blocks):
    builder = Builder(seed, "float32")
    train, results = builder.build()
    session, feeds = kd.Session(device=device), builder.feeds()
    text = session.explain([train, *results], feeds, ranks=3, hosts=1 + seed % 3)
    defined = set(re.findall(r"^(%\d+) =", "\n".join(section(text, "Ops")), re.M))
    assert defined and set(re.findall(r"%\d+", text)) == defined


def test_every_stage_prints():
    net = Classifier()
    text = kd.Session().explain(net.step, net.feeds(8), ranks=2, passes=True)
    titles = re.findall(r"^After (.*):", text, re.M)
    assert titles[:-1] == ["specialize", "simplify", "order_batch_sums", "partition", "schedule"]
    assert titles[-1] == "tile and shard_update"
    assert "all_reduce(" not in text.partition("After partition")[0]
    assert "float32[4, 20]" in "".join(section(text, "After partition"))
    assert len(repr(plan_of(net.step, net.feeds(8)))) < 80


def test_a_model_explains_its_training_step():
    model = kd.Sequential([kd.Input((3,)), kd.layers.Dense(2, name="out")])
    model.compile("sgd", "mse")
    before, text = model.get_weights(), model.explain(np.ones((40, 3)), np.ones((40, 2)), ranks=4)
    assert "float32[40, 3]" in text and "float32[10, 2]" in text and "kernel <- " in text
    assert_identical(model.get_weights(), before)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ranks": 0}, "ranks must be"),
        ({"ranks": 2, "hosts": 3}, "3 hosts need at least as many ranks"),
        ({"ranks": 2, "rank": 2}, "no rank 2"),
    ],
)
def test_impossible_jobs_are_refused(options, message):
    with pytest.raises(errors.ArgumentError, match=message):
        kd.Session().explain(kd.constant(1), **options)


def test_the_command_loads_no_mpi_and_writes_nothing(tmp_path):
    source = """
        import sys
        from kelpdist.cli import main
        assert main("explain -n 4 --hosts 2 --model mlp --batch-size 4000 --link 1000".split()) == 0
        assert "mpi4py" not in sys.modules
    """
    text = jobs.run_script(source, tmp_path).stdout
    assert text.startswith("One step on 4 ranks of 2 hosts") and "float32[4000, 784]" in text
    # 784 by 800 weights, which each host adds up before it sends them.
    assert re.search(
        "in shared memory, then all-reduce.*: 2,5\\d\\d,\\d00 bytes, in 4 partials", text
    )
    assert re.search(r"float32\[784, 800\] +reduce", text) and "over 1 Gbit/s" in text
    assert [each.name for each in tmp_path.iterdir()] == ["job.py"]
