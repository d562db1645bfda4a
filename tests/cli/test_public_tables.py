"""Public tables train well as they are, with default settings."""

import re
import shlex

import numpy as np
import pytest

from kelpdist import intake
from tests.support import jobs

SLOW = [
    pytest.param(
        seed, [1, 3], marks=pytest.mark.very_slow if seed else pytest.mark.slow, id=f"seed {seed}"
    )
    for seed in range(10)
]
CASES = pytest.mark.parametrize(("seed", "rank_counts"), [(0, [1]), *SLOW])


def reached(figure, path, target, seed, rank_counts, cli):
    flags = ["--data", str(path), "--target", target, "--seed", str(seed)]
    outputs = (
        cli(f"train {shlex.join(flags)}").out
        if ranks == 1
        else jobs.run(["-m", "kelpdist.train", *flags], ranks).stdout
        for ranks in rank_counts
    )
    return [float(re.search(rf"^validation.* {figure} (\S+)", out, re.M)[1]) for out in outputs]


@CASES
@pytest.mark.parametrize("name", ["penguins.csv", "penguins_raw.csv"])
def test_penguins(name, seed, rank_counts, public_data, cli):
    found = reached("accuracy", public_data(f"tables/{name}"), "species", seed, rank_counts, cli)
    assert max(found) == min(found) >= 0.95


@CASES
def test_wine_is_within_five_percent_of_scikit_learn(seed, rank_counts, public_data, cli):
    path = public_data("tables/winequality-red.csv")
    networks = pytest.importorskip("sklearn.neural_network")
    data = intake.read_training(path, targets=["quality"], seed=seed)
    (x, y), (held_x, held_y) = (
        (part.inputs(range(len(part))), data.preparation.restore(part.targets)["quality"])
        for part in (data.train, data.validation)
    )
    peer = networks.MLPRegressor(max_iter=2000, random_state=seed).fit(x, y)
    theirs = np.mean((peer.predict(held_x) - held_y) ** 2) ** 0.5
    assert max(reached("rmse", path, "quality", seed, rank_counts, cli)) <= 1.05 * theirs
