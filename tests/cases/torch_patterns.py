"""Pieces of PyTorch models, each with a batch whose rows and length may vary."""

import math
import warnings
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional as F


class Pattern(NamedTuple):
    # Makes a module or a function. Its weights are captured, so their gradients are checked too.
    make: Callable
    # From rows and a length to the arguments. Each axis that depends on either is left open.
    batch: Callable
    # Primitives that the translation must have reached.
    reaches: tuple[str, ...] = ()


def floats(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def sequences(rows, length):
    return (floats(rows, length, 8),)


def images(rows, length):
    return (floats(rows, 4, 2 * length, 8),)


def padded(rows, length):
    lengths = torch.arange(rows)[:, None] % 3
    return floats(rows, length, 8), torch.arange(length) >= length - lengths


def labelled(rows, length):
    labels = torch.randint(5, (rows, length))
    labels[0, 1] = -100
    return floats(rows, length, 5), labels


def convolutional():
    net = nn.Sequential(
        nn.Conv2d(4, 8, 3, padding=1, padding_mode="reflect", bias=False),
        nn.BatchNorm2d(8),
        nn.Hardswish(),
        nn.MaxPool2d(3, 2, 1),
        nn.Conv2d(8, 8, 3, padding="same", dilation=2, groups=8),
        nn.GroupNorm(2, 8),
        nn.PReLU(8),
        nn.Upsample(scale_factor=2),
        nn.ConvTranspose2d(8, 4, 3, 2, 1, 1, groups=2),
        nn.AvgPool2d(2),
        nn.InstanceNorm2d(4, affine=True),
    ).double()
    gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(8, 8, 1), nn.Sigmoid()).double()

    def function(x):
        x = torch.cat([net(x), x], 1)
        return F.interpolate(x * gate(x), scale_factor=1.5, mode="bilinear").flatten(2).amax(2)

    return function


def shuffling():
    convolution = nn.Conv2d(4, 16, 1).double()
    return lambda x: F.pixel_unshuffle(F.channel_shuffle(F.pixel_shuffle(convolution(x), 2), 2), 2)


def temporal():
    layers = nn.Conv1d(8, 6, 3, padding=2, dilation=2), nn.BatchNorm1d(6), nn.GLU(1)
    net = nn.Sequential(*layers, nn.AvgPool1d(2), nn.ConvTranspose1d(3, 2, 4, 2)).double()
    return lambda x: net(F.pad(x.transpose(1, 2), (2, -1)))


def volumes():
    layers = nn.Conv3d(2, 3, 3, padding=1), nn.MaxPool3d(2), nn.ConvTranspose3d(3, 2, 2, 2)
    return nn.Sequential(*layers, nn.AdaptiveAvgPool3d((1, 1, 1))).double()


def transformer(batch_first):
    with warnings.catch_warnings(action="ignore"):  # It regrets that it cannot use nested tensors.
        options = {"batch_first": batch_first, "norm_first": not batch_first}
        net = nn.Transformer(8, 2, 1, 1, 16, 0.0, **options)
    net.double()

    def function(x, padding):
        x, steps = x if batch_first else x.transpose(0, 1), x.shape[1]
        future = torch.ones(steps, steps, dtype=torch.bool).triu(1)
        masks = {"src_key_padding_mask": padding, "memory_key_padding_mask": padding}
        y = net(x, x.flip(-1), tgt_mask=future, tgt_is_causal=True, **masks)
        return y if batch_first else y.transpose(0, 1)

    return function


def attention_with_weights():
    layer = nn.MultiheadAttention(8, 2, batch_first=True).double()
    return lambda x, padding: layer(x, x, x, padding)


def spelled_attention():
    layer = nn.Linear(8, 24).double()

    def function(x):
        rows, steps, _ = x.shape
        q, k, v = (y.view(rows, steps, 2, 4).transpose(1, 2) for y in layer(x).split(8, 2))
        logits = q @ k.transpose(-2, -1) * (1 / math.sqrt(k.size(-1)))
        logits = logits.masked_fill(torch.ones(steps, steps).tril() == 0, -math.inf)
        return (logits.softmax(-1) @ v).transpose(1, 2).contiguous().view(rows, steps, 8)

    return function


def rotary_groups():
    def function(x, padding):
        angles = torch.arange(x.shape[1], dtype=x.dtype)[:, None, None]
        turns = torch.polar(torch.ones_like(angles), angles)
        q = torch.view_as_real(torch.view_as_complex(x.unflatten(2, (4, 1, 2))) * turns).flatten(3)
        q, k = F.rms_norm(q, [2], eps=1e-3).transpose(1, 2), q[:, :, :2].transpose(1, 2)
        # This is how `transformers` builds its masks.
        rows, keys = torch.arange(x.shape[0]), torch.arange(x.shape[1]) + 0
        mask = ~padding[rows[:, None, None, None], keys[None, None, None, :]]
        return F.scaled_dot_product_attention(q, k, k, mask, enable_gqa=True)

    return function


