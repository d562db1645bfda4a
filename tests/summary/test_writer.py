import signal

import numpy as np
import pytest

import kelpdist as kd
from kelpdist.comm.threads import run_on_threads
from kelpdist.errors import ArgumentError, DTypeError, ShapeError
from kelpdist.summary import FileWriter
from tests.summary.reading import curve, pixels_of, read_folder, summary_class
from tests.support import jobs


def test_tensorboard_reads_all_kinds(tmp_path):
    x = kd.placeholder("float32", [None, 1, 2, 1])
    kd.summary.scalar("top", kd.reduce_max(x))
    kd.summary.histogram("all", x)
    kd.summary.image("first", x, 1)
    merged, folder = kd.summary.merge_all(), tmp_path / "new/run"
    with kd.Session(device="numpy") as sess, FileWriter(folder) as writer:
        for step in range(3):
            writer.add_summary(sess.run(merged, {x: [[[[0], [step]]]]}), np.int32(step))
        writer.add_image("plain", [[0, 0.5]], 9)
    events = read_folder(folder)
    assert writer.get_logdir() == str(folder)
    assert curve(folder, "top") == [(0, 0), (1, 1), (2, 2)]
    assert [event.histogram_value.max for event in events.Histograms("all")] == [0, 1, 2]
    assert pixels_of(events.Images("first/image")[2]).ravel().tolist() == [0, 255]
    (plain,) = events.Images("plain")
    assert (plain.step, pixels_of(plain).tolist()) == (9, [[[0], [255]]])


def test_a_summary_message_will_do(tmp_path):
    FileWriter(tmp_path).add_summary(summary_class()(value=[{"tag": "a", "simple_value": 2}]))
    assert curve(tmp_path, "a") == [(0, 2)]


def test_writers_in_one_folder_lose_nothing_even_when_closed(tmp_path):
    writers = [FileWriter(tmp_path) for _ in range(12)]
    for step, writer in enumerate(writers):
        writer.close()
        writer.add_scalar("a", step / 2, step)
        writer.flush()
    assert curve(tmp_path, "a") == [(step, step / 2) for step in range(12)]


