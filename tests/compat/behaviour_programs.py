"""Programs whose results are names, flags and rounded statistics, as functions of ``tf``."""

import numpy as np


def names(items):
    return [item.op.name for item in items]


def refuses(function, *arguments, **options):
    try:
        function(*arguments, **options)
    except ValueError:
        return True
    return False


def scope_names(tf):
    with tf.name_scope("ops"), tf.variable_scope("outer") as outer:
        made = [tf.get_variable("v", []), tf.Variable(0.0, name="v"), tf.add(1, 2, name="sum")]
    with tf.variable_scope("outer"), tf.variable_scope("inner"):
        made += [tf.get_variable("v", []), tf.add(1, 2, name="sum")]
        with tf.variable_scope(outer):
            made += [tf.get_variable("w", []), tf.add(1, 2, name="sum")]
    for reuse in (False, True):
        with tf.variable_scope("net", reuse=reuse):
            for _ in range(2):
                with tf.variable_scope(None, default_name="layer"):
                    made.append(tf.get_variable("w", [1]))
    with tf.variable_scope("quiet", auxiliary_name_scope=False), tf.name_scope(None, "default"):
        made += [tf.get_variable("v", []), tf.placeholder(tf.float32), tf.constant(1)]
    return [names(made), outer.name, outer.original_name_scope]


def sharing(tf):
    with tf.variable_scope("a") as scope:
        v = tf.get_variable("v", [2])
        seen = [refuses(tf.get_variable, "v", [2]), refuses(tf.get_variable, "no_shape")]
        seen.append(refuses(tf.get_variable, "both", [1], initializer=[1.0]))
        with tf.variable_scope("b"):
            inner = tf.get_variable("v", [2])
    with tf.variable_scope(scope, reuse=True):
        seen += [tf.get_variable("v") is v, refuses(tf.get_variable, "new", [2])]
        seen += [refuses(tf.get_variable, "v", [3]), refuses(tf.get_variable, "v", [2], tf.int32)]
        with tf.variable_scope("b", reuse=False):
            seen.append(tf.get_variable("v") is inner)
    with tf.variable_scope("a", reuse=tf.AUTO_REUSE):
        seen += [tf.get_variable("v") is v, tf.get_variable("new", [2]) is tf.get_variable("new")]
    with tf.variable_scope("a"):
        tf.get_variable_scope().reuse_variables()
        seen.append(tf.get_variable("v") is v)
    with tf.Graph().as_default(), tf.variable_scope("a"):
        seen.append(tf.get_variable("v", [2]) is v)
    return [*seen, scope.reuse, tf.get_variable_scope().reuse]


def collections(tf):
    keys = tf.GraphKeys
    with tf.variable_scope("generator"):
        w = tf.get_variable("w", [1], collections=["mine", keys.GLOBAL_VARIABLES])
        tf.get_variable("frozen", [1], trainable=False)
    tf.Variable(0.0, name="critic")
    tf.Variable(0, False, collections=[keys.LOCAL_VARIABLES], name="count")
    tf.train.create_global_step()
    tf.add_to_collections(["mine", "mine"], tf.identity(w, "copy"))
    tf.get_collection("mine").clear()
    found = [
        tf.global_variables(),
        tf.trainable_variables(),
        tf.local_variables(),
        tf.get_collection(keys.TRAINABLE_VARIABLES, "gen"),
        tf.global_variables(".*/w:0"),
        tf.get_collection("mine"),
        tf.get_collection("nothing"),
        [tf.train.get_global_step()],
    ]
    return [*map(names, found), refuses(tf.train.create_global_step)]


def assignment(tf):
    v = tf.Variable([1, 2])
    doubled = tf.Variable(v.initialized_value() * 2)
    steps = [v.assign([5, 6]), v.assign_add([1, 1]), tf.assign_sub(v, [2, 0]), tf.assign(v, -v)]
    with tf.Session() as sess:
        tf.global_variables_initializer().run()
        seen = [sess.run(step).tolist() for step in [doubled, *steps, v.read_value()]]
        v.load([8, 9], sess)
        seen += [sess.run("Variable:0").tolist(), sess.run(tf.group(tf.assign_add(v, [1, 1])))]
        seen.append(v.eval().tolist())
        sess.run(v.initializer)
        return [*seen, v.eval().tolist(), type(sess.run(v[0])).__name__]