def recurrent(kind, **options):
    layer = kind(8, 6, 2, batch_first=True, **options).double()

    def function(x):
        y, state = layer(x)
        return y, torch.cat(state, -1)[-1] if kind is nn.LSTM else state.sum(0)

    return function


def cells():
    lstm, gru = nn.LSTMCell(8, 4).double(), nn.GRUCell(4, 3).double()
    return lambda x: gru(lstm(x[:, 1], lstm(x[:, -1]))[0])


def next_word_loss():
    weights = torch.rand(5, dtype=torch.float64)

    def function(logits, labels):
        plain = F.cross_entropy(logits[:, :-1].reshape(-1, 5), labels[:, 1:].reshape(-1))
        smooth = F.cross_entropy(logits.transpose(1, 2), labels, weights, label_smoothing=0.1)
        return plain, smooth, logits.sum() / logits.shape[0] / logits.shape[1] ** 0.5

    return function


def picking():
    def function(logits, labels):
        labels, rows = labels.clamp(min=0), torch.arange(logits.shape[0])
        chosen = logits.log_softmax(-1).gather(2, labels[..., None])
        last = logits[rows, labels.sum(1) % logits.shape[1]]
        marked = last.clone()
        marked[rows, labels[:, 0]] = last[:, 0]
        spread = torch.zeros_like(logits).scatter_(2, labels[..., None], chosen)
        shuffled = logits[:, :, torch.arange(4).view(2, 2).t().flatten()]
        return last, shuffled, marked, spread, logits.topk(2).values, logits.max(1).values.cumsum(1)

    return function


def embeddings():
    table = nn.Embedding(5, 3, padding_idx=1).double()
    places = nn.Embedding(20, 3).double()
    bag = nn.EmbeddingBag(5, 3, mode="mean", padding_idx=2).double()

    def function(_, labels):
        ids = labels.clamp(min=0)
        return table(ids) + places(torch.arange(ids.shape[1]).expand_as(ids)), bag(ids)

    return function


def messages():
    """Each row is a graph."""

    def function(nodes, labels):
        targets = (labels.clamp(min=0) % nodes.shape[1])[..., None].expand_as(nodes)
        sent = nodes.gather(1, targets.flip(1)).sin()
        total = torch.zeros_like(nodes).scatter_add(1, targets, sent)
        return total, nodes.scatter_reduce(1, targets, sent, "amax", include_self=False)

    return function


def forces():
    net = nn.Sequential(nn.Conv1d(8, 4, 1), nn.Tanh(), nn.Conv1d(4, 1, 1)).double()

    def function(x):
        x = x.detach().transpose(1, 2).requires_grad_()
        (slope,) = torch.autograd.grad(net(x).sum(), x, create_graph=True)
        (curvature,) = torch.autograd.grad(slope[:, 0].sum(), x, create_graph=True)
        return slope * curvature

    return function


def spectral():
    weights = torch.randn(2, 4, 4, 2, 2, dtype=torch.complex128, requires_grad=True)

    def function(x):
        spectrum = torch.fft.rfft2(x)
        kept = torch.zeros(*spectrum.shape, dtype=spectrum.dtype)
        kept[:, :, :2, :2] = torch.einsum("bixy,ioxy->boxy", spectrum[:, :, :2, :2], weights[0])
        kept[:, :, -2:, :2] = torch.einsum("bixy,ioxy->boxy", spectrum[:, :, -2:, :2], weights[1])
        return torch.fft.irfft2(kept, s=x.shape[-2:])

    return function


def kinks():
    def function(x):
        x = x.round().detach() + (x - x.detach())  # Whole numbers, with a gradient.
        bent = F.relu(x), F.relu6(6 * x), F.hardtanh(x), F.leaky_relu(x), x.abs(), x.clamp(0, 1)
        tied = torch.maximum(x, x.flip(2)), x.amax(2), x.max(2).values, (x * 0).norm(dim=2)
        return (
            *bent,
            *tied,
            (x * 0).std(2),
            F.binary_cross_entropy((x * 99).sigmoid(), x.detach() * 0),
        )

    return function


def whole_sequences():
    """Options that follow from the length, as in TextCNN and in answering questions."""

    def function(x, labels):
        x, length = x.transpose(1, 2), x.shape[1]
        pooled = F.max_pool1d(x, length), F.adaptive_max_pool1d(x, 1), F.adaptive_avg_pool1d(x, 4)
        starts = (labels[:, 0] * 3).clamp(0, length)
        return *pooled, F.cross_entropy(x[:, 0], starts, ignore_index=length)

    return function


def oversized_window():
    """EfficientNet pools whole images so."""
    return lambda x: F.avg_pool2d(x[:, :, :4], 10**6, ceil_mode=True)


def unpooling():
    return lambda x: F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2)


