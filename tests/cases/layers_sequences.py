import numpy as np

import kelpdist as kd
from kelpdist import layers
from tests.support.layer_table import LayerRow
from tests.support.op_table import batch, given

STEPS, STATE = batch(4, 3), batch(2)
LENGTHS = given([4, 1, 3, 2, 4, 1, 2], "int64")


def recurrent(kind, **options):
    """PyTorch's own module, run on weights in Keras's layout. It has time first by default."""

    def reordered(torch, weight):
        if kind != "GRU":
            return weight
        update, reset, candidate = weight.chunk(3, -1)
        return torch.cat([reset, update, candidate], -1)

    def run(torch, weights, x, *state):
        both = options.get("bidirectional", False)
        named, count = {}, len(weights) // (1 + both)
        for start, suffix in [(0, "l0"), (count, "l0_reverse")][: 1 + both]:
            kernel, inner, *bias = (reordered(torch, w) for w in weights[start : start + count])
            named |= {f"weight_ih_{suffix}": kernel.T, f"weight_hh_{suffix}": inner.T}
            for b in bias:
                pair = b if b.ndim == 2 else (b, torch.zeros_like(b))
                named |= {f"bias_ih_{suffix}": pair[0], f"bias_hh_{suffix}": pair[1]}
        sizes = kernel.shape[0], inner.shape[0]
        module = getattr(torch.nn, kind)(*sizes, bias=bool(bias), batch_first=True, **options)
        initial = tuple(each[None] for each in state)
        arguments = (x, initial if kind == "LSTM" else initial[0]) if state else (x,)
        y, final = torch.func.functional_call(module.double(), named, arguments)
        final = final if kind == "LSTM" else [final]
        return [y, *(each[direction] for direction in range(1 + both) for each in final)]

    return run


def packed(twin):
    def run(torch, weights, x, lengths):
        tools = torch.nn.utils.rnn
        y, *states = twin(torch, weights, tools.pack_padded_sequence(x, lengths, True, False))
        return [tools.pad_packed_sequence(y, True)[0], *states]

    return run


def gru_reset_before(torch, w, x):
    """PyTorch has no such GRU, so this is the formula of Cho et al. (2014)."""
    (u_z, u_r, u_h), h = w[1].chunk(3, 1), x.new_zeros(len(x), 2)
    for step in x.unbind(1):
        x_z, x_r, x_h = (step @ w[0] + w[2]).chunk(3, 1)
        z, r = (x_z + h @ u_z).sigmoid(), (x_r + h @ u_r).sigmoid()
        h = z * h + (1 - z) * (x_h + (r * h) @ u_h).tanh()
    return h


def attention(torch, w, query, value, key, blocked=None):
    """Head by head, the kernels' columns are those of PyTorch's projections."""
    named = {
        f"{x}_proj_weight": kernel.flatten(1).T for x, kernel in zip("qkv", w[:6:2], strict=True)
    }
    named["in_proj_bias"] = torch.cat([bias.flatten() for bias in w[1:6:2]])
    named |= {"out_proj.weight": w[6].flatten(0, 1).T, "out_proj.bias": w[7]}
    module = torch.nn.MultiheadAttention(
        query.shape[2], 2, kdim=key.shape[2], vdim=value.shape[2], batch_first=True
    )
    options = {"attn_mask": blocked, "average_attn_weights": False}
    return list(torch.func.functional_call(module, named, (query, key, value), options))


def causal_self_attention(torch, w, x):
    q, k, v = (torch.einsum("btd,dnh->bnth", x, kernel) for kernel in w[:3])
    mixed = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
    return torch.einsum("bnth,nho->bto", mixed, w[3])


def turned(torch, x, positions, base=10000, interleaved=False):
    """Each pair as a complex number, multiplied by one of length 1. ``x`` has four axes."""
    half = x.shape[-1] // 2
    angles = positions[..., None, None] * base ** -(torch.arange(half, dtype=x.dtype) / half)
    pairs = (x[..., ::2], x[..., 1::2]) if interleaved else x.chunk(2, -1)
    z = torch.complex(*pairs) * torch.exp(1j * angles)
    return torch.view_as_real(z).flatten(-2) if interleaved else torch.cat([z.real, z.imag], -1)


def grouped_rotary_attention(torch, w, x):
    q, k, v = (torch.einsum("btd,dnh->btnh", x, w[at]) + w[at + 1] for at in (0, 2, 4))
    q, k = (turned(torch, each, torch.arange(x.shape[1])) for each in (q, k))
    mixed = torch.nn.functional.scaled_dot_product_attention(
        *(each.transpose(1, 2) for each in (q, k, v)), is_causal=True, enable_gqa=True
    )
    return torch.einsum("bnth,nho->bto", mixed, w[6]) + w[7]


