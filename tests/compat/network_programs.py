"""Networks in the style of the classic tutorials, as functions of a ``tf`` module."""

import zlib

import numpy as np

from tests.compat.script_programs import data


def begin(tf, sess):
    """Initial values follow from the names, so a variable of another name changes the results."""
    sess.run([tf.global_variables_initializer(), tf.local_variables_initializer()])
    for variable in tf.trainable_variables():
        random = np.random.RandomState(zlib.crc32(variable.op.name.encode()))
        shape = variable.get_shape().as_list()
        start = sess.run(variable) if len(shape) == 1 and "bias" in variable.op.name else 0
        variable.load(start + random.uniform(-0.5, 0.5, shape), sess)


def layers_cnn(tf, **session_options):
    """One network to train and one to test, with batch normalization, a penalty and a metric."""
    images, labels = data(11, 64, 3)
    x, y = tf.placeholder(tf.float32, [None, 64]), tf.placeholder(tf.int32, [None])

    def network(reuse, training):
        with tf.variable_scope("net", reuse=reuse):
            h = tf.layers.conv2d(tf.reshape(x, [-1, 8, 8, 1]), 3, 3, use_bias=False)
            h = tf.nn.relu(tf.layers.batch_normalization(h, momentum=0.5, training=training))
            h = tf.layers.max_pooling2d(h, 2, 2)
            h = tf.layers.conv2d(h, 2, (2, 2), padding="same", activation=tf.tanh)
            h = tf.layers.dense(tf.contrib.layers.flatten(h), 5, use_bias=False)
            h = tf.layers.batch_normalization(h, momentum=0.5, training=training)
            h = tf.layers.dropout(h, 0.0 if training else 0.5, training=training)
            return tf.layers.dense(h, 3, kernel_regularizer=lambda w: 0.1 * tf.nn.l2_loss(w))

    tf.losses.sparse_softmax_cross_entropy(y, network(False, True))
    loss, logits = tf.losses.get_total_loss(), network(True, False)
    with tf.control_dependencies(tf.get_collection(tf.GraphKeys.UPDATE_OPS)):
        train = tf.train.MomentumOptimizer(0.1, 0.9).minimize(loss)
    accuracy, count_in = tf.metrics.accuracy(y, tf.argmax(logits, 1))
    with tf.Session(**session_options) as sess:
        begin(tf, sess)
        sess.run(loss, {x: 9 * images, y: labels})  # Without the update ops, the averages stay.
        losses = [sess.run([train, loss], {x: images, y: labels})[1] for _ in range(4)]
        for rows in (slice(4), slice(4, None)):
            sess.run(count_in, {x: images[rows], y: labels[rows]})
        averages = tf.global_variables(".*moving")
        return [np.array(losses), *sess.run([accuracy, logits, *averages], {x: images})]


def dcgan(tf, **session_options):
    """The discriminator runs twice a step, and each player trains its own scope's variables."""
    z, real = tf.placeholder(tf.float32, [None, 3]), tf.placeholder(tf.float32, [None, 6, 6, 1])
    training = tf.placeholder(tf.bool)

    def normalized(h):
        return tf.nn.leaky_relu(tf.layers.batch_normalization(h, momentum=0.7, training=training))

    def discriminate(images):
        with tf.variable_scope("discriminator", reuse=tf.AUTO_REUSE):
            h = normalized(tf.layers.conv2d(images, 2, 3, 2, "same", use_bias=False))
            h = tf.layers.average_pooling2d(h, 2, 1)
            return tf.layers.dense(tf.layers.flatten(h), 1, name="verdict")

    with tf.variable_scope("generator"):
        h = tf.reshape(tf.layers.dense(z, 8, tf.tanh), [-1, 2, 2, 2])
        h = normalized(tf.layers.conv2d_transpose(h, 2, 2, use_bias=False))
        fake = tf.layers.conv2d_transpose(h, 1, 4, 2, "same", activation=tf.tanh)
    on_real, on_fake = discriminate(real), discriminate(fake)

    def error(logits, wanted):
        return tf.losses.sigmoid_cross_entropy(wanted * tf.ones_like(logits), logits)

    losses = {"discriminator": error(on_real, 0.9) + error(on_fake, 0.0)}
    losses["generator"] = error(on_fake, 1.0)
    steps = []
    for player, loss in losses.items():
        with tf.control_dependencies(tf.get_collection(tf.GraphKeys.UPDATE_OPS, player)):
            optimizer = tf.train.AdamOptimizer(0.01, beta1=0.5)
            steps.append([optimizer.minimize(loss, var_list=tf.trainable_variables(player)), loss])
    pictures, noise = np.tanh(data(7, 36, 2)[0]).reshape(7, 6, 6, 1), data(7, 3, 2)[0]
    with tf.Session(**session_options) as sess:
        begin(tf, sess)
        seen = [sess.run(step, {z: noise, real: pictures, training: True})[1] for step in steps * 3]
        return [np.array(seen), sess.run(fake, {z: noise[:2], training: False})]


