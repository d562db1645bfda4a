"""Whole scripts in the style of the classic tutorials, as functions of a ``tf`` module."""

import functools

import numpy as np


def data(rows, features, classes):
    random = np.random.RandomState(0)
    inputs = random.randn(rows, features).astype("float32")
    return inputs, (inputs @ random.randn(features, classes)).argmax(1)


def weights(*shape):
    return np.random.RandomState(shape).uniform(-0.5, 0.5, shape).astype("float32")


def linear_regression(tf, **session_options):
    """Placeholders without a shape, and one example a step."""
    xs = np.linspace(3, 11, 9)
    ys = 0.25 * xs + 0.8 + 0.1 * np.sin(5 * xs)
    X, Y = tf.placeholder("float"), tf.placeholder("float")
    W, b = tf.Variable(0.7, name="weight"), tf.Variable(-0.3, name="bias")
    cost = tf.reduce_sum(tf.pow(tf.add(tf.multiply(X, W), b) - Y, 2)) / (2 * len(xs))
    optimizer = tf.train.GradientDescentOptimizer(0.01).minimize(cost)
    with tf.Session(**session_options) as sess:
        sess.run(tf.global_variables_initializer())
        for x, y in [*zip(xs, ys, strict=True)] * 3:
            sess.run(optimizer, feed_dict={X: x, Y: y})
        return [cost.eval({X: xs, Y: ys}), W.eval(sess), b.eval()]


def logistic_regression(tf, **session_options):
    images, labels = data(50, 6, 3)
    sess = tf.InteractiveSession(**session_options)
    x, y_ = tf.placeholder(tf.float32, [None, 6]), tf.placeholder(tf.float32, [None, 3])
    W, b = tf.Variable(tf.zeros([6, 3])), tf.Variable(tf.zeros([3]))
    y = tf.nn.softmax(tf.matmul(x, W) + b)
    cross_entropy = tf.reduce_mean(-tf.reduce_sum(y_ * tf.log(y), reduction_indices=[1]))
    train_step = tf.train.GradientDescentOptimizer(0.5).minimize(cross_entropy)
    accuracy = tf.reduce_mean(tf.cast(tf.equal(tf.argmax(y, 1), tf.argmax(y_, 1)), tf.float32))
    tf.initialize_all_variables().run()
    for start in [*range(0, 50, 10)] * 2:
        rows = slice(start, start + 10)
        train_step.run({x: images[rows], y_: np.eye(3)[labels[rows]]})
    results = [accuracy.eval({x: images, y_: np.eye(3)[labels]}), W.eval(), b.eval()]
    sess.close()
    return results


def perceptron(tf, keep=1.0, **session_options):
    """The random numbers differ from TensorFlow's, so its results hold for ``keep=1`` only."""
    images, labels = data(23, 6, 3)
    x, y = tf.placeholder(tf.float32, [None, 6]), tf.placeholder(tf.int64, [None])
    keep_prob = tf.placeholder(tf.float32)

    def layer(inputs, units, name):
        with tf.variable_scope(name, regularizer=lambda w: 0.01 * tf.nn.l2_loss(w)):
            shape = [inputs.get_shape().as_list()[1], units]
            w = tf.get_variable("w", shape, initializer=tf.constant_initializer(weights(*shape)))
            b = tf.Variable(tf.constant(0.1, shape=[units]), name="b")
            return tf.nn.bias_add(tf.matmul(inputs, w), b)

    logits = layer(tf.nn.dropout(tf.nn.relu(layer(x, 8, "hidden")), keep_prob), 3, "output")
    errors = tf.nn.sparse_softmax_cross_entropy_with_logits(labels=y, logits=logits)
    loss = tf.reduce_mean(errors) + tf.add_n(tf.get_collection(tf.GraphKeys.REGULARIZATION_LOSSES))
    step = tf.train.get_or_create_global_step()
    train = tf.train.AdamOptimizer(0.02).minimize(loss, step)
    config = tf.ConfigProto(allow_soft_placement=True)
    config.gpu_options.allow_growth = True
    with tf.Session(config=config, **session_options) as sess:
        sess.run(tf.global_variables_initializer())
        feeds = {x: images, y: labels, keep_prob: keep}
        losses = [sess.run([train, loss], feeds)[1] for _ in range(10)]
        trained = sess.run([logits, *tf.trainable_variables()], {**feeds, keep_prob: 1.0})
        return [np.array(losses), tf.train.global_step(sess, step), *trained]


