"""A PyTorch script gives the same bits on any number of ranks, also when resumed on another."""

import subprocess
import sys

import pytest

from tests.support import jobs

SCRIPT = """
    import sys

    import torch
    import xxhash
    from torch import nn

    import kelpdist as kd

    first, last, name = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
    torch.manual_seed(0)
    x, y = torch.randn(35, 128), torch.randint(3, (35,))
    loader = torch.utils.data.DataLoader(list(zip(x, y)), 17, shuffle=True)  # Its last has one row.
    with torch.random.fork_rng([]):
        torch.manual_seed(kd.rank())
        # The first weight is large enough for the ranks to share the work on its gradient.
        model = nn.Sequential(nn.Linear(128, 160), nn.ReLU(), nn.Dropout(0.3), nn.Linear(160, 3))
    optimizer = torch.optim.AdamW(model.parameters(), 0.01)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
    loss_fn = lambda model, x, y: nn.functional.cross_entropy(model(x), y)
    step = kd.torch.train_step(model, optimizer, loss_fn, clip_norm=1.0, device="cpu")
    predict = kd.torch.forward(model, device="cpu")
    parts = model, optimizer, scheduler
    if first:
        *states, generator = torch.load("half.pt")
        for part, state in zip(parts, states):
            part.load_state_dict(state)
        torch.set_rng_state(generator)

    for epoch in range(first, last):
        model.train()
        for batch in loader:
            step(*batch)
            model[0].weight.data.mul_(0.9)  # Once, and not once a rank.
            scheduler.step()
        model.eval()
        if kd.rank() == 0:
            torch.testing.assert_close(predict(x), model(x))
            model[0].weight.data[5, 7] += 1
            optimizer.state[model[3].bias]["exp_avg"].zero_()
        model.train()
        try:
            step(x, torch.where(torch.arange(35) == 34, 3, y))
            raise SystemExit("A bad label was not noticed.")
        except kd.errors.OutOfRangeError:
            pass

    model.eval()
    moments = [each for state in optimizer.state.values() for each in state.values()]
    tensors = [predict(x), *model.state_dict().values(), *moments]
    digest = xxhash.xxh3_64_hexdigest(b"".join(each.numpy().tobytes() for each in tensors))
    sys.stdout.write(f"{digest}\\n")
    if kd.rank() == 0:
        torch.save([*(part.state_dict() for part in parts), torch.get_rng_state()], name)
"""


@pytest.mark.slow
@pytest.mark.very_slow
def test_edits_dropout_and_resuming_on_three_ranks(tmp_path):
    pytest.importorskip("torch")
    script = jobs.script(SCRIPT, tmp_path)
    straight = jobs.run([*script, 0, 4, "whole.pt"], cwd=tmp_path)
    half = jobs.run([*script, 0, 2, "half.pt"], ranks=3, cwd=tmp_path)
    resumed = jobs.run([*script, 2, 4, "whole.pt"], ranks=2, cwd=tmp_path)
    assert len(set(half.stdout.split())) == 1 and half.stdout.split()[0] != straight.stdout.strip()
    assert resumed.stdout.split() == 2 * straight.stdout.split()
    assert "Warning" not in half.stderr + resumed.stderr


DISAGREEING = """
    import torch

    import kelpdist as kd

    model = torch.nn.Sequential(torch.nn.Linear(4, 1), torch.nn.Dropout(0.5)).train(kd.rank() == 0)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    step = kd.torch.train_step(model, optimizer, lambda model, x: model(x).sum(), device="numpy")
    try:
        step(torch.ones(6, 4))
    except kd.errors.RankError as error:
        print(error)
    model.train()
    step(torch.ones(6, 4))
"""


@pytest.mark.slow
def test_ranks_in_different_modes_are_told_so(tmp_path):
    pytest.importorskip("torch")
    job = jobs.run(jobs.script(DISAGREEING, tmp_path), ranks=2, cwd=tmp_path)
    assert job.stdout.count("They must agree in train() and eval()") == 2


def test_importing_kelpdist_leaves_pytorch_alone():
    program = "import sys, kelpdist as kd; kd.torch.train_step; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], cwd=jobs.ROOT, check=True, timeout=60)