def _classify_sequences(tf, summarize, session_options):
    sequences, labels = data(7, 12, 3)
    x, lengths = tf.placeholder(tf.float32, [None, 4, 3]), tf.placeholder(tf.int32, [None])
    logits = tf.layers.dense(summarize(x, lengths), 3)
    y = tf.placeholder(tf.float32, [None, 3])
    loss = tf.losses.softmax_cross_entropy(y, logits)
    train = tf.train.GradientDescentOptimizer(0.5).minimize(loss)
    feeds = {x: sequences.reshape(7, 4, 3), lengths: [4, 1, 3, 0, 2, 4, 3], y: np.eye(3)[labels]}
    with tf.Session(**session_options) as sess:
        begin(tf, sess)
        losses, values = zip(
            *(sess.run([train, loss, logits], feeds)[1:] for _ in range(4)), strict=True
        )
        return [np.array(losses), values[-1]]


def static_rnn(tf, **session_options):
    def last_output(x, _):
        cell = tf.contrib.rnn.BasicLSTMCell(4, forget_bias=1.0)
        return tf.contrib.rnn.static_rnn(cell, tf.unstack(x, 4, 1), dtype=tf.float32)[0][-1]

    return _classify_sequences(tf, last_output, session_options)


def static_bidirectional_rnn(tf, **session_options):
    def outputs_and_states(x, lengths):
        cells = tf.contrib.rnn.BasicLSTMCell(2), tf.contrib.rnn.GRUCell(3)
        outputs, ahead, behind = tf.contrib.rnn.static_bidirectional_rnn(
            *cells, tf.unstack(x, axis=1), dtype=tf.float32, sequence_length=lengths
        )
        return tf.concat([*outputs, ahead.c, behind], 1)

    return _classify_sequences(tf, outputs_and_states, session_options)


def bidirectional_dynamic_rnn(tf, **session_options):
    """A cell of the program's own in one direction, and all of an LSTM's options in the other."""
    cells = tf.nn.rnn_cell

    class LeakyCell(cells.RNNCell):
        state_size = output_size = 3

        def call(self, inputs, state):
            rate = tf.sigmoid(tf.get_variable("rate", [3]))
            new = tf.layers.dense(tf.concat([inputs, state], 1), 3, tf.tanh)
            return new, rate * state + (1 - rate) * new

    def outputs_and_states(x, lengths):
        lstm = cells.LSTMCell(4, True, 0.4, num_proj=2, proj_clip=0.1, state_is_tuple=False)
        own = cells.ResidualWrapper(LeakyCell())
        outputs, states = tf.nn.bidirectional_dynamic_rnn(own, lstm, x, lengths, dtype=tf.float32)
        return tf.concat([tf.layers.flatten(tf.concat(outputs, 2)), *states], 1)

    return _classify_sequences(tf, outputs_and_states, session_options)


def character_model(tf, **session_options):
    """A stack of cells, whose state is fed from one window of the text to the next."""
    cells, text = tf.nn.rnn_cell, np.random.RandomState(0).randint(5, size=(6, 10))
    x, y = tf.placeholder(tf.int32, [None, None]), tf.placeholder(tf.int32, [None, None])
    keep = tf.placeholder_with_default(1.0, [])
    stack = cells.BasicLSTMCell(3), cells.BasicRNNCell(2)
    cell = cells.MultiRNNCell([cells.DropoutWrapper(each, output_keep_prob=keep) for each in stack])
    initial = cell.zero_state(tf.shape(x)[0], tf.float32)
    vectors = tf.nn.embedding_lookup(tf.get_variable("embedding", [5, 3]), x)
    outputs, final = tf.nn.dynamic_rnn(cell, vectors, initial_state=initial)
    loss = tf.losses.sparse_softmax_cross_entropy(y, tf.layers.dense(outputs, 5))
    train = tf.train.AdagradOptimizer(0.3).minimize(loss)
    with tf.Session(**session_options) as sess:
        begin(tf, sess)
        state, losses = sess.run(initial, {x: text}), []
        for at in (0, 3, 6):
            feeds = {x: text[:, at : at + 3], y: text[:, at + 1 : at + 4], initial: state}
            _, value, state = sess.run([train, loss, final], feeds)
            losses.append(value)
        return [np.array(losses), state[0].c, state[0].h, state[1]]