def constant_initial_values(tf):
    def own(shape, dtype, partition_info):
        return tf.fill(shape, tf.cast(len(shape), dtype))

    with tf.variable_scope("s", initializer=tf.ones_initializer(), dtype=tf.float64):
        made = [tf.get_variable("inherited", [2])]
    made += [
        tf.get_variable("integers", [2], tf.int32),
        tf.get_variable("class", [2], initializer=tf.zeros_initializer),
        tf.get_variable("short", [2, 2], initializer=tf.constant_initializer([1, 2])),
        tf.get_variable("array", initializer=np.float64([1, 2])),
        tf.get_variable("tensor", initializer=tf.range(3)),
        tf.get_variable("function", [1, 2], initializer=own),
        tf.Variable(tf.constant_initializer(3)([2])),
    ]
    with tf.Session() as sess:
        sess.run(tf.global_variables_initializer())
        return [[value.dtype.name, value.tolist()] for value in sess.run(made)]


def summary_tags(tf):
    x = tf.placeholder(tf.float32, [None, 2, 2, 1])
    with tf.name_scope("net"):
        tf.summary.scalar("mean", tf.reduce_mean(x))
        tf.summary.scalar("mean", tf.reduce_mean(x), family="metrics")
        tf.summary.histogram("pixels", x, collections=["rare"])
    tf.summary.image("input", x, 2)
    merged = [tf.summary.merge_all(), tf.summary.merge_all("rare", name="rare")]
    merged.append(tf.summary.merge_all(scope="net"))
    with tf.Session() as sess:
        messages = sess.run(merged, {x: np.ones((3, 2, 2, 1))})
    if hasattr(tf, "Summary"):
        parse = tf.Summary.FromString
    else:
        from kelpdist.summary.library import tensorboardx

        parse = tensorboardx("proto.summary_pb2").Summary.FromString
    tags = [[[v.tag, v.simple_value] for v in parse(message).value] for message in messages]
    return [*tags, tf.summary.merge_all("nothing")]


def described(variables):
    return [[each.op.name, each.get_shape().as_list(), each.trainable] for each in variables]


def layer_names(tf):
    x, keys, penalty = tf.ones([2, 4, 4, 3]), tf.GraphKeys, tf.nn.l2_loss
    with tf.variable_scope("net", regularizer=penalty):
        tf.layers.dense(tf.layers.dense(x, 3, kernel_regularizer=penalty), 1, trainable=False)
        tf.layers.dense(x, 3, reuse=True, kernel_regularizer=penalty)
    tf.layers.conv2d_transpose(tf.layers.conv2d(x, 2, 1, name="first"), 5, (1, 2))
    tf.layers.separable_conv2d(x, 5, 2, depth_multiplier=2, use_bias=False)
    tf.layers.batch_normalization(x, training=True)
    tf.layers.batch_normalization(x, [1, 3], scale=False)
    tf.layers.batch_normalization(x, training=True, trainable=False)
    tf.metrics.accuracy([1], [1]), tf.metrics.mean(x), tf.metrics.precision([1], [1])
    seen = [refuses(tf.layers.conv2d, x, 2, 1, name="first")]
    seen.append(refuses(tf.layers.dense, x, 1, name="new", reuse=True))
    seen += [len(tf.get_collection(key)) for key in (keys.UPDATE_OPS, keys.REGULARIZATION_LOSSES)]
    return [described(tf.global_variables()), names(tf.local_variables()), seen]


