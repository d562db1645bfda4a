"""Twelve model families train as in eager PyTorch, with the same bits on any number of ranks."""

import pytest

from tests.support import jobs

torch = pytest.importorskip("torch")
pytest.importorskip("transformers")

from tests.cases import torch_families  # noqa: E402
from tests.support.eager import assert_same_state, eager_step  # noqa: E402

LONG = [pytest.mark.slow, pytest.mark.very_slow]
NAMES = [
    pytest.param(name, marks=[] if name in ("lstm", "pinn") else LONG)
    for name in torch_families.FAMILIES
]


@pytest.mark.parametrize("name", NAMES)
def test_five_steps_match_eager_pytorch(name):
    *ours, losses = torch_families.train(name, 0.0)
    model, optimizer, loss, batches = torch_families.prepare(name, 0.0)
    step = eager_step(model, optimizer, loss, clip_norm=1.0)
    expected = [step(*batch).detach() for batch in batches]
    torch.testing.assert_close(losses, expected, rtol=1e-4, atol=0)
    assert_same_state(ours, (model, optimizer), tolerance=1e-4)


@pytest.mark.slow
@pytest.mark.very_slow
@pytest.mark.timeout(1800)
def test_three_ranks_give_the_bits_of_one():
    command = ["-m", torch_families.__name__, *torch_families.FAMILIES]
    alone, three = (jobs.run(command, ranks, jobs.ROOT, timeout=850) for ranks in (None, 3))
    assert sorted(three.stdout.splitlines()) == sorted(3 * alone.stdout.splitlines())
    assert "KelpWarning" not in three.stderr
    # All but the ResNet have dropout.
    digests = {line.split()[-1] for line in alone.stdout.splitlines()}
    assert len(digests) == 2 * len(torch_families.FAMILIES) - 1