def word2vec(tf, **session_options):
    """Skip-grams. The noise words are fed, since the random numbers differ from TensorFlow's."""
    random = np.random.RandomState(0)
    words, contexts = tf.placeholder(tf.int32, [None]), tf.placeholder(tf.int32, [None, 1])
    noise = tf.placeholder(tf.int64, [3])
    embeddings, weights = tf.get_variable("embeddings", [12, 4]), tf.get_variable("nce", [12, 4])
    biases = tf.Variable(tf.zeros([12]), name="biases")
    sample = noise, 1 / tf.to_float(contexts + 2), 1 / tf.to_float(noise + 2)
    inputs = tf.nn.embedding_lookup(embeddings, words)
    loss = tf.reduce_mean(tf.nn.nce_loss(weights, biases, contexts, inputs, 3, 12, 1, sample))
    train = tf.train.GradientDescentOptimizer(1.0).minimize(loss)
    unit = embeddings / tf.sqrt(tf.reduce_sum(tf.square(embeddings), 1, keep_dims=True))
    nearest = tf.nn.top_k(tf.matmul(unit[:2], unit, transpose_b=True), 4)
    with tf.Session(**session_options) as sess:
        begin(tf, sess)
        losses = []
        for pairs in random.randint(12, size=(6, 8, 2)):
            feeds = {words: pairs[:, 0], contexts: pairs[:, 1:], noise: random.permutation(12)[:3]}
            losses.append(sess.run([train, loss], feeds)[1])
        return [np.array(losses), *sess.run([*nearest, biases])]


def pinn(tf, **session_options):
    """The heat equation, by Adam and then L-BFGS.

    L-BFGS trains the last layer alone. That loss has one minimum, so any line search must find it.
    """
    x, t = tf.placeholder(tf.float64, [None, 1]), tf.placeholder(tf.float64, [None, 1])

    def solution(x, t):
        with tf.variable_scope("net", reuse=tf.AUTO_REUSE):
            hidden = tf.layers.dense(4 * tf.concat([x, t], 1), 6, tf.tanh)
            return tf.layers.dense(tf.layers.dense(hidden, 4, tf.tanh), 1, name="last")

    u = solution(x, t)
    u_x, u_t = tf.gradients(u, [x, t])
    residual = u_t - 0.1 * tf.gradients(u_x, x)[0]
    loss = tf.reduce_mean(tf.square(residual) + tf.square(solution(x, 0 * t) - tf.sin(np.pi * x)))
    last = tf.trainable_variables("net/last")
    loss += 0.01 * tf.add_n([tf.nn.l2_loss(each) for each in last])
    adam = tf.train.AdamOptimizer(0.01).minimize(loss)
    options = {"maxiter": 500, "maxfun": 500, "maxcor": 50, "maxls": 50, "ftol": 0, "gtol": 1e-9}
    lbfgs = tf.contrib.opt.ScipyOptimizerInterface(loss, last, method="L-BFGS-B", options=options)
    points = np.random.RandomState(0).uniform(size=(2, 13, 1))
    feeds, seen = {x: points[0], t: points[1]}, []
    with tf.Session(**session_options) as sess:
        begin(tf, sess)
        losses = [sess.run([adam, loss], feeds)[1] for _ in range(5)]
        lbfgs.minimize(sess, feed_dict=feeds, fetches=[loss], loss_callback=seen.append)
        results = [losses, seen[0], min(seen), *sess.run([u, *last], feeds)]
    return [np.float32(each) for each in results]


def averaged_weights(tf, **session_options):
    inputs, labels = data(9, 3, 2)
    x, y = tf.placeholder(tf.float32, [None, 3]), tf.placeholder(tf.float32, [None])
    loss = tf.losses.mean_squared_error(y, tf.layers.dense(x, 1)[:, 0])
    step = tf.train.get_or_create_global_step()
    averages = tf.train.ExponentialMovingAverage(0.3, step)
    with tf.control_dependencies([tf.train.GradientDescentOptimizer(0.2).minimize(loss, step)]):
        train = averages.apply([*tf.trainable_variables(), loss])
    with tf.Session(**session_options) as sess:
        begin(tf, sess)
        for variable in tf.trainable_variables():
            averages.average(variable).load(sess.run(variable), sess)
        for _ in range(4):
            sess.run(train, {x: inputs, y: labels})
        return sess.run([averages.average(each) for each in (*tf.trainable_variables(), loss)])


