"""Synthetic gradients (Jaderberg et al., 2017): each layer learns from a guess of its gradient.

python examples/synthetic_gradients.py
mpirun -n 4 python examples/synthetic_gradients.py
"""

import argparse

import kelpdist as kd
from kelpdist import layers

WIDTH, HIDDEN_LAYERS, CLASSES = 64, 2, 10


def build(images, labels):
    """The logits, and (gradient, variable) pairs of which none has passed through a later layer."""
    pairs, inputs, guess = [], images, None

    def learn(layer, values, weights=None):
        variables = layer.trainable_weights
        pairs.extend(zip(kd.gradients(values, variables, weights), variables, strict=True))

    for depth in range(HIDDEN_LAYERS + 1):
        is_last, earlier_guess = depth == HIDDEN_LAYERS, guess
        layer = layers.Dense(CLASSES) if is_last else layers.Dense(WIDTH, "relu")
        outputs = layer(inputs)
        if is_last:
            (slope,) = kd.gradients(kd.losses.softmax_cross_entropy(labels, outputs), outputs)
        else:
            # It sees the layer's output and the label, and at first it guesses 0.
            guesser = layers.Dense(WIDTH, kernel_initializer="zeros")
            slope = guesser(kd.concat([outputs, kd.one_hot(labels, CLASSES)], 1))
            guess = guesser, slope
        learn(layer, outputs, slope)

        if earlier_guess:  # What this layer hands back is what the one before should have guessed.
            guesser_before, guessed = earlier_guess
            (handed_back,) = kd.gradients(outputs, inputs, slope)
            learn(guesser_before, kd.square(guessed - kd.stop_gradient(handed_back)))
        inputs = outputs
    return outputs, pairs


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--epochs", type=int, default=10)
    epochs = parser.parse_args().epochs

    (images, labels), (test_images, test_labels) = kd.data.load_mnist_sample()
    loader = kd.data.DataLoader(kd.data.ArrayDataset(images, labels), 50, shuffle=True)
    x, y = kd.placeholder("float32", [None, 784]), kd.placeholder("int64", [None])
    logits, pairs = build(x, y)
    train = kd.optimizers.Adam(0.001).apply_gradients(pairs)
    with kd.Session(strict=True) as sess:
        for epoch in range(1, epochs + 1):
            for xs, ys in loader:
                sess.run(train, {x: xs, y: ys})
            right = sess.run(logits, {x: test_images}).argmax(1) == test_labels
            kd.print(f"epoch {epoch}: test accuracy {right.mean():.3f}")


if __name__ == "__main__":
    main()
