"""What TensorFlow cannot be the oracle for: refusals, and what this layer adds or leaves out."""

import importlib
import re

import numpy as np
import pytest

import kelpdist as kd
import kelpdist.compat.v1 as tf
from kelpdist.errors import ArgumentError, GraphError, ShapeError, UnsupportedError
from tests.support import jobs

MODULES = ["", ".contrib", ".contrib.layers", ".initializers", ".linalg", ".math", ".nn"]
MODULES += [".random", ".summary", ".train", ".layers", ".losses", ".metrics", ".nn.rnn_cell"]
MODULES += [".app", ".compat", ".flags", ".gfile", ".logging", ".contrib.opt", ".contrib.rnn"]


@pytest.fixture(autouse=True)
def reference_device(monkeypatch):
    monkeypatch.setenv("KELPDIST_DEVICE", "numpy")


@pytest.mark.parametrize("path", MODULES)
def test_an_unsupported_name_says_so(path):
    module = importlib.import_module(tf.__name__ + path)
    assert all(hasattr(module, name) for name in module.__all__)
    with pytest.raises(AttributeError, match=re.escape(f"tf{path}.FIFOQueue is not supported")):
        _ = module.FIFOQueue


def test_a_misspelt_name_gets_a_suggestion():
    with pytest.raises(AttributeError, match="Did you mean 'AdamOptimizer'"):
        _ = tf.train.AdamOptimiser


@pytest.mark.parametrize(
    ("name", "advice"),
    [("enable_eager_execution", "no eager mode"), ("estimator", "no estimators")],
)
def test_what_stays_out_says_what_to_do(name, advice):
    with pytest.raises(AttributeError, match=advice):
        getattr(tf, name)


def read_after_assignment(_):
    count = tf.Variable(0)
    with tf.control_dependencies([count.assign_add(1)]):
        return tf.identity(count)


def counted(row):
    with tf.control_dependencies([tf.Variable(0).assign_add(1)]):
        return tf.identity(row)