def selecting():
    layer = nn.Linear(5, 5).double()

    def function(x, labels):
        counts, changed = labels > 0, x.clone()
        rows, classes = x[counts], labels[counts]
        # The logarithm of a row that is left out must not reach the layer's gradient.
        logits = layer((x * counts[..., None]).abs()[counts].log().relu_()) * layer.bias
        changed[counts] += rows.softmax(-1)
        return (
            *(changed, rows.sum(0), (logits.argmax(1) == classes).float().mean()),
            *(F.cross_entropy(logits, classes, label_smoothing=0.1), F.mse_loss(logits, rows)),
            rows.view(-1, 1, 5)[:, 0, 1:].mean(),
            (classes % 2 ^ classes // 2).sum(),
            F.cross_entropy(logits, rows.softmax(1), reduction="sum") / rows.numel(),
            (1 - x[..., 0].masked_select(counts) ** 2).mean(),
        )

    return function


def writing_to_selections():
    def function(x, labels):
        rows = x[labels > 0]
        with torch.no_grad():
            best = rows.double().argmax(1)
            rows.clamp_(min=-1)
        rows[:, 0].mul_(2)
        rows.detach().add_(1)
        return rows.square().sum(0), best.sum()

    return function


def transcribing():
    def function(x, labels):
        rows, length = labels.shape
        steps, lengths = length - torch.arange(rows) % 3, torch.arange(rows) % 7
        scores, words = x.log_softmax(-1).transpose(0, 1), labels[:, 1:].clamp(min=1)
        return F.ctc_loss(scores, words, steps, lengths, zero_infinity=True)

    return function


class Quantize(torch.autograd.Function):
    """Its gradient is not even linear."""

    @staticmethod
    def forward(context, x, scale, limit):
        context.save_for_backward(x, scale)
        context.limit = limit
        return (x / scale).round() * scale, x.argmax(-1), x.view_as(x)

    @staticmethod
    def backward(context, gradient, _, reversed_gradient):
        x, scale = context.saved_tensors
        passed = gradient.clamp(-context.limit, context.limit)
        passed[x.abs() > 1] = 0
        return passed - reversed_gradient, gradient * x / scale, None


def custom_gradients():
    layer, scale = nn.Linear(8, 8).double(), nn.Parameter(torch.rand(8).double() + 0.1)
    quantize = Quantize.apply

    def function(x):
        y, _, same = quantize(layer(x), scale, 0.5)
        return *quantize(y * same, scale, 1.0), quantize(x.detach(), scale.detach(), 1.0)[0]

    return function


def writing_in_place():
    def function(x):
        values, _ = x.topk(2)
        values *= 2
        masked = x.masked_fill(x < 0, -math.inf)
        masked.data.clamp_(min=-3)
        return values, masked

    return function


PATTERNS = {
    "convolutional": Pattern(convolutional, images, ("conv2d", "conv2d_transpose", "max_pool")),
    "shuffling": Pattern(shuffling, images),
    "temporal": Pattern(temporal, sequences, ("conv2d", "avg_pool")),
    "volumes": Pattern(volumes, lambda rows, length: (floats(rows, 2, length, 4, 4),)),
    "transformer": Pattern(lambda: transformer(True), padded, ("attention",)),
    "time_major_transformer": Pattern(lambda: transformer(False), padded, ("attention",)),
    "attention_with_weights": Pattern(attention_with_weights, padded, ("attention",)),
    "spelled_attention": Pattern(spelled_attention, sequences, ("attention",)),
    "rotary_groups": Pattern(rotary_groups, padded, ("attention",)),
    "lstm": Pattern(
        lambda: recurrent(nn.LSTM, bidirectional=True, proj_size=3), sequences, ("scan",)
    ),
    "gru": Pattern(lambda: recurrent(nn.GRU), sequences, ("scan",)),
    "rnn": Pattern(
        lambda: recurrent(nn.RNN, nonlinearity="relu", bias=False), sequences, ("scan",)
    ),
    "cells": Pattern(cells, sequences),
    "next_word_loss": Pattern(next_word_loss, labelled),
    "picking": Pattern(picking, labelled),
    "embeddings": Pattern(embeddings, labelled),
    "messages": Pattern(messages, labelled),
    "forces": Pattern(forces, sequences),
    "spectral": Pattern(spectral, images),
    "kinks": Pattern(kinks, sequences),
    "whole_sequences": Pattern(whole_sequences, labelled),
    "custom_gradients": Pattern(custom_gradients, sequences),
    "writing_in_place": Pattern(writing_in_place, sequences),
    "oversized_window": Pattern(oversized_window, images),
    "unpooling": Pattern(unpooling, images),
    "selecting": Pattern(selecting, labelled),
    "writing_to_selections": Pattern(writing_to_selections, labelled),
    "transcribing": Pattern(transcribing, labelled, ("scan",)),
}