def cell_names(tf):
    cells, x = tf.nn.rnn_cell, tf.ones([2, 2, 3])

    class Old(cells.RNNCell):
        state_size = output_size = 3

        def __init__(self):
            pass

        def __call__(self, inputs, state, scope=None):
            with tf.variable_scope(scope or "old"):
                return inputs, state * tf.get_variable("w", [3])

    def run(cell, scope=None):
        return tf.nn.static_rnn(cell, tf.unstack(x, axis=1), dtype=tf.float32, scope=scope)

    shared, lstm = cells.GRUCell(3), cells.LSTMCell(2, True, num_proj=1, name="own")
    run(cells.MultiRNNCell([shared, shared, Old(), cells.DropoutWrapper(lstm, 0.5)]))
    run(shared, "again"), run(cells.BasicRNNCell(1)), run(cells.BasicRNNCell(1, reuse=True))
    tf.nn.bidirectional_dynamic_rnn(cells.BasicLSTMCell(1), Old(), x, dtype=tf.float32)
    for _ in range(2):
        cells.BasicRNNCell(3)(x[0], x[1])
    seen = [refuses(run, cells.BasicRNNCell(1)), lstm.state_size.c, lstm.state_size.h]
    with tf.Session() as sess:
        sess.run(tf.global_variables_initializer())
        biases = [sess.run(each).tolist() for each in tf.global_variables(".*bias")]
    return [described(tf.global_variables()), names(shared.variables), biases, seen]


def control_inputs(tf):
    a, b = tf.Variable(0), tf.Variable(0)
    outside = tf.add(1, 2)
    with tf.control_dependencies([tf.assign_add(a, 1)]):
        first, made_inside = tf.identity(outside), tf.Variable(5)
        with tf.control_dependencies([tf.assign_add(b, 10)]):
            both = tf.no_op()
    with tf.control_dependencies([both]):
        chained = outside + 1
    with tf.Session() as sess:
        sess.run(tf.global_variables_initializer())
        seen = []
        for fetch in (outside, made_inside, first, [first * 2, first], both, chained):
            sess.run(fetch)
            seen.append([int(each) for each in sess.run([a, b])])
    return seen


def average_names(tf):
    w, _ = tf.Variable(1.0, name="w"), tf.Variable(0, False, name="count")
    averages = tf.train.ExponentialMovingAverage(0.9)
    averages.apply()
    restored = {key: each.op.name for key, each in averages.variables_to_restore().items()}
    return [averages.average_name(w), names(tf.moving_average_variables()), restored]


BEHAVIOURS = [
    layer_names,
    cell_names,
    control_inputs,
    average_names,
    scope_names,
    sharing,
    collections,
    assignment,
    constant_initial_values,
    summary_tags,
]

QUANTILES = [0.02, 0.1, 0.3, 0.45, 0.7, 0.9, 0.98]
# fmt: off
RANDOM_INITIALIZERS = [
    "glorot_normal", "glorot_uniform", "he_normal", "he_uniform", "lecun_normal", "lecun_uniform",
    "orthogonal", "random_normal", "random_uniform", "truncated_normal", "variance_scaling",
]
# fmt: on


def distributions(tf, **session_options):
    """Quantiles of 60,000 draws from each random op and each initializer."""
    tf.set_random_seed(-3)
    shape = [100, 600]
    drawn = {
        "default": tf.get_variable("default", shape),
        "convolution": tf.get_variable("convolution", [5, 5, 20, 120]),
        "whole": tf.get_variable("whole", shape, tf.int32, tf.random_uniform_initializer(-2, 2)),
        "normal": tf.random_normal(shape, 1, 2),
        "truncated": tf.truncated_normal(shape, stddev=0.1),
        "uniform": tf.random.uniform(shape, -1, 3, seed=-1),
        "integers": tf.random_uniform(shape, -2, 2, tf.int32),
        "keep_prob": tf.nn.dropout(tf.ones(shape), 0.8),
        "fed_keep_prob": tf.nn.dropout(tf.ones(shape), tf.placeholder_with_default(0.4, None)),
        "rate": tf.nn.dropout(tf.ones(shape), rate=0.8),
    }
    for name in RANDOM_INITIALIZERS:
        drawn[name] = tf.get_variable(name, shape, initializer=getattr(tf.initializers, name)())
    with tf.Session(**session_options) as sess:
        sess.run(tf.global_variables_initializer())
        return {name: np.quantile(x, QUANTILES).tolist() for name, x in sess.run(drawn).items()}