REFUSED = {
    "constraint": lambda x: tf.Variable(1.0, constraint=tf.abs),
    "validate_shape": lambda x: tf.assign(tf.Variable(1.0), x, validate_shape=False),
    "a variable of shape": lambda x: tf.Variable([1.0], shape=[None]),
    "outside GraphKeys.GLOBAL_VARIABLES": lambda x: tf.Variable(1.0, collections=["own"]),
    "partitioner": lambda x: tf.get_variable("v", [2], partitioner=len),
    "custom_getter": lambda x: tf.variable_scope("s", custom_getter=len),
    "trainable variables": lambda x: tf.add_to_collection(tf.GraphKeys.TRAINABLE_VARIABLES, x),
    "channels_first": lambda x: tf.layers.conv1d(x[None], 1, 1, data_format="channels_first"),
    "kernel_constraint": lambda x: tf.layers.dense(x, 1, kernel_constraint=tf.abs),
    "renorm": lambda x: tf.layers.batch_normalization(x, renorm=True),
    "unique": lambda x: tf.nn.log_uniform_candidate_sampler([[0]], 1, 2, False, 5),
    "after a control input has assigned": read_after_assignment,
    "within a loop": lambda x: tf.map_fn(counted, x),
    "only the data decides": lambda x: tf.while_loop(lambda v: v[0, 0] < 9, lambda v: v + 1, [x]),
    "while_loop whose length": lambda x: tf.while_loop(lambda i: i < 9, lambda i: i * 2, [1]),
    "within a branch": lambda x: tf.cond(True, lambda: tf.Variable(0).initializer, tf.no_op),
    "argument input_shape": lambda x: tf.layers.Dense(1, input_shape=[3]),
    "depends on the data": lambda x: tf.where(x > 0),
    "tensor as axis": lambda x: tf.reduce_sum(x, tf.rank(x) - 1),
    "tensor as beta1": lambda x: tf.train.AdamOptimizer(beta1=tf.placeholder(tf.float32)),
    "matrix norm ord=2": lambda x: tf.norm(x, 2, (0, 1)),
    "output_type": lambda x: tf.matmul(x, x, output_type=tf.float64),
    "NCHW": lambda x: tf.nn.max_pool(x, 2, 2, "SAME", "NCHW"),
    "shards": lambda x: tf.nn.embedding_lookup([x, x], [0]),
    "the target": lambda x: tf.Session("another machine"),
    "run_metadata": lambda x: tf.Session().run(x, run_metadata=object()),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_an_argument_that_would_change_the_result_is_refused(cause):
    with pytest.raises(UnsupportedError, match=rf"At test_limits.py:\d+: .*{cause}.*not supported"):
        REFUSED[cause](tf.placeholder(tf.float32, [None, 3]))


MISTAKES = {
    "one of axis and reduction_indices": lambda x: tf.reduce_sum(x, 0, reduction_indices=1),
    "one of keep_prob and rate": lambda x: tf.nn.dropout(x, 0.5, rate=0.5),
    "filters is missing": lambda x: tf.nn.conv2d(x, strides=1, padding="SAME"),
    "needs keep_prob or rate": lambda x: tf.nn.dropout(x),
    "keep_prob must be above 0": lambda x: tf.nn.dropout(x, 0),
    "does not fit the shape": lambda x: tf.constant([1, 2, 3], shape=[2]),
    "use where_v2": lambda x: tf.where(x > 0, x, 0.0),
    "must be the same": lambda x: tf.nn.bias_add(x, [1.0]),
    "For one-hot labels": lambda x: tf.nn.sparse_softmax_cross_entropy_with_logits([[0, 1, 0]], x),
    "needs labels= and logits=": lambda x: tf.nn.softmax_cross_entropy_with_logits(logits=x),
    r"concat\(values, axis\)": lambda x: tf.concat(1, [x, x]),
    "last axis of known size": lambda x: tf.layers.dense(x.T, 1),
    "kernel_size must be": lambda x: tf.layers.conv1d(x[None], 1, [1, 1]),
    "as many axes": lambda x: tf.losses.mean_squared_error(x, x, x[:, 0]),
    "Reshape one of them": lambda x: tf.metrics.accuracy(x, x[:, :2]),
    "use tf.nn.dynamic_rnn": lambda x: tf.nn.static_rnn(tf.nn.rnn_cell.GRUCell(1), x),
    "use tf.nn.static_rnn": lambda x: tf.nn.dynamic_rnn(tf.nn.rnn_cell.GRUCell(1), [x, x]),
    "pass a dtype": lambda x: tf.nn.static_rnn(tf.nn.rnn_cell.GRUCell(1), [x]),
    "expected a recurrent cell": lambda x: tf.nn.static_rnn(tf.nn.rnn_cell.GRUCell, [x]),
    r"state is \(c, h\)": lambda x: tf.nn.rnn_cell.BasicLSTMCell(3)(x, x),
    "a cell of its own": lambda x: tf.nn.static_rnn(
        tf.nn.rnn_cell.MultiRNNCell([tf.nn.rnn_cell.GRUCell(2)] * 2), [x], dtype=tf.float32
    ),
    "cond takes two functions": lambda x: tf.cond(True, x, x),
    "equally many tensors": lambda x: tf.cond(True, lambda: [x, x], lambda: x),
    "branches of cond differ in shape": lambda x: tf.cond(True, lambda: x, lambda: x[:, :1]),
    "after its body differ in shape": lambda x: tf.while_loop(
        lambda i, v: i < 2, lambda i, v: (i + 1, tf.concat([v, v], 1)), [0, x]
    ),
    "Dense: missing a required argument": lambda x: tf.layers.Dense(),
    r"\(None, 4\) must be the same": lambda x: x.set_shape([None, 4]),
    "Write graph=": lambda x: tf.Session(x.graph),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named(message):
    with pytest.raises((ArgumentError, ShapeError), match=message):
        MISTAKES[message](tf.placeholder(tf.float32, [None, 3]))


def test_a_tensor_from_within_a_loop_cannot_be_fetched():
    x = tf.placeholder(tf.float32, [3, None, 2])
    tf.map_fn(lambda step: tf.layers.batch_normalization(step, training=True), x)
    with pytest.raises(GraphError, match="within a step of a loop"):
        tf.Session().run(tf.get_collection(tf.GraphKeys.UPDATE_OPS), {x: np.ones((3, 2, 2))})


def test_a_shape_that_was_set_is_checked_and_saved(tmp_path):
    x = tf.placeholder(tf.float32, [None, None])
    (doubled := 2 * x).set_shape([None, 3])
    kd.Model(x, tf.unstack(doubled, axis=1)[2]).save(tmp_path / "model")
    loaded = kd.load_model(tmp_path / "model")
    assert loaded.predict(np.eye(3)).tolist() == [0, 0, 2]
    with pytest.raises(ShapeError, match=r"\(2, 2\) and \(None, 3\)"):
        tf.Session().run(doubled, {x: np.eye(2)})


def test_ops_that_were_rewired_read_what_a_train_step_has_assigned():
    class Counting(kd.Model):
        def train_step(self, x):
            self.count.assign_add(1.0)
            (tiled := self.count * tf.ones_like(x[:, 0])).set_shape([2])
            return {"set": tiled, "chosen": tf.cond(x[0, 0] > 0, lambda: 3 * self.count, lambda: 0)}

    model = Counting()
    model.count = kd.Variable(0.0)
    model.compile()
    assert model.fit(np.ones((2, 1)), verbose=0).history == {"set": [1], "chosen": [3]}


def test_interactive_sessions_close_in_any_order():
    graph = tf.Graph()
    first, second = tf.InteractiveSession(graph=graph), tf.InteractiveSession()
    assert tf.get_default_graph() is graph
    first.close()
    assert tf.get_default_graph() is not graph
    assert tf.get_default_session() is second
    second.close()
    with pytest.raises(GraphError, match="no default session"):
        tf.constant(1).eval()


def test_a_seed_belongs_to_its_graph_and_does_not_repeat_weights():
    def weights(seed):
        with tf.Graph().as_default():
            drawn = []
            for name in "ab":
                tf.set_random_seed(seed)
                drawn.append(tf.get_variable(name, [3]).numpy().tolist())
            return drawn

    unseeded = weights(None)
    assert weights(1) == weights(1) != weights(2)
    assert weights(1)[0] != weights(1)[1]
    assert weights(None) == unseeded


@pytest.mark.parametrize("uniform", [True, False])
def test_xavier_weights_have_glorots_variance(uniform):
    w = tf.Variable(tf.contrib.layers.xavier_initializer(uniform)([100, 300])).numpy()
    assert w.var() == pytest.approx(2 / 400, rel=0.03)
    assert (np.abs(w).max() <= (6 / 400) ** 0.5) == uniform


def test_kelpdists_own_layers_are_trained_too():
    x = tf.placeholder(tf.float32, [None, 1])
    dense = kd.layers.Dense(1, use_bias=False, kernel_initializer="ones")
    train = tf.train.GradientDescentOptimizer(0.25).minimize(tf.reduce_sum(dense(x)))
    with tf.device("/cpu:0"), tf.Session() as sess:
        sess.run(train, {x: [[2]]})
    assert dense.kernel.numpy() == 0.5


def test_a_script_under_mpirun_matches_tensorflow_and_writes_one_event_file(tmp_path):
    source = """
        import kelpdist.compat.v1 as tf
        from tests.compat import oracle, script_programs
        from tests.support.ranks import assert_close

        tf.disable_v2_behavior()
        tf.disable_eager_execution()
        assert_close(script_programs.perceptron(tf), oracle.recorded_arrays("script perceptron"))
        tf.summary.FileWriter("log", tf.get_default_graph(), flush_secs=5).close()
    """
    jobs.run_script(source, tmp_path, ranks=2)
    (events,) = (tmp_path / "log").iterdir()
    assert b"hidden/w" in events.read_bytes()


def test_a_saver_covers_the_variables_made_before_it(tmp_path):
    early, step = tf.Variable(1.0), tf.train.get_or_create_global_step()
    saver, late = tf.train.Saver(max_to_keep=1), tf.Variable(1.0)
    with tf.Session() as sess:
        assert tf.train.get_checkpoint_state(tmp_path) is None
        path = saver.save(sess, str(tmp_path / "model.ckpt"), global_step=step)
        sess.run([early.assign(2.0), late.assign(2.0)])
        saver.restore(sess, tf.train.get_checkpoint_state(tmp_path).model_checkpoint_path)
        assert sess.run([early, late]) == [1, 2]
    assert path == tf.train.latest_checkpoint(tmp_path) == str(tmp_path / "model.ckpt-0")
