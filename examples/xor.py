"""One small network with three outputs learns XOR, AND and OR at once.

python examples/xor.py
"""

import numpy as np

import kelpdist as kd
from kelpdist import layers

pairs = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
a, b = pairs.T
truth = {"xor": a ^ b, "and": a & b, "or": a | b}

bits = kd.Input([2])
hidden = layers.Dense(8, "tanh")(bits)
model = kd.Model(bits, {gate: layers.Dense(1, "sigmoid")(hidden) for gate in truth})

# Each output gets this loss and this metric, and the sum of the losses is minimized.
model.compile(kd.optimizers.Adam(0.05), "binary_crossentropy", metrics=["accuracy"])
model.fit(pairs, truth, batch_size=4, epochs=100, verbose=0)

scores, answers = model.evaluate(pairs, truth, return_dict=True), model.predict(pairs)
for gate in truth:
    shown = " ".join(f"{answer:.2f}" for answer in answers[gate][:, 0])
    kd.print(f"{gate:>3} of 00 01 10 11: {shown}   accuracy {scores[f'{gate}_accuracy']:.2f}")