def streaming_metrics(tf, **session_options):
    y, p, w = (tf.placeholder(tf.float32, [None, 2]) for _ in range(3))
    names = "accuracy precision recall mean_absolute_error mean_squared_error"
    pairs = [getattr(tf.metrics, name)(y, p, w[:, :1]) for name in names.split()]
    pairs += [tf.metrics.root_mean_squared_error(y, p), tf.metrics.mean(p[:, 0], w[:, :1])]
    values, updates = zip(*pairs, strict=True)
    with tf.Session(**session_options) as sess:
        begin(tf, sess)
        results = [sess.run(values)]
        for batch in np.random.RandomState(0).randint(3, size=(2, 3, 7, 2)):
            results.append(sess.run(updates, {y: batch[0], p: batch[1], w: batch[2]}))
        results.append(sess.run(values))
        sess.run(tf.local_variables_initializer())
        return [np.array([*results, sess.run(values)])]


def conditional_normalization(tf, **session_options):
    """Batch normalization as it was written before ``tf.layers``, and layers as objects."""
    images, labels = data(7, 16, 3)
    x, y, training = map(tf.placeholder, (tf.float32, tf.int32, tf.bool))
    x.set_shape([None, 16]), y.set_shape([None])
    h = tf.reshape(x, [-1, tf.shape(x)[1] // 4, 4, 1])
    h.set_shape([None, 4, 4, 1])
    h = tf.layers.Conv2D(2, 2, use_bias=False)(h)
    moments, averages = tf.nn.moments(h, [0, 1, 2]), tf.train.ExponentialMovingAverage(0.5)

    def with_update():
        with tf.control_dependencies([averages.apply(list(moments))]):
            return [tf.identity(each) for each in moments]

    mean, variance = tf.cond(training, with_update, lambda: list(map(averages.average, moments)))
    h = tf.nn.batch_normalization(h, mean, variance, None, None, 0.1)
    h = tf.layers.Flatten()(tf.layers.MaxPooling2D(2, 1).apply(h))
    shared, normalize = tf.layers.Dense(8, tf.tanh), tf.layers.BatchNormalization(momentum=0.5)
    h = tf.layers.Dropout(0.5)(normalize(shared(shared(h)), training=training))
    loss = tf.losses.sparse_softmax_cross_entropy(y, tf.layers.dense(h, 3))
    with tf.control_dependencies(tf.get_collection(tf.GraphKeys.UPDATE_OPS)):
        train = tf.train.GradientDescentOptimizer(0.1).minimize(loss)
    with tf.Session(**session_options) as sess:
        begin(tf, sess)
        runs = [([train, loss], True), ([loss], False)] * 3
        losses = [sess.run(run, {x: images, y: labels, training: flag})[-1] for run, flag in runs]
        state = [*map(averages.average, moments), shared.kernel, *normalize.variables]
        return [np.array(losses), *sess.run(state)]


def loops_and_branches(tf, **session_options):
    """Euler steps that a counter bounds, and a branch with a NaN derivative when not taken."""
    inputs, _ = data(7, 3, 2)
    x, steps = tf.placeholder(tf.float32, [None, 3]), tf.placeholder(tf.int32, [])
    w, taken = tf.get_variable("w", [3, 3]), tf.Variable(0, False)
    _, u = tf.while_loop(
        lambda i, u: i < steps, lambda i, u: (i + 2, u + 0.3 * tf.tanh(tf.matmul(u, w))), [1, x]
    )
    halved = tf.while_loop(
        lambda v: tf.reduce_sum(v * v) > 0.1, lambda v: v / 2, [w], maximum_iterations=9
    )
    offset = tf.reduce_mean(u * u) - tf.cast(steps, tf.float32) / 2

    def root():
        with tf.control_dependencies([tf.assign_add(taken, 1)]):
            return tf.sqrt(offset)

    loss = tf.cond(offset > 0, root, lambda: -offset) + tf.reduce_sum(halved)
    train = tf.train.GradientDescentOptimizer(0.1).minimize(loss)
    with tf.Session(**session_options) as sess:
        begin(tf, sess)
        losses = [sess.run([train, loss], {x: inputs, steps: n})[1] for n in (0, 6, 1, 5, 2)]
        return [np.array(losses), *sess.run([w, taken])]


NETWORKS = {
    program.__name__: program
    for program in (
        *(layers_cnn, dcgan, static_rnn, static_bidirectional_rnn, bidirectional_dynamic_rnn),
        *(character_model, word2vec, pinn, averaged_weights, streaming_metrics),
        *(conditional_normalization, loops_and_branches),
    )
}
