"""A SchNet that learns energies and forces of small clusters of atoms, of many sizes.

python examples/interatomic_potential.py
mpirun -n 4 python examples/interatomic_potential.py
"""

import argparse

import numpy as np

import kelpdist as kd
from kelpdist import layers

CUTOFF, GAUSSIANS = 2.0, 24
RADII, DEPTHS = np.array([0.45, 0.5, 0.6]), np.array([0.6, 1.0, 0.8])  # Of three elements.
LATTICE = np.indices((3, 3, 3)).reshape(3, -1).T


def cluster(random):
    """Atoms near the sites of a lattice, held together by a Morse potential that fades out."""
    count = random.integers(3, 16)
    sites = LATTICE[np.argsort(np.linalg.norm(LATTICE - random.uniform(0, 2, 3), axis=1))[:count]]
    positions, species = sites + random.uniform(-0.12, 0.12, (count, 3)), random.choice(3, count)
    apart = np.linalg.norm(positions[:, None] - positions, axis=-1)
    i, j = np.nonzero((apart < CUTOFF) & ~np.eye(count, dtype=bool))

    r, depth = apart[i, j], np.sqrt(DEPTHS[species[i]] * DEPTHS[species[j]])
    decay = np.exp(-1.5 * (r - RADII[species[i]] - RADII[species[j]]))
    morse, slope = depth * (decay**2 - 2 * decay), 3 * depth * (decay - decay**2)
    angle = np.pi * r / CUTOFF
    fade, fade_slope = (1 + np.cos(angle)) / 2, -np.pi / CUTOFF * np.sin(angle) / 2
    pull = (slope * fade + morse * fade_slope) / r
    forces = np.zeros((count, 3))
    np.add.at(forces, i, pull[:, None] * (positions[j] - positions[i]))
    nodes = {"species": species, "positions": positions, "forces": forces}
    return kd.data.GraphExample(nodes, i, j, globals={"energy": [np.sum(morse * fade) / 2]})


def schnet(x, width, blocks):
    """Each row of the batch holds a few whole clusters, so every look-up has ``batch_dims=1``."""
    positions, senders, receivers = x["positions"], x["senders"], x["receivers"]
    ends = [kd.gather(positions, each, batch_dims=1) for each in (senders, receivers)]
    distances = kd.sqrt(kd.reduce_sum(kd.square(ends[0] - ends[1]), -1, keepdims=True))
    centres = np.linspace(0, CUTOFF, GAUSSIANS)
    basis = kd.exp(-kd.square((distances - centres) * (GAUSSIANS / CUTOFF / 3)))
    fade = (1 + kd.cos(distances * (np.pi / CUTOFF))) / 2

    atoms = layers.Embedding(len(RADII), width, "glorot_uniform")(x["species"])
    for _ in range(blocks):
        filters = layers.Dense(width)(layers.Dense(width, "silu")(basis)) * fade
        messages = kd.gather(layers.Dense(width)(atoms), senders, batch_dims=1) * filters
        arrived = kd.unsorted_segment_sum(messages, receivers, kd.shape(atoms)[1], batch_dims=1)
        atoms += layers.Dense(width)(layers.Dense(width, "silu")(arrived))

    of_atoms = layers.Dense(1)(layers.Dense(width, "silu")(atoms))
    clusters = kd.shape(x["graph_mask"])[1]
    energy = kd.unsorted_segment_sum(of_atoms, x["graph_ids"], clusters, batch_dims=1)
    return kd.Model(x, {"energy": energy, "forces": -kd.gradients(energy, positions)[0]})


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--clusters", type=int, default=1024, help="how many to train on")
    parser.add_argument("--width", type=int, default=32)
    parser.add_argument("--blocks", type=int, default=2)
    args = parser.parse_args()

    random = np.random.default_rng(0)
    known, unseen = ([cluster(random) for _ in range(count)] for count in (args.clusters, 64))
    packer = kd.data.GraphPacker(targets=["energy", "forces"])
    loader = kd.data.DataLoader(known, 16, shuffle=True, collate_fn=packer)

    model = schnet(packer.inputs(known[0]), args.width, args.blocks)
    rate = kd.optimizers.schedules.CosineDecay(0.01, args.epochs * len(loader))
    model.compile(kd.optimizers.Adam(rate), "mse", loss_weights={"energy": 0.05}, strict=True)
    model.fit(loader, epochs=args.epochs)  # The masks that come with each batch hide its padding.

    predicted = model.predict(packer.pack(unseen), verbose=0)
    for name, part in (("energy", "globals"), ("forces", "nodes")):
        got = np.concatenate(packer.unpack(predicted[name], unseen, part))
        true = np.concatenate([getattr(each, part)[name] for each in unseen])
        kd.print(
            f"{name}: error {np.sqrt(np.mean((got - true) ** 2)) / true.std():.3f} of the spread"
        )


if __name__ == "__main__":
    main()
