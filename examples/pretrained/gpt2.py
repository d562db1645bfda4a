"""GPT-2 continues a text, and first learns from one of yours if you ask.

python examples/pretrained/gpt2.py --hub distilbert/distilgpt2 --prompt "The kelp forest"
python examples/pretrained/gpt2.py --folder gpt2 --onnx gpt2.onnx
mpirun -n 4 python examples/pretrained/gpt2.py --folder gpt2 --train book.txt
"""

import argparse
import json
from pathlib import Path

import hub
import numpy as np

import kelpdist as kd
from kelpdist import layers

# The settings of config.json that `build` has only in this form.
BUILT = {
    "activation_function": "gelu_new",
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
    "tie_word_embeddings": True,
}


class Block(layers.Layer):
    def __init__(self, config, **options):
        super().__init__(**options)
        width, heads, epsilon = config["n_embd"], config["n_head"], config["layer_norm_epsilon"]
        self.ln_1 = layers.LayerNormalization(epsilon=epsilon, name="ln_1")
        self.attention = layers.MultiHeadAttention(
            heads, width // heads, dropout=config["attn_pdrop"], name="attn"
        )
        self.ln_2 = layers.LayerNormalization(epsilon=epsilon, name="ln_2")
        self.widen = layers.Dense(config.get("n_inner") or 4 * width, name="mlp.c_fc")
        self.narrow = layers.Dense(width, name="mlp.c_proj")
        self.dropout = layers.Dropout(config["resid_pdrop"])

    def call(self, x, cache=None):
        normal = self.ln_1(x)
        x += self.dropout(self.attention(normal, normal, use_causal_mask=True, cache=cache))
        hidden = kd.activations.gelu(self.widen(self.ln_2(x)), approximate=True)
        return x + self.dropout(self.narrow(hidden))


def build(config):
    """From tokens to the logits of each next token. The layers have Hugging Face's names."""
    tokens = kd.Input([None], "int64", name="input_ids")
    words = layers.Embedding(config["vocab_size"], config["n_embd"], name="wte")
    places = layers.Embedding(config["n_positions"], config["n_embd"], name="wpe")
    x = layers.Dropout(config["embd_pdrop"])(words(tokens) + places(kd.range(kd.shape(tokens)[1])))
    for number in range(config["n_layer"]):
        x = Block(config, name=f"h.{number}")(x)
    x = layers.LayerNormalization(epsilon=config["layer_norm_epsilon"], name="ln_f")(x)
    return kd.Model(tokens, kd.matmul(x, words.embeddings, transpose_b=True, name="logits"))


def with_cache(model, cache):
    """The same layers, from the tokens that `cache` lacks to the logits of the one after them."""
    tokens = kd.Input([None], "int64")
    words, places = model.get_layer("wte"), model.get_layer("wpe")
    x = words(tokens) + places(cache.positions(tokens))
    for block in (layer for layer in model.layers if isinstance(layer, Block)):
        x = block(x, cache=cache)
    x = model.get_layer("ln_f")(x[:, -1:])
    return kd.Model(tokens, kd.matmul(x[:, 0], words.embeddings, transpose_b=True))


def from_safetensors(path, config):
    from safetensors import safe_open

    if others := {key: config[key] for key in BUILT if config.get(key, BUILT[key]) != BUILT[key]}:
        raise SystemExit(f"This example builds the usual GPT-2, and config.json asks for {others}.")
    with safe_open(path, "numpy") as file:
        prefix = "transformer." if "transformer.wte.weight" in file.keys() else ""  # noqa: SIM118
    model = build(config)
    model.load_weights(
        path,
        layout="pytorch",
        names={
            "*.in_proj_*": f"{prefix}*.c_attn.*",
            "*.out_proj": f"{prefix}*.c_proj",
            "*": f"{prefix}*",
        },
        # GPT-2's linear layers hold (inputs, outputs), unlike torch.nn.Linear.
        transposed=["*.c_*.weight"],
        # The causal mask, and a copy of the embeddings.
        ignore=["*.attn.bias", "*.attn.masked_bias", "lm_head.weight"],
    )
    return model


