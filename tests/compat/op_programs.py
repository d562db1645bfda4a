"""One-line uses of each op, as functions of a ``tf`` module and of one fed (4, 3) matrix."""

import numpy as np

X = np.float32([[0.5, -1.5, 2.5], [0, 7, -0.25], [1.5, 1.5, -3], [-2, 0.75, 0.125]])
ROWS = np.array([True, False, False, True])
SQUARE = np.float32([[2, 1, 0], [-1, 3, 1], [0.5, 0, 1]])
INTS = np.int32([[7, -7, 3], [-2, 5, 9]])
CLASSES = [2, 0, 1, 1]

# fmt: off
UNARY = [
    "abs", "asinh", "atan", "ceil", "cos", "cosh", "erf", "exp", "expm1", "floor", "identity",
    "log_sigmoid", "negative", "round", "sigmoid", "sign", "sin", "sinh", "square",
    "stop_gradient", "tanh",
]
UNARY_ON_FRACTIONS = ["acos", "asin", "atanh", "log", "log1p", "reciprocal", "rsqrt", "sqrt", "tan"]
BINARY = [
    "add", "div", "divide", "equal", "floordiv", "floormod", "greater", "greater_equal", "less",
    "less_equal", "maximum", "minimum", "mod", "multiply", "not_equal", "squared_difference",
    "subtract", "truediv",
]
ACTIVATIONS = [
    "elu", "leaky_relu", "log_softmax", "relu", "relu6", "selu", "sigmoid", "softmax", "softplus",
    "softsign", "swish", "tanh",
]
# fmt: on
REDUCTIONS = [f"reduce_{how}" for how in ("logsumexp", "max", "mean", "min", "prod", "sum")]


def cube(tf, x):
    return tf.reshape(x, [-1, 3, 2])


def one_hot(tf):
    return tf.one_hot(CLASSES, 3)


