"""A network with two inputs reads a digit from its upper and its lower half.

    python examples/branching.py

One branch serves both halves: calling a layer or a model twice shares its weights.
"""

import numpy as np

import kelpdist as kd
from kelpdist import layers

branch = kd.Sequential(
    [
        layers.Flatten(),
        layers.Dense(64, use_bias=False),
        layers.BatchNormalization(momentum=0.9),
        layers.ReLU(),
    ],
    name="branch",
)
upper, lower = kd.Input([14, 28, 1]), kd.Input([14, 28, 1])
joined = layers.Concatenate()([branch(upper), branch(lower)])
refined = layers.Dense(128, "relu", kernel_regularizer=kd.regularizers.L2(1e-4))(joined)
logits = layers.Dense(10)(layers.Add()([joined, refined]))
model = kd.Model([upper, lower], logits)
model.summary()

(images, labels), (test_images, test_labels) = kd.data.load_mnist_sample(flatten=False)
loss = kd.losses.SparseCategoricalCrossentropy(from_logits=True)
model.compile(kd.optimizers.Adam(0.003), loss, metrics=["accuracy"])
model.fit(np.split(images, 2, axis=1), labels, batch_size=100, epochs=3, verbose=2)

_, accuracy = model.evaluate(np.split(test_images, 2, axis=1), test_labels, batch_size=500)
kd.print(f"test accuracy {accuracy:.3f}")