def from_onnx(path):
    """A file with the language-model head, and without a cache of keys and values."""
    imported = kd.onnx.load(path)
    tokens = kd.Input([None], "int64", name="input_ids")
    known = {
        "input_ids": tokens,
        "attention_mask": kd.ones_like(tokens),
        "position_ids": kd.zeros_like(tokens) + kd.range(kd.shape(tokens)[1], dtype="int64"),
    }
    wanted = [x.name.rstrip("_0123456789") for x in imported.inputs]
    if not known.keys() >= set(wanted):
        raise SystemExit(f"{path} takes {wanted}, and this example can feed {list(known)}.")
    outputs = imported([known[name] for name in wanted])
    if isinstance(outputs, dict) and "logits" not in outputs:
        raise SystemExit(f"{path} gives {list(outputs)}, and this example needs 'logits'.")
    return kd.Model(tokens, outputs["logits"] if isinstance(outputs, dict) else outputs)


def tokenizer_in(folder):
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    words = len(json.loads((folder / "tokenizer.json").read_bytes())["model"]["vocab"])
    if hasattr(tokenizer, "compile"):  # From version 1 on.
        tokenizer = tokenizer.compile()
    return tokenizer.encode, tokenizer.decode, words


def continued(model, prompt, count):
    """The likeliest token, again and again. Each run takes only the tokens that are new."""
    step = with_cache(model, layers.KeyValueCache(batch_size=1, max_length=len(prompt) + count))
    tokens, new = list(prompt), prompt
    for _ in range(count):
        new = [int(step.predict(np.array([new])).argmax())]
        tokens += new
    return tokens


def continued_without_cache(model, prompt, count):
    """For an imported graph, which has no layers that could take a cache."""
    # No token sees a later one, so room for all changes nothing, and one plan serves every step.
    row = np.array([[*prompt, *[0] * count]])
    for at in range(len(prompt), len(prompt) + count):
        row[0, at] = model.predict(row)[0, at - 1].argmax()
    return row[0].tolist()


def fine_tune(model, tokens, options):
    count = (len(tokens) - 1) // options.length
    if not count:
        raise SystemExit(f"{options.train} has {len(tokens)} tokens: too few for --length.")
    x, y = (np.reshape(tokens[at : at + count * options.length], (count, -1)) for at in (0, 1))
    loss = kd.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(kd.optimizers.Adam(options.rate, global_clipnorm=1.0), loss, strict=True)
    for loss in model.fit(x, y, options.batch_size, options.epochs).history["loss"]:
        kd.print(f"loss {loss:.4f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    hub.add_flags(parser, "openai-community/gpt2")
    parser.add_argument("--onnx", type=Path, help="take the network from this file instead")
    parser.add_argument("--prompt", default="The kelp forest is home to")
    parser.add_argument("--tokens", type=int, default=20, help="how many to add")
    parser.add_argument("--train", type=Path, metavar="TEXT", help="a file to fine-tune on")
    parser.add_argument("--length", type=int, default=64, help="tokens in a training example")
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--rate", type=float, default=5e-5)
    parser.add_argument("--save", type=Path, help="where to keep the model, for kd.load_model")
    options = parser.parse_args()

    network = [] if options.onnx else ["config.json", "model.safetensors"]
    folder = hub.folder_of(options, ["tokenizer.json", *network])
    encode, decode, words = tokenizer_in(folder)
    if not (prompt := encode(options.prompt).ids):
        parser.error("--prompt is empty")
    if options.onnx:
        model = from_onnx(options.onnx)
        if (width := model.predict(np.zeros((1, 1), "int64")).shape[-1]) < words:
            raise SystemExit(
                f"{options.onnx} gives {width} numbers for {words} possible tokens. Export it with "
                "the language-model head."
            )
    else:
        config = json.loads((folder / "config.json").read_text())
        if len(prompt) + options.tokens > config["n_positions"]:
            parser.error(f"--prompt and --tokens exceed the model's {config['n_positions']} tokens")
        model = from_safetensors(folder / "model.safetensors", config)
    if options.train:
        fine_tune(model, encode(options.train.read_text("utf-8")).ids, options)
    if options.save:
        model.save(options.save)
    write = continued_without_cache if options.onnx else continued
    kd.print(decode(write(model, prompt, options.tokens)))


if __name__ == "__main__":
    main()
