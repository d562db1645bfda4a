"""The example fine-tunes a tiny DistilBERT from a folder, on texts of several lengths."""

import random
import re

import pytest

from tests.support import jobs

transformers = pytest.importorskip("transformers")

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "film", "very", "a"]


@pytest.mark.slow
@pytest.mark.very_slow
def test_it_learns_and_saves(tmp_path):
    sizes = {"dim": 16, "hidden_dim": 32, "n_heads": 2, "n_layers": 1, "vocab_size": len(WORDS)}
    transformers.set_seed(0)
    transformers.DistilBertModel(transformers.DistilBertConfig(**sizes)).save_pretrained(tmp_path)
    vocabulary = {word: number for number, word in enumerate(WORDS)}
    transformers.DistilBertTokenizer(vocab=vocabulary).save_pretrained(tmp_path)
    rng = random.Random(0)
    rows = [
        f"{' '.join(rng.choices(WORDS[7:], k=rng.randrange(9)))} {label},{label}"
        for label in rng.choices(["good", "bad"], k=300)
    ]
    (tmp_path / "texts.csv").write_text("\n".join(["text,label", *rows]))

    flags = [
        "texts.csv",
        "--folder",
        ".",
        "--learning-rate",
        "0.01",
        "--epochs",
        "4",
        "--out",
        "new",
    ]
    done = jobs.run(
        [jobs.ROOT / "examples/pretrained/distilbert.py", *flags], 2, tmp_path, timeout=280
    )
    assert float(re.findall(r"test accuracy ([\d.]+)", done.stdout)[-1]) > 0.9
    assert "KelpWarning" not in done.stderr
    assert (tmp_path / "new/model.safetensors").exists()
