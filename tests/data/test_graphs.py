"""Packed graphs give what the same graphs give one by one, on any ranks, in few shapes."""

import numpy as np
import pytest

import kelpdist as kd
from kelpdist.data import DataLoader, GraphExample, GraphPacker
from kelpdist.errors import ArgumentError, DataError
from tests.support.ranks import assert_close, assert_ranks_agree
from tests.support.same_bits import Layout, assert_same_bits

TARGETS = ["energy", "forces"]


def molecules(count, smallest=1, largest=9, seed=0):
    """Some have one atom and no edge."""
    rng, made = np.random.default_rng(seed), []
    for n in rng.integers(smallest, largest + 1, count):
        senders, receivers = np.nonzero((rng.random((n, n)) < 0.6) & ~np.eye(n, dtype=bool))
        nodes = {"positions": rng.normal(size=(n, 3)), "forces": rng.normal(size=(n, 3))}
        edges = {"strength": rng.random((len(senders), 1))}
        made.append(GraphExample(nodes, senders, receivers, edges, {"energy": rng.normal(size=1)}))
    return made


def end_to_end(graphs):
    """As Jraph batches them, without padding."""
    counts = [len(each.nodes["positions"]) for each in graphs]
    firsts = np.cumsum(counts) - counts
    parts = [
        {"senders": g.senders + first, "receivers": g.receivers + first, "graph_mask": [True]}
        | {"graph_ids": np.full(count, at), **g.nodes, **g.edges, "energy": [g.globals["energy"]]}
        for at, (g, count, first) in enumerate(zip(graphs, counts, firsts, strict=True))
    ]
    return {name: np.concatenate([each[name] for each in parts]) for name in parts[0]}


def potential(x, batch_dims):
    """It divides by distances, which must not be 0 in the padding."""
    rng, dtype, each_row = (
        np.random.default_rng(0),
        x["positions"].dtype,
        {"batch_dims": batch_dims},
    )
    first, last = (kd.Variable(rng.normal(size=s).astype(dtype)) for s in [(1, 4), (4, 1)])
    nodes, graphs = (kd.shape(x[name])[batch_dims] for name in ("positions", "graph_mask"))
    ends = [kd.gather(x["positions"], x[name], **each_row) for name in ("senders", "receivers")]
    distances = kd.sqrt(kd.reduce_sum(kd.square(ends[0] - ends[1]), -1, keepdims=True))
    messages = kd.tanh((x["strength"] / distances) @ first)
    atoms = kd.tanh(kd.unsorted_segment_sum(messages, x["receivers"], nodes, **each_row))
    messages *= kd.gather(atoms, x["senders"], **each_row)
    atoms += kd.unsorted_segment_mean(messages, x["receivers"], nodes, **each_row)
    energy = kd.unsorted_segment_sum(atoms @ last, x["graph_ids"], graphs, **each_row)
    return {"energy": energy, "forces": -kd.gradients(energy, x["positions"])[0]}


def trained_flat(batches, dtype="float64", device="numpy"):
    flat = list(map(end_to_end, batches))
    x = {
        name: kd.placeholder(dtype if a.dtype.kind == "f" else a.dtype, [None, *a.shape[1:]])
        for name, a in flat[0].items()
    }
    predicted = potential(x, batch_dims=0)
    loss = sum(kd.reduce_mean(kd.square(predicted[name] - x[name])) for name in TARGETS)
    step, session = [loss, kd.optimizers.SGD(0.01).minimize(loss)], kd.Session(device=device)
    losses = [session.run(step, {x[name]: batch[name] for name in x})[0] for batch in flat]
    return {"losses": np.array(losses), "weights": session.run(kd.trainable_variables())}


def trained_packed(batches, dtype="float64", device="numpy", rows=None, workers=0):
    packer, losses = GraphPacker(TARGETS, rows=rows), []
    model = kd.Model(x := packer.inputs(batches[0][0], dtype), potential(x, batch_dims=1))
    model.compile(kd.optimizers.SGD(0.01), "mse", device=device, strict=True)
    for batch in batches:
        loader = DataLoader(batch, len(batch), collate_fn=packer, num_workers=workers)
        losses += model.fit(loader, verbose=0).history["loss"]
    return {"losses": np.array(losses), "weights": model.get_weights()}


