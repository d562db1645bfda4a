"""Well-known architectures in plain PyTorch, at any width, and their export."""

import io
import warnings

import onnx
import pytest

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional


def exported(module, inputs, opset=17, open_axes=("batch",), outputs=("y",), **options):
    """``inputs`` holds arrays by name."""
    file, axes = io.BytesIO(), dict(enumerate(open_axes))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module,
            tuple(map(torch.from_numpy, inputs.values())),
            file,
            dynamo=False,
            opset_version=opset,
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_axes=dict.fromkeys(inputs, axes),
            **options,
        )
    return onnx.load_from_string(file.getvalue())


def _classifier(features, hidden, classes):
    layers = [nn.Flatten()]
    for width in (features, hidden):
        layers += [nn.Dropout(), nn.Linear(width, hidden), nn.ReLU()]
    return [*layers, nn.Linear(hidden, classes)]


def mlp():
    return nn.Sequential(nn.Linear(5, 8), nn.BatchNorm1d(8), nn.GELU(), nn.Linear(8, 3))


def alexnet(width=64, grid=6, classes=1000):
    w, pool = width, nn.MaxPool2d(3, 2)
    return nn.Sequential(
        *(nn.Conv2d(3, w, 11, 4, 2), nn.ReLU(), pool),
        *(nn.Conv2d(w, 3 * w, 5, 1, 2), nn.ReLU(), pool),
        *(nn.Conv2d(3 * w, 6 * w, 3, 1, 1), nn.ReLU(), nn.Conv2d(6 * w, 4 * w, 3, 1, 1), nn.ReLU()),
        *(nn.Conv2d(4 * w, 4 * w, 3, 1, 1), nn.ReLU(), pool, nn.AdaptiveAvgPool2d(grid)),
        *_classifier(4 * w * grid**2, 64 * w, classes),
    )


def vgg16(width=64, grid=7, classes=1000):
    layers, depth = [], 3
    for factor, repeats in ((1, 2), (2, 2), (4, 3), (8, 3), (8, 3)):
        for _ in range(repeats):
            layers += [nn.Conv2d(depth, depth := factor * width, 3, padding=1), nn.ReLU()]
            nn.init.kaiming_normal_(layers[-2].weight)
        layers.append(nn.MaxPool2d(2))
    head = _classifier(depth * grid**2, 64 * width, classes)
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(grid), *head)


class Residual(nn.Module):
    def __init__(self, before, after):
        super().__init__()
        stride = after // before
        self.conv1 = nn.Conv2d(before, after, 3, stride, 1, bias=False)
        self.conv2 = nn.Conv2d(after, after, 3, 1, 1, bias=False)
        self.bn1, self.bn2 = nn.BatchNorm2d(after), nn.BatchNorm2d(after)
        shortcut = nn.Conv2d(before, after, 1, stride, bias=False), nn.BatchNorm2d(after)
        self.downsample = nn.Sequential(*shortcut[: 2 * (stride > 1)])

    def forward(self, x):
        y = self.bn2(self.conv2(F.relu(self.bn1(self.conv1(x)))))
        return F.relu(y + self.downsample(x))


class ResNet18(nn.Module):
    def __init__(self, width=64, classes=1000):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, width, 7, 2, 3, bias=False), nn.BatchNorm2d(width)
        for number in range(1, 5):
            before, width = width, width * min(number, 2)
            stage = nn.Sequential(Residual(before, width), Residual(width, width))
            self.add_module(f"layer{number}", stage)
        self.fc = nn.Linear(width, classes)

    def forward(self, x):
        x = F.max_pool2d(F.relu(self.bn1(self.conv1(x))), 3, 2, 1)
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(torch.flatten(F.adaptive_avg_pool2d(x, 1), 1))


class Tagger(nn.Module):
    def __init__(self, kind=nn.LSTM):
        super().__init__()
        self.words, self.head = nn.Embedding(20, 5), nn.Linear(12, 20)
        self.loop = kind(5, 6, num_layers=2, batch_first=True, bidirectional=True)

    def forward(self, ids):
        return self.head(self.loop(self.words(ids))[0])


class Block(nn.Module):
    def __init__(self, width, norm_first):
        super().__init__()
        self.norm_first, self.norm1, self.norm2 = norm_first, *map(nn.LayerNorm, [width] * 2)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        activation = nn.GELU("tanh" if norm_first else "none")
        self.mlp = nn.Sequential(nn.Linear(width, 16), activation, nn.Linear(16, width))

    def attend(self, x, visible):
        batch, time, width = x.shape
        q, k, v = (y.view(batch, time, 2, -1).transpose(1, 2) for y in self.qkv(x).split(width, 2))
        scores = (q @ k.transpose(2, 3) * 0.5).masked_fill(~visible, -1e9)
        return self.out((scores.softmax(-1) @ v).transpose(1, 2).reshape(batch, time, -1))

    def forward(self, x, visible):
        if self.norm_first:
            x = x + self.attend(self.norm1(x), visible)
            return x + self.mlp(self.norm2(x))
        x = self.norm1(x + self.attend(x, visible))
        return self.norm2(x + self.mlp(x))


class Transformer(nn.Module):
    """GPT-2 if it is causal, and else BERT."""

    def __init__(self, causal, width=8):
        super().__init__()
        self.words, self.places = nn.Embedding(20, width), nn.Embedding(32, width)
        self.blocks = nn.ModuleList(Block(width, causal) for _ in range(2))
        self.norm, self.causal = nn.LayerNorm(width), causal
        self.register_buffer("past", torch.ones(32, 32).tril())

    def forward(self, ids, mask):
        rows, times = torch.arange(ids.shape[0]), torch.arange(ids.shape[1])
        # Hugging Face's models look their masks up like this.
        visible = mask.bool()[rows[:, None, None, None], times[None, None, None, :]]
        if self.causal:
            visible = visible & (self.past[: ids.shape[1], : ids.shape[1]] * 2 > 1)
        x = self.words(ids) + self.places(times)
        for block in self.blocks:
            x = block(x, visible)
        return self.norm(x) @ self.words.weight.T


class Attentions(nn.Module):
    """The five usual ways to write attention, one after another."""

    def __init__(self):
        super().__init__()
        self.qkv, self.layer = nn.Linear(16, 48), nn.MultiheadAttention(16, 2, batch_first=True)

    def forward(self, x, padding):
        batch, time, width = x.shape

        def with_heads(attend, x):
            parts = (y.view(batch, time, 2, 8).transpose(1, 2) for y in self.qkv(x).split(width, 2))
            return attend(*parts).transpose(1, 2).reshape(batch, time, width)

        def by_hand(q, k, v):
            later = torch.ones(time, time).tril() == 0
            return (q @ k.transpose(2, 3) / 8**0.5).masked_fill(later, -torch.inf).softmax(-1) @ v

        built_in = F.scaled_dot_product_attention
        x = with_heads(lambda *qkv: built_in(*qkv, is_causal=True), x)
        x = with_heads(lambda *qkv: built_in(*qkv, padding[:, None, None]), x)
        x = with_heads(by_hand, x)
        x = self.layer(x, x, x, key_padding_mask=~padding)[0]
        return self.layer(x, x, x, key_padding_mask=~padding, need_weights=False)[0]
