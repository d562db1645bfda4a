"""RigL (Evci et al., 2020): a network that is sparse throughout its training, and rewires itself.

python examples/rigl.py
mpirun -n 4 python examples/rigl.py
"""

import argparse
import itertools

import numpy as np

import kelpdist as kd

WIDTHS, STEPS_BETWEEN_REWIRING, FIRST_SHARE = (784, 100, 10), 25, 0.3


def largest(scores, count):
    """Ones where the scores are among the ``count`` largest. That may be a tensor."""
    order = kd.argsort(scores.reshape(-1), direction="DESCENDING")
    places = kd.scatter_nd(order[:, None], kd.range(kd.shape(order)[0]), kd.shape(order))
    return kd.cast(places < count, scores.dtype).reshape(kd.shape(scores))


class SparseDense:
    def __init__(self, inputs, units, density, random):
        self.count = round(density * inputs * units)
        mask = random.permutation(inputs * units).reshape(inputs, units) < self.count
        weights = random.normal(0, (density * inputs) ** -0.5, mask.shape) * mask
        self.mask = kd.Variable(mask.astype("float32"), trainable=False)
        self.weights, self.bias = (
            kd.Variable(weights.astype("float32")),
            kd.Variable(kd.zeros([units])),
        )
        self.kernel = self.weights * self.mask

    def rewire(self, loss, share):
        """Drop the weakest connections, and grow as many where the gradient is largest."""
        (gradient,) = kd.gradients(loss, self.kernel)  # Also that of the missing connections.
        moved = kd.cast(share * self.count, "int32")
        kept = largest(kd.where(self.mask > 0, kd.abs(self.weights), -1), self.count - moved)
        grown = largest(kd.where(kept > 0, -1, kd.abs(gradient)), moved)
        mask = kept + grown
        # A new connection starts from 0, so it does not disturb what was learned.
        return kd.assign(self.mask, mask), kd.assign(self.weights, self.kernel * mask)


def train(options, rewires):
    (images, labels), (test_images, test_labels) = kd.data.load_mnist_sample()
    x, y = kd.placeholder("float32", [None, 784]), kd.placeholder("int64", [None])
    share, random = kd.placeholder("float32", []), np.random.default_rng(0)
    first = SparseDense(*WIDTHS[:2], options.density, random)
    last = SparseDense(*WIDTHS[1:], 0.3, random)
    logits = kd.activations.relu(x @ first.kernel + first.bias) @ last.kernel + last.bias
    loss = kd.losses.softmax_cross_entropy(y, logits).mean()
    descend = kd.optimizers.SGD(0.5).minimize(loss)
    rewire = [layer.rewire(loss, share) for layer in (first, last)]

    loader = kd.data.DataLoader(kd.data.ArrayDataset(images, labels), 100, shuffle=True)
    batches = itertools.chain.from_iterable(itertools.repeat(loader))
    with kd.Session(strict=True) as sess:
        for step, (xs, ys) in enumerate(itertools.islice(batches, options.steps), 1):
            progress = step / (0.75 * options.steps)  # The last quarter keeps its wiring.
            if rewires and step % STEPS_BETWEEN_REWIRING == 0 and progress < 1:
                fading = FIRST_SHARE * (1 + np.cos(np.pi * progress)) / 2
                sess.run(rewire, {x: xs, y: ys, share: fading})
            else:
                sess.run(descend, {x: xs, y: ys})
        right = sess.run(logits, {x: test_images}).argmax(1) == test_labels
        return int(sess.run(first.mask.sum() + last.mask.sum())), right.mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=1200)
    parser.add_argument("--density", type=float, default=0.01, help="of the first layer")
    options = parser.parse_args()
    for name, rewires in (("fixed wiring", False), ("RigL", True)):
        with kd.Graph().as_default():
            connections, accuracy = train(options, rewires)
        kd.print(f"{name}: {connections} connections, test accuracy {accuracy:.3f}")


if __name__ == "__main__":
    main()