def from_state(layer, x, *state):
    return layer(x, initial_state=list(state))


def with_lengths(layer, x, lengths):
    return layer(x, mask=kd.sequence_mask(lengths, kd.shape(x)[1]))


ALL = {"return_sequences": True, "return_state": True}
VISIBLE = (np.random.default_rng(0).random((7, 3, 5)) < 0.5) | np.eye(3, 5, dtype=bool)

ROWS = [
    LayerRow(
        "embedding",
        lambda: layers.Embedding(5, 3),
        lambda torch, w, ids: torch.nn.functional.embedding(ids, w[0]),
        batch(4, dtype="int32", within=(0, 4)),
    ),
    LayerRow(
        "simple rnn",
        lambda: layers.SimpleRNN(2, "relu", **ALL),
        recurrent("RNN", nonlinearity="relu"),
        STEPS,
        STATE,
        call=from_state,
    ),
    LayerRow(
        "lstm",
        lambda: layers.LSTM(2, **ALL),
        recurrent("LSTM"),
        STEPS,
        STATE,
        STATE,
        call=from_state,
    ),
    LayerRow(
        "lstm backwards",
        lambda: layers.LSTM(2, use_bias=False, go_backwards=True, return_sequences=True),
        lambda torch, w, x: recurrent("LSTM")(torch, w, x.flip(1))[0],
        STEPS,
    ),
    LayerRow("gru", lambda: layers.GRU(2, **ALL), recurrent("GRU"), STEPS, STATE, call=from_state),
    LayerRow(
        "gru, reset before", lambda: layers.GRU(2, reset_after=False), gru_reset_before, STEPS
    ),
    LayerRow(
        "gru of one step",
        lambda: layers.GRU(1),
        lambda torch, w, x: recurrent("GRU")(torch, w, x)[1],
        batch(1, 1),
    ),
    LayerRow(
        "bidirectional lstm with lengths",
        lambda: layers.Bidirectional(layers.LSTM(2, **ALL)),
        packed(recurrent("LSTM", bidirectional=True)),
        STEPS,
        LENGTHS,
        call=with_lengths,
    ),
    LayerRow(
        "rnn with dropout",
        lambda: layers.SimpleRNN(2, dropout=0.3, recurrent_dropout=0.3),
        None,
        STEPS,
    ),
    LayerRow(
        "cross attention",
        lambda: layers.MultiHeadAttention(2, 3),
        lambda torch, w, q, v, k, seen: attention(torch, w, q, v, k, ~seen.repeat_interleave(2, 0)),
        batch(3, 6),
        batch(5, 2),
        batch(5, 3),
        given(VISIBLE, "bool"),
        call=lambda layer, q, v, k, seen: layer(
            q, v, k, attention_mask=seen, return_attention_scores=True
        ),
    ),
    LayerRow(
        "causal self-attention",
        lambda: layers.MultiHeadAttention(3, 2, value_dim=4, use_bias=False, output_shape=5),
        causal_self_attention,
        STEPS,
        call=lambda layer, x: layer(x, x, use_causal_mask=True),
    ),
    LayerRow(
        "attention with dropout",
        lambda: layers.MultiHeadAttention(2, 2, dropout=0.4, use_bias=False),
        None,
        STEPS,
        call=lambda layer, x: layer(x, x, training=True),
    ),
    LayerRow(
        "grouped attention with rotary embeddings",
        lambda: layers.GroupQueryAttention(4, 4, 2, rotary=True),
        grouped_rotary_attention,
        STEPS,
        call=lambda layer, x: layer(x, x, use_causal_mask=True),
    ),
    LayerRow(
        "interleaved rotary embedding",
        lambda: layers.RotaryEmbedding(100, 2, interleaved=True),
        lambda torch, w, x, at: turned(torch, x, at.double() / 2, 100, interleaved=True),
        batch(3, 2, 6),
        batch(3, dtype="int64", within=(0, 9)),
        call=lambda layer, x, at: layer(x, positions=at),
    ),
    LayerRow(
        "rotary embedding from a start",
        layers.RotaryEmbedding,
        lambda torch, w, x: turned(torch, x[:, :, None], 5 + torch.arange(3))[:, :, 0],
        batch(3, 4),
        call=lambda layer, x: layer(x, start_index=5),
    ),
]
