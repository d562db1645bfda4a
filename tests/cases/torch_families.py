"""Small PyTorch models of twelve families. As a program, it trains each and prints a hash."""

import sys
from collections.abc import Callable
from typing import NamedTuple

import torch
import xxhash
from torch import nn
from torch.nn import functional as F

import kelpdist as kd

WORDS = 40
# Rows and length of each step's batch.
SIZES = [(6, 7), (6, 7), (5, 9), (6, 7), (5, 9)]


class Family(NamedTuple):
    model: nn.Module
    loss: Callable
    batch: Callable  # From rows and a length to the step's arguments.


def own_loss(model, batch):
    return model(**batch).loss


def text(labels):
    def batch(rows, length):
        ids, mask = torch.randint(1, WORDS, (rows, length)), torch.ones(rows, length).long()
        ids[1, -2:], mask[1, -2:] = 0, 0
        return ({"input_ids": ids, "attention_mask": mask, "labels": labels(ids, mask)},)

    return batch


def next_words(ids, mask):
    return ids.masked_fill(mask == 0, -100)


def pictures(rows, _):
    return ({"pixel_values": torch.randn(rows, 3, 32, 32), "labels": torch.randint(3, (rows,))},)


def pretrained_kind(name, config, batch, **options):
    import transformers

    model = getattr(transformers, name)(getattr(transformers, config)(**options))
    return Family(model, own_loss, batch)


ENCODER = {
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_attention_heads": 2,
    "num_hidden_layers": 1,
}
TOKENS = {"vocab_size": WORDS, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}


def bert(rate):
    rates = {"hidden_dropout_prob": rate, "attention_probs_dropout_prob": rate}
    batch = text(lambda ids, _: ids[:, 0] % 2)
    return pretrained_kind(
        "BertForSequenceClassification", "BertConfig", batch, **ENCODER, **TOKENS, **rates
    )


def gpt2(rate):
    sizes = {"n_embd": 16, "n_head": 2, "n_layer": 1, "n_positions": 16}
    rates = dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], rate)
    return pretrained_kind(
        "GPT2LMHeadModel", "GPT2Config", text(next_words), **sizes, **TOKENS, **rates
    )


def llama(rate):
    options = {"num_key_value_heads": 1, "attention_dropout": rate}
    return pretrained_kind(
        "LlamaForCausalLM", "LlamaConfig", text(next_words), **ENCODER, **TOKENS, **options
    )


def t5(rate):
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 2}
    options = {"dropout_rate": rate, "decoder_start_token_id": 0}
    batch = text(lambda ids, mask: next_words(ids, mask)[:, 2:].contiguous())
    return pretrained_kind(
        "T5ForConditionalGeneration", "T5Config", batch, **sizes, **TOKENS, **options
    )


def vit(rate):
    options = {"image_size": 32, "patch_size": 8, "num_labels": 3, "hidden_dropout_prob": rate}
    return pretrained_kind("ViTForImageClassification", "ViTConfig", pictures, **ENCODER, **options)


def resnet(rate):
    sizes = {"embedding_size": 16, "hidden_sizes": [16, 32], "depths": [1, 1], "num_labels": 3}
    return pretrained_kind(
        "ResNetForImageClassification", "ResNetConfig", pictures, layer_type="basic", **sizes
    )


def convnext(rate):
    sizes = {"hidden_sizes": [8, 16], "depths": [1, 1], "num_stages": 2, "num_labels": 3}
    options = {"drop_path_rate": rate, "layer_scale_init_value": 0.5}
    return pretrained_kind(
        "ConvNextForImageClassification", "ConvNextConfig", pictures, **sizes, **options
    )


def mobilenet(rate):
    sizes = {"depth_multiplier": 0.1, "expand_ratio": 2.0, "output_stride": 8, "num_labels": 3}
    # Across 52 layers, a ReLU that rounding flips would change the gradients by more than 1e-4.
    options = {"classifier_dropout_prob": rate, "hidden_act": "silu", "initializer_range": 0.3}
    return pretrained_kind(
        "MobileNetV2ForImageClassification", "MobileNetV2Config", pictures, **sizes, **options
    )


class UNet(nn.Module):
    def __init__(self, rate):
        super().__init__()

        def block(inputs, filters):
            convolution = nn.Conv2d(inputs, filters, 3, padding=1, bias=False)
            return nn.Sequential(convolution, nn.BatchNorm2d(filters), nn.ReLU(inplace=True))

        self.down, self.middle, self.up = block(1, 4), block(4, 8), block(8, 4)
        self.enlarge, self.head = nn.ConvTranspose2d(8, 4, 2, stride=2), nn.Conv2d(4, 2, 1)
        self.dropout = nn.Dropout2d(rate)

    def forward(self, x):
        skip = self.down(x)
        x = self.enlarge(self.dropout(self.middle(F.max_pool2d(skip, 2))))
        return self.head(self.up(torch.cat([skip, x], dim=1)))


