"""SchNet (Schütt et al., 2017) on energies and forces: 32 molecules of 8 to 32 atoms, width 64.

No two batches have the same numbers of atoms and edges. A batch is a list of molecules, and each
framework joins them within its time: PyTorch end to end and unpadded, as PyTorch Geometric does.
"""

import functools

import numpy as np

from benchmarks.workloads import Batch, Random, Workload

BLOCKS, GAUSSIANS, CUTOFF, SHARPNESS, ELEMENTS, MOLECULES = 3, 32, 2.0, 10.0, 10, 1000
CENTRES = np.linspace(0, CUTOFF, GAUSSIANS, dtype="float32")


@functools.cache
def _molecules():
    """Each is its atoms' features, its edges' two ends and its energy."""
    random, lattice, made = np.random.default_rng(0), np.indices((4, 4, 4)).reshape(3, -1).T, []
    for count in random.integers(8, 32, MOLECULES, endpoint=True):
        nearest = np.argsort(np.linalg.norm(lattice - random.uniform(0, 3, 3), axis=1))[:count]
        positions = (lattice[nearest] + random.uniform(-0.2, 0.2, (count, 3))).astype("float32")
        apart = np.linalg.norm(positions[:, None] - positions, axis=-1)
        receivers, senders = np.nonzero((apart < CUTOFF) & (apart > 0))
        atoms = {"species": random.integers(ELEMENTS, size=count), "positions": positions}
        atoms["forces"] = random.normal(size=(count, 3)).astype("float32")
        made.append((atoms, senders, receivers, random.normal(size=1).astype("float32")))
    return made


def workload(scale: float, batch_size: int | None) -> Workload:
    count, width = batch_size or 32, max(round(64 * scale), 1)
    sizes = np.array([(len(atoms["species"]), len(ends)) for atoms, ends, *_ in _molecules()])

    def draw(random: Random) -> Batch:
        return (random.integers(MOLECULES, size=count),)

    def size_of(batch: Batch) -> tuple[int, ...]:
        return tuple(sizes[batch[0]].sum(0))

    fans = [(GAUSSIANS, width), *[(width, width)] * 4] * BLOCKS + [(width, width), (width, 1)]
    shapes = [(ELEMENTS, width), *(shape for fan in fans for shape in (fan, fan[1:]))]
    return Workload("potential", count, shapes, draw, "adam", 0.001, size_of=size_of)


@functools.cache
def _graphs():
    import kelpdist as kd

    graphs = [kd.data.GraphExample(*each[:3], globals={"energy": each[3]}) for each in _molecules()]
    return graphs, kd.data.GraphPacker()


def joined_for_kelpdist(numbers) -> Batch:
    graphs, packer = _graphs()
    return tuple(packer([graphs[at] for at in numbers]).values())


def in_kelpdist(workload: Workload):
    import kelpdist as kd

    weights, silu, (graphs, packer) = (
        map(kd.Variable, workload.weights()),
        kd.activations.silu,
        _graphs(),
    )

    def dense(h):
        return h @ next(weights) + next(weights)

    x = packer.inputs(graphs[0])
    positions, senders, receivers = x["positions"], x["senders"], x["receivers"]
    ends = [kd.gather(positions, each, batch_dims=1) for each in (senders, receivers)]
    distances = kd.sqrt(kd.reduce_sum(kd.square(ends[0] - ends[1]), -1, keepdims=True))
    basis = kd.exp(-SHARPNESS * kd.square(distances - CENTRES))
    fade = (1 + kd.cos(distances * (np.pi / CUTOFF))) / 2
    atoms, count = kd.gather(next(weights), x["species"]), kd.shape(positions)[1]
    for _ in range(BLOCKS):
        filters = dense(silu(dense(basis))) * fade
        messages = kd.gather(dense(atoms), senders, batch_dims=1) * filters
        arrived = kd.unsorted_segment_sum(messages, receivers, count, batch_dims=1)
        atoms += dense(silu(dense(arrived)))
    slots = kd.shape(x["graph_mask"])[1]
    energy = kd.unsorted_segment_sum(dense(silu(dense(atoms))), x["graph_ids"], slots, batch_dims=1)
    forces = -kd.gradients(energy, positions)[0]
    loss = kd.losses.weighted_mean(kd.square(energy - x["energy"]), x["graph_mask"])
    loss += kd.losses.weighted_mean(kd.square(forces - x["forces"]), x["node_mask"])
    return list(x.values()), loss


def joined_for_pytorch(numbers) -> Batch:
    molecules = _molecules()
    atoms, senders, receivers, energies = zip(*(molecules[at] for at in numbers), strict=True)
    counts = np.array([len(each["species"]) for each in atoms])
    shifts = np.repeat(np.cumsum(counts) - counts, list(map(len, senders)))
    features = [np.concatenate([each[name] for each in atoms]) for name in atoms[0]]
    ends = [np.concatenate(each) + shifts for each in (senders, receivers)]
    return (*features, *ends, np.repeat(np.arange(len(counts)), counts), np.array(energies))


def in_pytorch(workload: Workload):
    import torch
    from torch import nn
    from torch.nn.functional import mse_loss, silu

    centres = torch.from_numpy(CENTRES)

    class SchNet(nn.Module):
        def __init__(self):
            super().__init__()
            self.weights = nn.ParameterList(map(torch.from_numpy, workload.weights()))
            self.backward_inputs = list(self.weights)  # The loss needs no gradient for positions.

        def forward(self, species, positions, true_forces, senders, receivers, owners, true_energy):
            weights = iter(self.backward_inputs)

            def dense(h):
                kernel, bias = next(weights), next(weights)
                return torch.addmm(bias, h, kernel)

            positions.requires_grad_()
            apart = positions.index_select(0, senders) - positions.index_select(0, receivers)
            distances = apart.norm(dim=-1, keepdim=True)
            basis = torch.exp(-SHARPNESS * (distances - centres).square())
            fade = (1 + torch.cos(distances * (np.pi / CUTOFF))) / 2
            atoms = next(weights).index_select(0, species)
            for _ in range(BLOCKS):
                filters = dense(silu(dense(basis))) * fade
                messages = dense(atoms).index_select(0, senders) * filters
                arrived = torch.zeros_like(atoms).index_add_(0, receivers, messages)
                atoms = atoms + dense(silu(dense(arrived)))
            energy = torch.zeros_like(true_energy).index_add_(0, owners, dense(silu(dense(atoms))))
            forces = -torch.autograd.grad(energy.sum(), positions, create_graph=True)[0]
            return mse_loss(energy, true_energy) + mse_loss(forces, true_forces)

    return SchNet()