def fresh(program, *arguments, **options):
    with kd.Graph().as_default():
        return program(*arguments, **options)


BATCHES = [molecules(count, seed=count) for count in (17, 9, 3)]


@pytest.mark.parametrize("rows, workers", [(None, 0), (5, 1)])
def test_padding_changes_no_loss_and_no_gradient(rows, workers):
    got = fresh(trained_packed, BATCHES, rows=rows, workers=workers)
    assert_close(got, fresh(trained_flat, BATCHES))


def test_packed_graphs_split_and_have_the_same_bits_on_any_ranks():
    def program():
        return trained_packed(BATCHES[:1], "float32", "cpu")

    assert_same_bits(program, [Layout("000"), Layout("01", threads=2)])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::kelpdist.errors.KelpWarning")
def test_graphs_end_to_end_are_right_on_any_ranks():
    assert_ranks_agree(lambda: trained_flat(BATCHES[:1]), [3])
    assert_same_bits(lambda: trained_flat(BATCHES[:1], "float32", "cpu"), [Layout("000")])


@pytest.mark.parametrize("count, rows", [(1, None), (2, 4), (23, None), (23, 3)])
def test_each_graph_comes_back_and_the_padding_keeps_to_itself(count, rows):
    graphs, packer = molecules(count), GraphPacker(rows=rows)
    x = packer(graphs)
    for part, name in [("nodes", "positions"), ("edges", "strength"), ("globals", "energy")]:
        for got, graph in zip(packer.unpack(x[name], graphs, part), graphs, strict=True):
            np.testing.assert_array_equal(got, getattr(graph, part)[name], strict=True)
    assert x["graph_mask"].sum() == count
    assert (np.take_along_axis(x["graph_mask"], x["graph_ids"], 1) == x["node_mask"]).all()
    for name in ("senders", "receivers"):
        assert (np.take_along_axis(x["node_mask"], x[name], 1) == x["edge_mask"]).all()
        for ends, is_real in zip(x[name], x["node_mask"], strict=True):
            assert set(ends) >= set(np.flatnonzero(~is_real))
    assert all(len(set(ids)) == x["graph_mask"].shape[1] for ids in x["graph_ids"])


def test_batches_of_ever_new_sizes_have_few_shapes_and_little_padding():
    loader = DataLoader(molecules(400, 8, 32), 32, True, drop_last=True, collate_fn=GraphPacker())
    batches = [x for _ in range(8) for x in loader]
    assert len({x["edge_mask"].sum() for x in batches}) > 80
    assert len({tuple(array.shape for array in x.values()) for x in batches}) <= 16
    assert np.mean([x["edge_mask"].mean() for x in batches]) > 0.88


def test_no_padding_node_gets_far_more_messages_than_a_real_one():
    """Without more nodes, 7 would have to share the 511 spare edges."""
    ends = np.arange(4097) % 1017
    x = GraphPacker()([GraphExample({"x": np.ones(1017)}, ends, ends[::-1])])
    assert np.bincount(x["receivers"][~x["edge_mask"]]).max() <= 16


def test_graphs_without_edges_or_targets():
    alone = GraphExample({"x": [[1.0]]}, [], [], {"e": []})
    pair = GraphExample({"x": [[2.0], [3.0]], "y": [0, 1]}, [0], [1], {"e": [[4, 5]]})
    packer = GraphPacker("y")
    assert packer.pack([alone])["senders"].shape == (1, 0)
    x = packer.pack([alone, pair])
    assert "y" not in x and x["e"][x["edge_mask"]].tolist() == [[4, 5]] and x["e"].dtype.kind == "i"


def pair(**changes):
    usual = {"nodes": {"x": np.ones((2, 3))}, "senders": [0, 1], "receivers": [1, 0]}
    return GraphExample(**usual | changes)