def unet(rate):
    def batch(rows, _):
        images = torch.randn(rows, 1, 8, 8)
        return images, (images[:, 0] > 0).long()

    return Family(UNet(rate), lambda model, x, y: F.cross_entropy(model(x), y), batch)


class Tagger(nn.Module):
    def __init__(self, rate):
        super().__init__()
        self.table = nn.Embedding(WORDS, 8, padding_idx=0)
        self.lstm = nn.LSTM(8, 8, num_layers=2, dropout=rate, batch_first=True)
        self.head = nn.Linear(8, WORDS)
        self.head.weight = self.table.weight

    def forward(self, ids):
        return self.head(self.lstm(self.table(ids))[0])


def lstm(rate):
    def loss(model, ids):
        return F.cross_entropy(model(ids[:, :-1]).flatten(0, 1), ids[:, 1:].flatten())

    return Family(Tagger(rate), loss, lambda rows, length: (torch.randint(WORDS, (rows, length)),))


def pinn(rate):
    def burgers(model, points):
        points = points.clone().requires_grad_()
        u = model(points)
        (first,) = torch.autograd.grad(u, points, torch.ones_like(u), create_graph=True)
        (second,) = torch.autograd.grad(first[:, 0].sum(), points, create_graph=True)
        residual = first[:, 1] + u[:, 0] * first[:, 0] - 0.1 * second[:, 0]
        return residual.square().mean() + (u[:, 0] - points[:, 0].sin()).square().mean()

    layers = nn.Linear(2, 16), nn.Tanh(), nn.Dropout(rate), nn.Linear(16, 16), nn.Tanh()
    model = nn.Sequential(*layers, nn.Linear(16, 1))
    return Family(model, burgers, lambda rows, _: (torch.rand(rows, 2),))


class NeuralOperator(nn.Module):
    def __init__(self, rate, width=4, modes=3):
        super().__init__()
        self.lift, self.project = nn.Linear(1, width), nn.Linear(width, 1)
        self.spectral = nn.Parameter(torch.randn(width, width, modes, modes, dtype=torch.cfloat))
        self.local, self.dropout, self.modes = nn.Conv2d(width, width, 1), nn.Dropout(rate), modes

    def forward(self, x):
        x, modes = self.lift(x).permute(0, 3, 1, 2), self.modes
        spectrum = torch.fft.rfft2(x)
        mixed = torch.zeros(spectrum.shape, dtype=torch.cfloat)
        low = spectrum[:, :, :modes, :modes]
        mixed[:, :, :modes, :modes] = torch.einsum("bixy,ioxy->boxy", low, self.spectral)
        x = F.gelu(torch.fft.irfft2(mixed, s=x.shape[-2:]) + self.local(x))
        return self.project(self.dropout(x).permute(0, 2, 3, 1))


def neural_operator(rate):
    def batch(rows, _):
        field = torch.randn(rows, 8, 8, 1)
        return field, field.roll(1, 1)

    return Family(NeuralOperator(rate), lambda model, x, y: F.mse_loss(model(x), y), batch)


FAMILIES = {
    make.__name__: make
    for make in (
        *(bert, gpt2, llama, t5, vit, resnet, convnext, mobilenet),
        *(unet, lstm, pinn, neural_operator),
    )
}


def prepare(name, rate):
    torch.manual_seed(0)
    model, loss, batch = FAMILIES[name](rate)
    # With the usual epsilon, a gradient that is zero but for rounding would move its weight.
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3, eps=1e-4)
    return model.train(), optimizer, loss, [batch(*sizes) for sizes in SIZES]


def train(name, rate):
    model, optimizer, loss, batches = prepare(name, rate)
    step = kd.torch.train_step(model, optimizer, loss, clip_norm=1.0, device="cpu")
    return model, optimizer, [step(*batch) for batch in batches]


def digest(model, optimizer, losses):
    states = [x for state in optimizer.state_dict()["state"].values() for x in state.values()]
    tensors = [*model.state_dict().values(), *states, *losses]
    return xxhash.xxh3_64_hexdigest(b"".join(x.numpy().tobytes() for x in tensors))


if __name__ == "__main__":
    for name in sys.argv[1:]:
        for rate in (0.0, 0.2):
            sys.stdout.write(f"{name} {rate} {digest(*train(name, rate))}\n")
            sys.stdout.flush()
