"""Every example runs, offline, on two ranks, and is in the index."""

import re
import runpy

import numpy as np
import pytest

from tests.support import jobs

FOLDER = jobs.ROOT / "examples"
# For each example: flags that keep it short, a pattern for figures that it prints, and a check.
EXAMPLES = {
    "autoencoder_mnist.py": (
        ["--epochs", "2"],
        r"per digit ([\d.]+)",
        lambda *costs: costs[1] < costs[0],
    ),
    "batch_samplers.py": ([], r"test accuracy ([\d.]+)", lambda *scores: min(scores[:5]) > 0.85),
    "branching.py": ([], r"test accuracy ([\d.]+)", lambda score: score > 0.85),
    "burgers_pinn.py": (
        ["--points", "256", "--adam-steps", "10", "--epochs", "1"],
        r"L2 error ([\d.]+)",
        lambda adam, lbfgs: lbfgs < 0.8 * adam,
    ),
    "diffusion.py": (["--epochs", "4"], r"near a cluster: ([\d.]+)", lambda share: share > 0.25),
    "cnn.py": (["--epochs", "1", "--width", "4"], r"accuracy ([\d.]+)", lambda score: score > 0.75),
    # Its whole course, through the kelpdist command, is in cli/test_container_codes.py.
    "container_codes.py": (["render", "p", "--count", "3"], r"rendered (\d+)", lambda n: n == 3),
    "conv1d_signal.py": (
        ["--epochs", "2"],
        r"squared error ([\d.]+)",
        lambda naive, network: network < naive / 5,
    ),
    "unet.py": (
        ["--epochs", "1", "--pictures", "768"],
        r"over union ([\d.]+)",
        lambda *overlaps: min(overlaps) > 0.6,
    ),
    "interatomic_potential.py": (
        ["--epochs", "4", "--clusters", "320", "--width", "12", "--blocks", "1"],
        r"error ([\d.]+) of the spread",
        lambda energy, forces: energy < 0.2 and forces < 0.3,
    ),
    "large_vocabulary.py": (
        ["--words", "20000", "--units", "16", "--steps", "90", "--partitioned"],
        r"validation loss ([\d.]+)",
        lambda *losses: losses[-1] < losses[0] - 0.3,
    ),
    "linear_tensorboard.py": ([], r"det A = ([\d.]+)", lambda *dets: abs(dets[-1] - 8) < 0.01),
    "rigl.py": (
        ["--steps", "300"],
        r"(?:: |accuracy )([\d.]+)",
        lambda before, fixed, after, rewired: before == after and rewired > fixed + 0.03,
    ),
    "synthetic_gradients.py": (
        ["--epochs", "6"],
        r"test accuracy ([\d.]+)",
        lambda *scores: scores[-1] > 0.87,
    ),
    "neural_operator.py": (
        ["--epochs", "4", "--fields", "64", "--side", "16", "--width", "8"],
        r"relative error ([\d.]+)",
        lambda unchanged, coarse, fine: max(coarse, fine) < unchanged / 2,
    ),
    "xor.py": ([], r"accuracy ([\d.]+)", lambda *scores: scores == (1, 1, 1)),
    "lstm_language_model.py": (
        ["--epochs", "2", "--units", "32"],
        r"validation loss ([\d.]+)",
        lambda *losses: losses[-1] < 0.6,
    ),
    "torch_mnist.py": (
        ["--epochs", "1", "--width", "4"],
        r"test accuracy ([\d.]+)",
        lambda score: score > 0.8,
    ),
    "transformer.py": (
        ["--steps", "100", "--blocks", "1"],
        r"without a mistake ([\d.]+)",
        lambda share: share > 0.9,
    ),
}
SLOW = {"burgers_pinn.py", "diffusion.py", "rigl.py", "synthetic_gradients.py"}


def test_every_example_is_tested_and_listed():
    names = sorted(path.name for path in FOLDER.glob("*.py"))
    assert names == sorted(EXAMPLES)
    assert [name for name in names if f"({name})" not in (FOLDER / "README.md").read_text()] == []


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.slow] * (x in SLOW)) for x in EXAMPLES]
)
def test_example(name, tmp_path):
    flags, pattern, check = EXAMPLES[name]
    if name.startswith("torch"):
        pytest.importorskip("torch")
    done = jobs.run(
        [FOLDER / name, *flags], ranks=2, cwd=tmp_path, env={"KELPDIST_DEVICE": "numpy"}
    )
    figures = [float(figure) for figure in re.findall(pattern, done.stdout)]
    assert figures and check(*figures), done.stdout
    assert "Warning" not in done.stderr


@pytest.mark.slow
@pytest.mark.very_slow
@pytest.mark.timeout(1200)
def test_the_pinn_is_accurate_and_has_the_same_bits_on_three_ranks(tmp_path):
    one, three = (
        jobs.run(
            [FOLDER / "burgers_pinn.py"], ranks, tmp_path, {"KELPDIST_DEVICE": "cpu"}, 600
        ).stdout
        for ranks in (1, 3)
    )
    assert float(re.findall(r"L2 error ([\d.]+)", one)[-1]) <= 2e-3
    assert "fingerprint" in one and three == one


def test_the_pinn_s_reference_has_the_published_slope_at_the_shock():
    exact = runpy.run_path(str(FOLDER / "burgers_pinn.py"))["exact"]
    # Basdevant et al. 1986: the steepest slope, at π t = 1.6037.
    assert exact(1e-7, np.array([[1.6037 / np.pi]])) / 1e-7 == pytest.approx(-152.00516, abs=1e-4)
