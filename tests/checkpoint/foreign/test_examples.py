"""The pretrained examples, on tiny random models of the same architectures."""

import json
import re

import numpy as np
import pytest
from safetensors.numpy import save_file

import kelpdist as kd
from tests.support import commands, jobs
from tests.support.ranks import assert_close, assert_ranks_agree

torch = pytest.importorskip("torch")
twins = pytest.importorskip("tests.checkpoint.foreign.twins")

FOLDER = jobs.ROOT / "examples/pretrained"
WORDS = ["kelp", "grows", "in", "cold", "clear", "water"]
CONFIG = {"vocab_size": 6, "n_positions": 32, "n_embd": 8, "n_head": 2, "n_layer": 2}
CONFIG |= {"layer_norm_epsilon": 1e-5, "attn_pdrop": 0, "embd_pdrop": 0, "resid_pdrop": 0}
RATE = 0.01


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    return __import__


def stored(weights, folder, prefix=""):
    arrays = {prefix + name: value.numpy() for name, value in weights.items()}
    save_file(arrays, path := folder / "model.safetensors")
    return path


def tuned(model, x, y):
    loss = kd.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(kd.optimizers.SGD(RATE), loss, strict=True)
    return np.array(model.fit(x, y, len(x), 3, verbose=0, shuffle=False).history["loss"])


@pytest.mark.parametrize("prefix", ["", "transformer."])
def test_gpt2_predicts_and_learns_as_in_pytorch(prefix, example, tmp_path):
    gpt2, weights = example("gpt2"), twins.random_gpt2(CONFIG)
    path = stored(weights | {"h.0.attn.bias": torch.ones(1, 1, 32, 32)}, tmp_path, prefix)
    rows = np.random.default_rng(0).integers(6, size=(5, 8))
    x, y, model = rows[:, :-1], rows[:, 1:], gpt2.from_safetensors(path, CONFIG)
    assert_close(model.predict(x), twins.gpt2(weights, torch.tensor(x), CONFIG).numpy())
    written = [1, 2]
    for _ in range(20):
        written.append(int(twins.gpt2(weights, torch.tensor([written]), CONFIG)[0, -1].argmax()))
    assert gpt2.continued(model, [1, 2], 20) == written
    assert gpt2.continued_without_cache(model, [1, 2], 20) == written
    cached = gpt2.with_cache(model, kd.layers.KeyValueCache(5, 7))
    logits = np.stack([cached.predict(x[:, at : at + 1]) for at in range(7)], 1)
    assert_close(logits, twins.gpt2(weights, torch.tensor(x), CONFIG).numpy())
    if not prefix:
        losses = assert_ranks_agree(
            lambda: tuned(gpt2.from_safetensors(path, CONFIG), x, y), [2], 1e-5
        )
        expected = twins.losses_of_sgd(
            lambda w, x: twins.gpt2(w, x, CONFIG), weights, x, y, 3, RATE
        )
        np.testing.assert_allclose(losses, expected, rtol=1e-5)


def test_resnet18_predicts_and_learns_as_in_pytorch(example, tmp_path):
    resnet18, rng = example("resnet18"), np.random.default_rng(0)
    path = stored(weights := twins.random_resnet18(2, 4), tmp_path)
    weights = {name: value.double() for name, value in weights.items()}
    x, y = rng.random((5, 40, 36, 3)), rng.integers(4, size=5)
    model = resnet18.pretrained(path, dtype="float64")
    assert_close(model.predict(x), twins.resnet18(weights, torch.tensor(x)).numpy())
    losses = assert_ranks_agree(
        lambda: tuned(resnet18.pretrained(path, None, "float64"), x, y), [2]
    )
    expected = twins.losses_of_sgd(lambda w, x: twins.resnet18(w, x, True), weights, x, y, 3, RATE)
    np.testing.assert_allclose(losses, expected, rtol=1e-9)


def losses_in(text):
    return [float(loss) for loss in re.findall(r"^loss ([\d.]+)", text, re.M)]


def test_the_gpt2_script_from_safetensors_and_from_onnx(example, tmp_path, monkeypatch, capsys):
    tokenizers, _ = pytest.importorskip("tokenizers"), pytest.importorskip("onnx")
    vocabulary = {word: number for number, word in enumerate(WORDS)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "kelp"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    monkeypatch.chdir(tmp_path)
    tokenizer.save("tokenizer.json")
    (tmp_path / "config.json").write_text(json.dumps(CONFIG))
    (tmp_path / "book.txt").write_text(" ".join(WORDS * 20))
    gpt2, path = example("gpt2"), stored(twins.random_gpt2(CONFIG), tmp_path)
    kd.onnx.export(gpt2.from_safetensors(path, CONFIG), "gpt2.onnx")
    flags = (
        "--folder . --prompt kelp --tokens 5 --train book.txt --length 7 --epochs 12 --rate 0.02"
    )
    for more in ("", "--onnx gpt2.onnx"):
        monkeypatch.setattr("sys.argv", f"gpt2.py {flags} {more}".split())
        gpt2.main()
        said = capsys.readouterr().out
        assert losses_in(said)[-1] < losses_in(said)[0] / 2
        assert said.splitlines()[-1].split() == WORDS
    tokens = kd.Input([None], "int64", name="input_ids")
    kd.onnx.export(kd.Model({"input_ids": tokens}, kd.layers.Embedding(6, 4)(tokens)), "gpt2.onnx")
    with pytest.raises(SystemExit, match="with the language-model head"):
        gpt2.main()


def test_gpt2_from_a_file_of_pytorchs_with_several_outputs(example, tmp_path):
    networks = pytest.importorskip("tests.onnx.importing.networks")

    class Module(networks.Transformer):
        def forward(self, ids, mask):
            return mask + 1, super().forward(ids, mask)

    module, tokens = Module(causal=True).eval(), torch.tensor([[1, 2, 3], [4, 5, 0]])
    feeds = {"input_ids": tokens.numpy(), "attention_mask": np.ones((2, 3), "int64")}
    proto = networks.exported(module, feeds, open_axes=("batch", "time"), outputs=["a", "logits"])
    (path := tmp_path / "gpt2.onnx").write_bytes(proto.SerializeToString())
    model = example("gpt2").from_onnx(path)
    _, logits = module(tokens, torch.ones_like(tokens))
    assert_close(model.predict(tokens.numpy()), logits.detach().numpy())


def test_gpt2_refuses_a_variant_that_it_does_not_build(example, tmp_path):
    path = stored(twins.random_gpt2(CONFIG), tmp_path)
    with pytest.raises(SystemExit, match="tie_word_embeddings"):
        example("gpt2").from_safetensors(path, CONFIG | {"tie_word_embeddings": False})


def test_the_resnet18_script_on_two_ranks(tmp_path):
    stored(twins.random_resnet18(2, 4), tmp_path)
    commands.write_stripes(tmp_path / "photos", 4)
    flags = "--folder . --train photos --size 16 --epochs 6 --rate 0.01 photos/down/00.png"
    said = jobs.run([FOLDER / "resnet18.py", *flags.split()], ranks=2, cwd=tmp_path).stdout
    assert losses_in(said)[-1] < losses_in(said)[0]
    assert re.search(r"00\.png: (down|across) [\d.]+, (down|across) [\d.]+\n$", said)
