import numpy as np
import pytest
from PIL import Image


@pytest.fixture
def pictures(tmp_path):
    """A folder of twenty pictures of noise, in two classes."""
    rng = np.random.default_rng(0)
    for number in range(20):
        folder = tmp_path / "pictures" / ["cat", "dog"][number // 10]
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(256, size=(8, 16, 3), dtype=np.uint8)).save(
            folder / f"{number}.png"
        )
    return tmp_path / "pictures"