def deep_mnist(tf, **session_options):
    """The network of "Deep MNIST for Experts", narrower and with fixed initial weights."""
    images, labels = data(12, 784, 10)
    x, y_ = tf.placeholder(tf.float32, [None, 784]), tf.placeholder(tf.float32, [None, 10])
    keep_prob = tf.placeholder(tf.float32)

    def variables(*shape):
        return tf.Variable(0.4 * weights(*shape)), tf.Variable(tf.constant(0.1, shape=shape[-1:]))

    def convolve_and_pool(h, W, b):
        h = tf.nn.relu(tf.nn.conv2d(h, W, strides=[1, 1, 1, 1], padding="SAME") + b)
        return tf.nn.max_pool(h, ksize=[1, 2, 2, 1], strides=[1, 2, 2, 1], padding="SAME")

    W_conv1, b_conv1 = variables(5, 5, 1, 2)
    h_pool1 = convolve_and_pool(tf.reshape(x, [-1, 28, 28, 1]), W_conv1, b_conv1)
    h_pool2 = convolve_and_pool(h_pool1, *variables(5, 5, 2, 4))
    (W_fc1, b_fc1), (W_fc2, b_fc2) = variables(7 * 7 * 4, 16), variables(16, 10)
    h_fc1 = tf.nn.relu(tf.matmul(tf.reshape(h_pool2, [-1, 7 * 7 * 4]), W_fc1) + b_fc1)
    y_conv = tf.matmul(tf.nn.dropout(h_fc1, keep_prob), W_fc2) + b_fc2
    loss = tf.reduce_mean(tf.nn.softmax_cross_entropy_with_logits(labels=y_, logits=y_conv))
    train_step = tf.train.AdamOptimizer(1e-3).minimize(loss)
    with tf.Session(**session_options) as sess:
        sess.run(tf.global_variables_initializer())
        feeds = {x: images, y_: np.eye(10)[labels], keep_prob: 1.0}
        losses = [sess.run([train_step, loss], feeds)[1] for _ in range(5)]
        return [np.array(losses), *sess.run([y_conv, W_conv1, b_conv1], feeds)]


def ten_steps(make_optimizer, tf, **session_options):
    """A table that is looked up, clipping, a decaying rate, and gradients near Adam's epsilon."""
    ids, target = tf.placeholder(tf.int32, [None]), tf.placeholder(tf.float32, [None, 2])
    table, w = tf.Variable(weights(9, 3)), tf.Variable(weights(3, 2))
    faint, unused = tf.Variable(weights(2)), tf.Variable(1.0)
    hidden = tf.tanh(tf.nn.embedding_lookup(table, ids))
    loss = tf.reduce_sum(tf.square(tf.matmul(hidden, w) - target)) + 1e-8 * tf.reduce_sum(faint)
    step = tf.Variable(0, False, name="global_step")
    optimizer = make_optimizer(tf.train, tf.train.exponential_decay(0.1, step, 4, 0.5, True))
    gradients, variables = zip(*optimizer.compute_gradients(loss), strict=True)
    assert variables == (table, w, faint, unused)
    clipped, _ = tf.clip_by_global_norm(gradients, 1.5)
    train = optimizer.apply_gradients(zip(clipped, variables, strict=True), step)
    random = np.random.RandomState(1)
    with tf.Session(**session_options) as sess:
        sess.run(tf.global_variables_initializer())
        for _ in range(10):
            sess.run(train, {ids: random.permutation(9)[:5], target: random.randn(5, 2)})
        return sess.run([*variables, step])


OPTIMIZERS = {
    "gradient_descent": lambda train, rate: train.GradientDescentOptimizer(rate),
    "momentum": lambda train, rate: train.MomentumOptimizer(rate, 0.9),
    "nesterov": lambda train, rate: train.MomentumOptimizer(rate, 0.8, use_nesterov=True),
    "adam": lambda train, rate: train.AdamOptimizer(rate),
    "adagrad": lambda train, rate: train.AdagradOptimizer(rate),
    "adadelta": lambda train, rate: train.AdadeltaOptimizer(10 * rate, 0.9, 1e-3),
    "rmsprop": lambda train, rate: train.RMSPropOptimizer(rate),
    "centered_rmsprop": lambda train, rate: train.RMSPropOptimizer(
        rate, 0.8, 0.5, 0.01, False, True
    ),
}


def schedules(tf, **session_options):
    step = tf.placeholder(tf.int64, [])
    rates = [
        tf.train.piecewise_constant(step, [2, 5], [1.0, 0.5, 0.1]),
        tf.train.polynomial_decay(0.1, step, 6),
        tf.train.polynomial_decay(tf.constant(0.1), step, 3, 0.01, 2.0, cycle=True),
        tf.train.cosine_decay(0.1, step, 6, alpha=0.2),
    ]
    with tf.Session(**session_options) as sess:
        by_step = [sess.run(rates, {step: number}) for number in range(9)]
    return [np.array(column) for column in zip(*by_step, strict=True)]


def custom_gradients(tf, **session_options):
    """Gradients that are not the true ones, for two inputs, two outputs and two variables."""
    x, y = tf.placeholder(tf.float32, [None, 3]), tf.placeholder(tf.float32, [None, 3])
    w, b = tf.Variable(weights(3), name="w"), tf.Variable(-weights(3), name="b")

    @tf.custom_gradient
    def mix(x, y):
        product = x * y * w

        def gradient(first, second, variables=None):
            both = tf.clip_by_value(first + second, -0.5, 0.5)
            own = [tf.reduce_sum(both * x, 0), tf.reduce_sum(first * product, 0)]
            return (both * y, second), own

        return (product, x - y + b), gradient

    first, second = mix(x, y)
    losses = tf.reduce_sum(tf.sin(first) + first * second), tf.reduce_sum(tf.square(first))
    found = [g for loss in losses for g in tf.gradients(loss, [x, y, w, b])]
    with tf.Session(**session_options) as sess:
        sess.run(tf.global_variables_initializer())
        return sess.run([first, second, *found], {x: data(7, 3, 2)[0], y: weights(7, 3)})


SCRIPTS = {
    "linear_regression": linear_regression,
    "logistic_regression": logistic_regression,
    "perceptron": perceptron,
    "schedules": schedules,
    "custom_gradients": custom_gradients,
    "deep_mnist": deep_mnist,
    **{name: functools.partial(ten_steps, make) for name, make in OPTIMIZERS.items()},
}