def picture(tf, x):
    """Two images of 5 by 4 pixels and 2 channels, some of whose pixels are equal."""
    return tf.reshape(tf.gather(tf.reshape(x, [-1]), np.arange(80) ** 2 // 7 % 12), [2, 5, 4, 2])


def kernel(*shape):
    return np.sin(np.arange(np.prod(shape), dtype="float32")).reshape(shape)


def wavy(shape, dtype=None, partition_info=None):
    return kernel(*shape)


WAVY = {"kernel_initializer": wavy, "bias_initializer": wavy}
SAMPLE = np.int64([3, 0]), np.float32([[0.2, 0.5], [0.3, 0.5]]), np.float32([0.2, 0.9])

CASES = {
    "unary": lambda tf, x: [getattr(tf, name)(x) for name in UNARY],
    "unary_on_fractions": lambda tf, x: [
        *(getattr(tf, name)(x / 12 + 0.3) for name in UNARY_ON_FRACTIONS),
        tf.acosh(x + 5),
    ],
    "binary": lambda tf, x: [getattr(tf, name)(x, [1.5, -2, 4]) for name in BINARY],
    "binary_on_integers": lambda tf, x: [getattr(tf, name)(INTS, [2, 2, -4]) for name in BINARY],
    "operators": lambda tf, x: [2 - x, 1 / (x + 9), (x + 4) ** 1.5, -x % 2, x @ SQUARE, X * x],
    "integers": lambda tf, x: [tf.round(INTS), tf.pow(INTS, 3), tf.reduce_mean(-INTS, 0)],
    "logic": lambda tf, x: [
        *(f(x > 0, x < 1) for f in (tf.logical_and, tf.logical_or, tf.logical_xor)),
        *(f([0, np.inf, -np.inf, np.nan]) for f in (tf.is_finite, tf.is_inf, tf.is_nan)),
        tf.logical_not(x > 0),
        tf.reduce_all(x > -1, reduction_indices=0),
        tf.reduce_any(x > 2, 1, keep_dims=True),
    ],
    "reductions": lambda tf, x: [
        getattr(tf, name)(x, **arguments)
        for name in REDUCTIONS
        for arguments in ({}, {"reduction_indices": [1], "keep_dims": True}, {"axis": []})
    ],
    "spread": lambda tf, x: [tf.math.reduce_std(x, 0), tf.math.reduce_variance(x, -1, True)],
    "positions": lambda tf, x: [
        tf.argmax(x),
        tf.argmax(x, dimension=1),
        tf.argmin(x, tf.constant(1), output_type=tf.int32),
    ],
    "casts": lambda tf, x: [
        *(f(x) for f in (tf.to_int32, tf.to_int64, tf.to_double)),
        tf.to_float(INTS),
        tf.cast(x > 0, "float"),
        tf.cast(x, tf.bool),
    ],
    "constants": lambda tf, x: [
        tf.constant(0.1, shape=[2, 2]),
        tf.constant([1, 2, 3, 4, 5, 6], tf.float64, [2, 3]),
        tf.constant([1, 2], shape=[2, 2]),
        tf.convert_to_tensor([x[0, 0], 2]),
        tf.placeholder_with_default(0.5, []),
    ],
    "filled": lambda tf, x: [
        tf.zeros([tf.shape(x)[0], 2]),
        tf.ones(3, tf.int64),
        tf.fill([2], 7),
        tf.zeros_like(x, tf.int32),
        tf.ones_like(x),
        tf.range(1, tf.shape(x)[0]),
        tf.range(0, 1, 0.25),
        tf.eye(tf.shape(x)[0], 2, [2]),
        tf.one_hot([1, -1], 3, 5, 2, axis=0),
        tf.broadcast_to(x[0], [2, 3]),
    ],
    "shapes": lambda tf, x: [
        tf.shape(x),
        tf.size(x, out_type=tf.int64),
        tf.rank(x),
        tf.expand_dims(x, dim=1),
        tf.squeeze(x[:, :1, tf.newaxis], squeeze_dims=[2]),
        tf.squeeze(x[:1], []),
        tf.transpose(cube(tf, x), [2, 0, 1]),
        tf.ensure_shape(x, [4, None]),
    ],
    "joining": lambda tf, x: [
        tf.concat([x, x * 2], -1),
        tf.stack([x, -x], 1),
        tf.tile(x, [2, 2]),
        *tf.unstack(x, axis=1),
        *tf.split(x, 2),
        *tf.split(x, [1, -1], 1),
    ],
    "indexing": lambda tf, x: [
        x[-1],
        x[::-2, 1:],
        x[..., tf.constant(2)],
        tf.slice(x, [1, 0], [-1, 2]),
        tf.slice(x, [1, 0], tf.constant([-1, 2])),
        tf.slice(x, [0, 1], [tf.shape(x)[0] - 1, -1]),
        tf.reverse(x, [1]),
        tf.gather(x, [3, 3, 0]),
        tf.gather(x, [[2], [0]], None, "picked", 1),
    ],
    "where": lambda tf, x: [
        tf.where(x > 0, x, x * x),
        tf.where(ROWS, x, -x),
        tf.where(ROWS[:3], x[:3], SQUARE),
        tf.where(ROWS[:3], tf.placeholder_with_default(SQUARE, None), -SQUARE),
        tf.where(ROWS[:2], cube(tf, x), -cube(tf, x)),
        tf.where_v2(ROWS[:3], x, 0.0),
    ],
    "matrices": lambda tf, x: [
        tf.matmul(x, x, True),
        tf.matmul(x, SQUARE, adjoint_b=True),
        tf.matrix_determinant(x[:3]),
        tf.matrix_inverse(x[:3], adjoint=True),
        tf.matrix_transpose(cube(tf, x)),
        tf.trace(cube(tf, x)),
        tf.add_n([x, x, x]),
    ],
    "norms": lambda tf, x: [
        tf.norm(x),
        tf.norm(x * 0),
        tf.norm(x, 3, 1, keep_dims=True),
        *(tf.norm(x, order, axis) for order in (1, np.inf) for axis in (0, (0, 1), (1, 0))),
        tf.norm(cube(tf, x), "fro", [-2, -1]),
        tf.nn.l2_normalize(x, dim=1),
        tf.nn.l2_loss(x),
    ],
    "clipping": lambda tf, x: [
        tf.clip_by_value(x, -1.5, 1.5),
        tf.clip_by_norm(x, 3, axes=[1]),
        *tf.clip_by_global_norm([x, None, x[0]], 2.0)[0][::2],
        *tf.clip_by_global_norm([x], 100.0)[0],
        *tf.clip_by_global_norm([x], 2.0, use_norm=tf.constant(8.0))[0],
        *tf.clip_by_global_norm([x], np.inf)[0],
        *tf.clip_by_global_norm([[1.0, np.inf]], 2.0)[0],
        tf.global_norm([x, x]),
    ],
    "activations": lambda tf, x: [
        *(getattr(tf.nn, name)(x) for name in ACTIVATIONS),
        tf.nn.softmax(x, dim=0),
        tf.nn.log_softmax(x, 0),
        tf.nn.leaky_relu(x, 0.01),
    ],
    "biases": lambda tf, x: [
        tf.nn.bias_add(x, x[0]),
        tf.nn.bias_add(cube(tf, x), x[1], "NCHW"),
        tf.nn.xw_plus_b(x, SQUARE, x[2]),
    ],
    "embedding": lambda tf, x: [
        tf.nn.embedding_lookup(x, [[3, 0], [0, 1]]),
        tf.nn.embedding_lookup([x], [[3, 0], [0, 1]], max_norm=2.5),
    ],
    "moments": lambda tf, x: [
        *tf.nn.moments(cube(tf, x), [0, 2]),
        *tf.nn.moments(x, [1], keep_dims=True),
        tf.nn.batch_normalization(x, *tf.nn.moments(x, [0]), x[0], x[1], 1e-3),
        tf.nn.batch_normalization(x, 1.0, 4.0, None, None, 1e-3),
    ],
    "cross_entropies": lambda tf, x: [
        tf.nn.softmax_cross_entropy_with_logits(labels=one_hot(tf), logits=x),
        tf.nn.softmax_cross_entropy_with_logits(labels=tf.nn.softmax(-x), logits=x),
        tf.nn.softmax_cross_entropy_with_logits(labels=tf.nn.softmax(-x, 0), logits=x, dim=0),
        tf.nn.softmax_cross_entropy_with_logits_v2(tf.nn.softmax(-x), x),
        tf.nn.sparse_softmax_cross_entropy_with_logits(labels=CLASSES, logits=x),
        tf.nn.sigmoid_cross_entropy_with_logits(labels=one_hot(tf), logits=x),
    ],
    "convolution": lambda tf, x: [
        tf.nn.conv2d(p := picture(tf, x), kernel(2, 3, 2, 1), [1, 2, 2, 1], "SAME"),
        tf.nn.conv2d(p, filters=kernel(2, 2, 2, 1), strides=1, padding="VALID", dilations=2),
        tf.nn.conv2d(p, kernel(3, 3, 2, 1), [2, 3], [[0, 0], [2, 0], [1, 1], [0, 0]]),
        tf.nn.conv2d(kernel(1, 3, 3, 2), tf.reshape(x, [3, 1, 2, 2]), [1, 1, 1, 1], "SAME"),
        tf.nn.conv2d_transpose(p[:1, :2, :2], kernel(3, 2, 1, 2), [1, 4, 3, 1], [1, 2, 2, 1]),
        tf.nn.conv2d_transpose(p[:1, :2, :1], kernel(2, 2, 1, 2), [1, 5, 2, 1], 2, "VALID"),
        tf.nn.conv1d(p[0], kernel(3, 2, 1), 2, "SAME"),
        tf.nn.conv1d(input=p[1], filters=kernel(2, 2, 1), padding="VALID", dilations=[1, 2, 1]),
    ],
    "pooling": lambda tf, x: [
        pool(picture(tf, x), *geometry)
        for pool in (tf.nn.max_pool, tf.nn.avg_pool)
        for geometry in (([1, 3, 3, 1], [1, 2, 2, 1], "SAME"), (2, [2, 3], "VALID"))
    ],
    "pad": lambda tf, x: [
        tf.pad(x, tf.constant([[1, 0], [0, 2]]), constant_values=3),
        *(tf.pad(x, [[0, 1], [2, 1]], mode) for mode in ("CONSTANT", "reflect", "SYMMETRIC")),
    ],
    "gradients": lambda tf, x: [
        *tf.gradients(x * x, x, X),
        *tf.gradients(tf.square(x), [x, tf.ones(2)], unconnected_gradients="zero"),
        *tf.gradients((y := x * 2) * x, x, stop_gradients=y),
    ],
    "contractions": lambda tf, x: [
        tf.einsum("bi,ij,bj->b", x, tf.constant(SQUARE), x),
        tf.tensordot(cube(tf, x), x, [[1], [1]]),
        tf.matrix_solve(SQUARE + x[:3] / 9, x[1:, :2], adjoint=True),
        tf.cholesky(tf.matmul(x, x, True)),
        tf.scalar_mul(2, x),
        tf.atan2(x, x[::-1]),
    ],
    "bands": lambda tf, x: [
        tf.matrix_band_part(x, -1, 0),
        tf.linalg.band_part(x, 1, -1),
        tf.diag(x[0]),
        tf.diag_part(x[1:]),
    ],
    "orders": lambda tf, x: [
        *tf.nn.top_k(x, 2),
        tf.sort(x, 0, "DESCENDING"),
        tf.argsort(x),
        tf.cumsum(x, 1, True, True),
        tf.roll(x, [1, -4], [0, 1]),
        tf.arg_min(x, 0),
        tf.arg_max(x, 1, tf.int32),
        tf.nn.in_top_k(x, CLASSES, 1),
    ],
    "coordinates": lambda tf, x: [
        tf.gather(x, CLASSES, batch_dims=1),
        tf.gather_nd(x, [[3, 0], [1, 2]]),
        tf.scatter_nd([[1], [0], [1], [1]], x, [3, 3]),
        tf.unsorted_segment_sum(x, CLASSES, 4),
        tf.unsorted_segment_mean(x, CLASSES, 4),
        tf.math.unsorted_segment_max(x, CLASSES, 3),
    ],
    "counts": lambda tf, x: [
        tf.count_nonzero(x, 0),
        tf.nn.zero_fraction(x),
        tf.sequence_mask(CLASSES, 3),
        tf.linspace(-1.0, 2.0, 4),
        tf.linspace(1.0, 2.0, 1),
        tf.linspace(x[0, :2], 1.0, 3, axis=-1),
        tf.reshape(x, [-1, 2 * x.get_shape()[1].value]),
        tf.reshape(x, [-1, cube(tf, x).get_shape()[1:].num_elements()])[:1],
        tf.pad(x[:1], [[0, 0], [tf.shape(x)[0] - 3, 0]]),
    ],
    "loops": lambda tf, x: [
        tf.scan(lambda total, row: tf.tanh(total) + row, x),
        tf.scan(lambda total, row: total * row[0], x, tf.ones(2), reverse=True),
        tf.foldl(lambda total, row: total / 2 + row, x),
        tf.foldr(lambda total, row: total / 2 + row, x, x[0]),
        *tf.map_fn(lambda row: (row[0] * row, tf.argmax(row)), x, (tf.float32, tf.int64)),
    ],
    "more_convolutions": lambda tf, x: [
        tf.nn.conv3d(v := picture(tf, x)[None], kernel(2, 2, 3, 2, 1), [1, 2, 3, 2, 1], "SAME"),
        tf.nn.conv3d_transpose(v[:, :1, :1, :1], kernel(2, 1, 2, 1, 2), [1, 2, 2, 2, 1], 2),
        tf.nn.max_pool3d(v + kernel(2, 5, 4, 2), 2, [1, 1, 4, 2, 1], "VALID"),
        tf.nn.avg_pool3d(v, 3, 3, "SAME"),
        tf.nn.max_pool2d(p := v[0, :1], 2, 3, "SAME"),
        tf.nn.atrous_conv2d(p, kernel(2, 2, 2, 1), 2, "VALID"),
        tf.nn.depthwise_conv2d(p, kernel(3, 3, 2, 2), [1, 2, 2, 1], "VALID"),
        tf.nn.separable_conv2d(p, kernel(2, 2, 2, 2), kernel(1, 1, 4, 1), [1] * 4, "VALID", [3, 3]),
        tf.nn.lrn(x[None, None], 1, 2, 0.1, 0.75),
    ],
    "layers": lambda tf, x: [
        tf.layers.conv1d(
            (p := picture(tf, x))[0, :2], 1, 2, 1, "causal", "channels_last", 2, **WAVY
        ),
        tf.layers.conv2d(p, 1, 2, dilation_rate=3, activation="relu", **WAVY),
        tf.layers.conv2d_transpose(p[:1, :2, :1], 1, [1, 3], 2, **WAVY),
        tf.layers.conv3d(p[None], 1, 2, 3, "SAME", **WAVY),
        tf.layers.conv3d_transpose(p[None, :1, :1, :2], 1, 2, (1, 1, 2), **WAVY),
        tf.layers.separable_conv2d(
            p, 1, 3, 2, depth_multiplier=2, depthwise_initializer=wavy, pointwise_initializer=wavy
        ),
        tf.layers.max_pooling1d(p[0, :2], 3, 2, "same"),
        tf.layers.average_pooling1d(p[0, :2], 2, 2),
        tf.layers.max_pooling3d((p + kernel(2, 5, 4, 2))[None], 2, 3),
        tf.layers.average_pooling3d(p[None], (1, 5, 2), 2),
        tf.layers.batch_normalization(cube(tf, x), [1, 2], gamma_initializer=wavy, training=True),
    ],
    "weighted_losses": lambda tf, x: [
        *(
            tf.losses.absolute_difference(one_hot(tf), x, [[2, 0, 1]], reduction=how)
            for name, how in sorted(vars(tf.losses.Reduction).items())
            if name.isupper()
        ),
        tf.losses.mean_squared_error(one_hot(tf), x, 0),
        tf.losses.huber_loss(one_hot(tf), x, 3, delta=2),
        tf.losses.log_loss(one_hot(tf), tf.sigmoid(x / 3)),
        tf.losses.hinge_loss(one_hot(tf), x),
        tf.losses.cosine_distance(one_hot(tf), x, axis=1),
        tf.losses.sigmoid_cross_entropy(one_hot(tf), x, label_smoothing=0.2),
        tf.losses.softmax_cross_entropy(one_hot(tf), x, [1, 0, 2, 1], 0.3),
        tf.losses.sparse_softmax_cross_entropy(tf.constant(CLASSES)[:, None], x, X[:, :1] ** 2),
        tf.nn.weighted_cross_entropy_with_logits(one_hot(tf), x + 0.1, np.float32([2, 1, 0.5])),
    ],
    "sampled_losses": lambda tf, x: [
        loss(*(x * x / 9, x[:, 0], tf.constant(INTS % 4)[:, :2], x[2:] / 3), 2, 4, 2, SAMPLE, hits)
        for loss in (tf.nn.nce_loss, tf.nn.sampled_softmax_loss)
        for hits in (False, True)
    ],
    "decay": lambda tf, x: [
        tf.train.exponential_decay(0.1, step, 4, 0.5, staircase)
        for step in (0, 7, 8)
        for staircase in (False, True)
    ],
}


def evaluate(case, tf, **session_options):
    """Each result of the case, and then the gradient for ``x`` of a weighted sum of each."""
    x = tf.placeholder(tf.float32, [None, 3])
    results = list(case(tf, x))
    gradients = []
    for result in results:
        if result.dtype == tf.float32:
            weights = tf.reshape(tf.cos(tf.to_float(tf.range(tf.size(result)))), tf.shape(result))
            (gradient,) = tf.gradients(result * weights, x, unconnected_gradients="zero")
            gradients.append(tf.convert_to_tensor(gradient))
    with tf.Session(**session_options) as sess:
        sess.run(tf.global_variables_initializer())
        return sess.run(results + gradients, {x: X})