def test_a_relative_folder_is_local_and_stays_put(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with FileWriter("run:1") as writer:
        monkeypatch.chdir(tmp_path / "run:1")
    writer.add_scalar("a", 1, 2)
    assert curve(tmp_path / "run:1", "a") == [(2, 1)]


def test_only_rank_zero_creates_anything(tmp_path):
    def program():
        with FileWriter(tmp_path / str(kd.rank()), kd.get_default_graph()) as writer:
            writer.add_scalar("a", kd.rank() + 5, 1)
            writer.add_image("b", np.ones((2, 2, 3)), 1)

    run_on_threads(program, 3)
    assert [path.name for path in tmp_path.iterdir()] == ["0"]
    assert curve(tmp_path / "0", "a") == [(1, 5)]


def test_the_graph_has_scopes_shapes_and_no_loose_ends(tmp_path):
    with kd.Graph().as_default():
        outsider = kd.constant(2.0, name="x")
    x = kd.placeholder("float32", [None, 3], name="x")
    kd.placeholder("int64", name="a:b")
    with kd.name_scope("encoder"):
        loss = kd.reduce_sum(kd.layers.Dense(2, name="dense")(x * outsider))
        kd.summary.scalar("loss", loss)
    train = kd.optimizers.Adam().minimize(loss)
    FileWriter(tmp_path, kd.get_default_graph())

    listed = read_folder(tmp_path).Graph().node
    nodes = {node.name: node for node in listed}
    assert len(nodes) == len(listed) == len(kd.get_default_graph().tensors) + 1
    assert {name.lstrip("^") for node in listed for name in node.input} <= set(nodes)
    shapes = {n.name: shape for n in listed for shape in n.attr["_output_shapes"].list.shape}
    assert [dim.size for dim in shapes["x"].dim] == [-1, 3] and shapes["a_b"].unknown_rank
    assert [dim.size for dim in shapes["encoder/dense/kernel"].dim] == [3, 2]
    kinds = [nodes[name].op for name in ("x", "encoder/dense/kernel", "encoder/loss", train.name)]
    assert kinds == ["Placeholder", "VariableV2", "ScalarSummary", "NoOp"]
    assert nodes["encoder/loss"].input == [loss.name]


def test_bad_arguments_write_nothing(tmp_path):
    writer, node = FileWriter(tmp_path), kd.summary.scalar("s", 1.0)
    (tmp_path / "file").touch()
    for call, error, message in [
        (lambda: FileWriter("scheme://logs"), ArgumentError, "local folder"),
        (lambda: FileWriter(tmp_path / "file"), ArgumentError, "Cannot write summaries to"),
        (lambda: FileWriter(tmp_path, "graph"), ArgumentError, "such as sess.graph"),
        (lambda: writer.add_summary(node), ArgumentError, "Fetch it"),
        (lambda: writer.add_summary(None), ArgumentError, "use add_scalar"),
        (lambda: writer.add_summary(np.float32(0)), ArgumentError, "use add_scalar"),
        (lambda: writer.add_summary(b"\xff\xff"), ArgumentError, "takes the bytes"),
        (lambda: writer.add_scalar("a", 1, kd.Variable(0)), ArgumentError, "step is the tensor"),
        (lambda: writer.add_scalar("a", 1, 0.5), ArgumentError, "whole number"),
        (lambda: writer.add_scalar(1, "a"), ArgumentError, "A tag is a name"),
        (lambda: writer.add_scalar("a", None), DTypeError, "numbers"),
        (lambda: writer.add_scalar("a", [1, 2]), ShapeError, "needs one number"),
        (lambda: writer.add_image("a", np.ones((3, 8, 8))), ShapeError, "channels last"),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert not read_folder(tmp_path).Tags()["scalars"]


def test_events_survive_a_kill(tmp_path):
    script = """
        import os, signal
        import kelpdist as kd

        writer = kd.summary.FileWriter("logs")
        writer.add_scalar("a", 3, 1)
        os.kill(os.getpid(), signal.SIGKILL)
    """
    assert jobs.run_script(script, tmp_path, check=False).returncode == -signal.SIGKILL
    assert curve(tmp_path / "logs", "a") == [(1, 3)]


def test_torch_is_not_imported_and_stays_importable(tmp_path):
    (tmp_path / "torch.py").write_text("class Tensor: pass")
    script = """
        import sys
        from concurrent.futures import ThreadPoolExecutor
        from importlib.util import find_spec
        import kelpdist as kd

        def meanwhile(event, arguments):
            if event == "import" and arguments[0] == "tensorboardX.writer":
                found.append(ThreadPoolExecutor().submit(find_spec, "torch").result(30))

        found = []
        sys.addaudithook(meanwhile)
        assert "tensorboardX" not in sys.modules
        kd.summary.FileWriter("logs").add_scalar("a", 1, 1)
        assert "torch" not in sys.modules and found[0] is not None
        from torch import Tensor
    """
    jobs.run_script(script, tmp_path)


def test_under_mpirun(tmp_path):
    script = """
        import os, sys
        import numpy as np
        import kelpdist as kd

        writer = kd.summary.FileWriter("logs")
        assert "mpi4py.MPI" not in sys.modules
        x = kd.placeholder("float32", [None])
        kd.summary.scalar("total", kd.reduce_sum(x))
        merged, sess = kd.summary.merge_all(), kd.Session(device="numpy")
        writer.add_graph(sess.graph)
        for step in range(2):
            if kd.rank() == 0:
                kd.summary.FileWriter("alone").add_summary(sess.run(merged, {x: [1, 2, 4]}), step)
            writer.add_summary(sess.run(merged, {x: np.arange(7) * step}), step)
        kd.summary.FileWriter(f"rank{kd.rank()}")
    """
    jobs.run_script(script, tmp_path, ranks=3)
    assert {path.name for path in tmp_path.iterdir()} == {"job.py", "logs", "alone", "rank0"}
    assert len(list((tmp_path / "logs").iterdir())) == 1
    assert curve(tmp_path / "logs", "total") == [(0, 0), (1, 21)]
    assert curve(tmp_path / "alone", "total") == [(0, 7), (1, 7)]
    assert "total" in [node.name for node in read_folder(tmp_path / "logs").Graph().node]