@pytest.mark.parametrize(
    "changes, words",
    [
        ({"receivers": [1, 2]}, "receivers name the node 2.*0 to 1"),
        ({"senders": [0, -1]}, "senders name the node -1"),
        ({"senders": [0.0, 1.0]}, "senders are a list of integers.*float64"),
        ({"senders": [[0, 1], [1, 0]]}, r"senders.*\(2, 2\)"),
        ({"receivers": [1]}, r"each edge.*'receivers': \(1,\)"),
        ({"edges": {"e": [1]}}, r"each edge.*'e': \(1,\)"),
        ({"nodes": {"x": [1, 2], "y": 3}}, r"each node.*'y': \(\)"),
        ({"nodes": {"x": np.ones((0, 3))}}, "one or more nodes"),
        ({"nodes": {"x": ["C", "H"]}}, "'x' must hold numbers"),
        ({"nodes": np.ones((2, 3))}, "nodes are a dict"),
        ({"nodes": {"x": [[1], [2, 3]]}}, "'x' differ in length"),
        ({"nodes": {"x": np.ones((2, 4))}}, r"Graph 1.*'x' as 2 of shape \(4,\).*\(3,\)"),
        ({"edges": {"e": [1, 2]}}, r"edges of graph 1.*\['e'\]"),
    ],
)
def test_bad_graphs(changes, words):
    with pytest.raises(DataError, match=words):
        GraphPacker()([pair(), pair(**changes)])


def test_other_mistakes():
    for name in ("x", "senders"):
        with pytest.raises(DataError, match=f"two arrays called '{name}'"):
            GraphPacker()([pair(globals={name: 1})])
    with pytest.raises(DataError, match=r"Example 1.*dict.*GraphExample"):
        GraphPacker()([pair(), {}])
    with pytest.raises(ArgumentError, match=r"Unknown target 'y'.*x"):
        GraphPacker("y")([pair()])
    with pytest.raises(ArgumentError, match="list of one or more graphs"):
        GraphPacker().pack(pair())
    with pytest.raises(ArgumentError, match=r"begins with \(1, 16\).*\(2, 8\)"):
        GraphPacker().unpack(np.ones((2, 8)), [pair()], "nodes")
    with pytest.raises(DataError, match="collate_fn"):
        np.asarray(next(iter(DataLoader([pair(), pair()], 2))))


def test_a_model_of_forces_is_saved_and_loaded(tmp_path):
    packer, graphs = GraphPacker(TARGETS), molecules(9)
    model = kd.Model(x := packer.inputs(graphs[0]), potential(x, batch_dims=1))
    model.save(tmp_path / "model.safetensors")
    results = []
    for each in (model, kd.load_model(tmp_path / "model.safetensors")):
        each.compile(device="numpy")
        results.append(each.predict(packer.pack(graphs), verbose=0))
    assert_close(*results)


def test_metrics_leave_the_padding_out():
    packer, graphs = GraphPacker(TARGETS), molecules(13)
    model = kd.Model(x := packer.inputs(graphs[0], "float64"), potential(x, batch_dims=1))
    model.compile(loss="mse", metrics=["mae"], device="numpy")
    logs = model.evaluate(DataLoader(graphs, 9, collate_fn=packer), verbose=0, return_dict=True)
    predicted = model.predict(packer.pack(graphs), verbose=0)
    for name, part in zip(TARGETS, ("globals", "nodes"), strict=True):
        pairs = zip(packer.unpack(predicted[name], graphs, part), graphs, strict=True)
        errors = np.concatenate([got - getattr(graph, part)[name] for got, graph in pairs])
        assert logs[f"{name}_mae"] == pytest.approx(np.abs(errors).mean())


def test_a_model_of_forces_is_exported(tmp_path):
    pytest.importorskip("onnxruntime")
    from tests.onnx.exporting.running import exported

    packer, graphs = GraphPacker(TARGETS), molecules(9)
    x = packer.inputs(graphs[0], "float64")
    y = list(potential(x, batch_dims=1).values())
    batch = list(packer.pack(graphs).values())
    expected = kd.Session(device="numpy").run(y, dict(zip(x.values(), batch, strict=True)))
    assert_close(exported(kd.Model(list(x.values()), y), tmp_path)(*batch), expected)
