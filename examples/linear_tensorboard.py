"""A TensorFlow 1 script that learns y = 2x as A·x + b, and logs its progress for TensorBoard.

    python examples/linear_tensorboard.py
    tensorboard --logdir runs/linear

A tends to twice the identity, so det A tends to 8, and b to zero.
"""

import argparse

import numpy as np

import kelpdist as kd
import kelpdist.compat.v1 as tf

parser = argparse.ArgumentParser(description="Learn y = 2x, and log it for TensorBoard.")
parser.add_argument("--steps", type=int, default=500)
parser.add_argument("--logdir", default="runs/linear")
args = parser.parse_args()

x = tf.placeholder(tf.float32, [3, 1], name="x")
y = tf.placeholder(tf.float32, [3, 1], name="y")
with tf.name_scope("model"):
    A = tf.Variable(tf.random_normal([3, 3]), name="A")
    b = tf.Variable(tf.random_normal([3, 1]), name="b")
    prediction = tf.matmul(A, x) + b
with tf.name_scope("error"):
    loss = tf.reduce_sum(tf.square(prediction - y))

det_A, norm_b = tf.matrix_determinant(A), tf.norm(b)
tf.summary.scalar("det_A", det_A)
tf.summary.scalar("norm_b", norm_b)
tf.summary.scalar("loss", loss)
summaries = tf.summary.merge_all()

with tf.Session() as sess:
    sess.run(tf.global_variables_initializer())
    # The graph stays open, so an optimizer can join it after the first run.
    train = tf.train.GradientDescentOptimizer(0.02).minimize(loss)

    random = np.random.default_rng(0)
    with tf.summary.FileWriter(args.logdir, sess.graph) as writer:
        for step in range(args.steps):
            point = random.normal(size=(3, 1))
            _, summary = sess.run([train, summaries], {x: point, y: 2 * point})
            writer.add_summary(summary, step)

    kd.print(f"det A = {det_A.eval():.4f}, |b| = {norm_b.eval():.4f}; events are in {args.logdir}")
