"""The workloads' models in PyTorch."""

import itertools
from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.workloads import BLOCKS, HEADS, NORM_EPSILON, Array, Workload


class Tiny(nn.Module):
    def __init__(self, workload: Workload) -> None:
        super().__init__()
        self.a, self.b = map(_parameter, workload.weights())

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return functional.mse_loss(torch.addmm(self.b, self.a, x), y)


class Autoencoder(nn.Module):
    def __init__(self, workload: Workload) -> None:
        super().__init__()
        encode, decode = _linear_layers(workload.weights())
        self.net = nn.Sequential(encode, nn.Softplus(), decode)

    def forward(self, x: Tensor) -> Tensor:
        return 0.5 * functional.mse_loss(self.net(x), x, reduction="sum")


class Mlp(nn.Module):
    def __init__(self, workload: Workload) -> None:
        super().__init__()
        first, second, last = _linear_layers(workload.weights())
        self.net = nn.Sequential(first, nn.ReLU(inplace=True), second, nn.ReLU(inplace=True), last)

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return functional.cross_entropy(self.net(x), y)


class Cnn(nn.Module):
    def __init__(self, workload: Workload) -> None:
        super().__init__()
        weights, self.features = workload.weights(), nn.Sequential()
        for kernel, bias in (weights[:2], weights[2:4]):
            layer = nn.Conv2d(kernel.shape[2], kernel.shape[3], 5, padding=2)
            layer.weight, layer.bias = _parameter(kernel.transpose(3, 2, 0, 1)), _parameter(bias)
            self.features.extend([layer, nn.ReLU(inplace=True), nn.MaxPool2d(2)])
        self.features.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        hidden, last = _linear_layers(weights[4:])
        self.head = nn.Sequential(hidden, nn.ReLU(inplace=True), nn.Dropout(workload.dropout), last)

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        # The channels are last in memory throughout, so neither permutation copies.
        features = self.features(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        return functional.cross_entropy(self.head(features.flatten(1)), y)


class Lstm(nn.Module):
    def __init__(self, workload: Workload) -> None:
        super().__init__()
        table, *inner, kernel, bias = workload.weights()
        self.table, (self.dense,) = _parameter(table), _linear_layers([kernel, bias])
        self.lstm = nn.LSTM(table.shape[1], table.shape[1], num_layers=2, batch_first=True)
        for layer, arrays in enumerate([inner[:3], inner[3:]]):
            for name, array in zip(("weight_ih", "weight_hh", "bias_ih"), arrays, strict=True):
                setattr(self.lstm, f"{name}_l{layer}", _parameter(array.T))
            # The others have one bias. Training a second one would double its steps.
            getattr(self.lstm, f"bias_hh_l{layer}").requires_grad_(False).zero_()

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        hidden, _ = self.lstm(functional.embedding(x, self.table))
        return functional.cross_entropy(self.dense(hidden.flatten(0, 1)), y.flatten())


class Embedding(nn.Module):
    def __init__(self, workload: Workload) -> None:
        super().__init__()
        table, *dense = workload.weights()
        self.bag = nn.EmbeddingBag(
            len(table), table.shape[1], sparse=True, _weight=_parameter(table)
        )
        (self.dense,) = _linear_layers(dense)

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return functional.cross_entropy(self.dense(self.bag(x)), y)


class GptBlock(nn.Module):
    def __init__(self, weights: Iterator[Array]) -> None:
        super().__init__()
        self.norm = _layer_norm(weights)
        self.qkv, self.output = _linear_layers(list(itertools.islice(weights, 4)))
        norm = _layer_norm(weights)
        widen, narrow = _linear_layers(list(itertools.islice(weights, 4)))
        self.network = nn.Sequential(norm, widen, nn.GELU(), narrow)

    def forward(self, x: Tensor) -> Tensor:
        thirds = self.qkv(self.norm(x)).chunk(3, dim=2)
        q, k, v = (third.unflatten(2, (HEADS, -1)).transpose(1, 2) for third in thirds)
        heads = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.output(heads.transpose(1, 2).flatten(2))
        return x + self.network(x)


class Gpt(nn.Module):
    def __init__(self, workload: Workload) -> None:
        super().__init__()
        weights = iter(workload.weights())
        self.table, self.positions = map(_parameter, itertools.islice(weights, 2))
        blocks = [GptBlock(weights) for _ in range(BLOCKS)]
        self.net = nn.Sequential(*blocks, _layer_norm(weights), *_linear_layers(list(weights)))

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        logits = self.net(functional.embedding(x, self.table) + self.positions)
        return functional.cross_entropy(logits.flatten(0, 1), y.flatten())


class BasicBlock(nn.Module):
    def __init__(self, weights: Iterator[Array], stride: int) -> None:
        super().__init__()
        first, second = _normalized_convolution(weights, stride), _normalized_convolution(weights)
        self.residual = nn.Sequential(first, nn.ReLU(inplace=True), second)
        self.shortcut = _normalized_convolution(weights, stride) if stride > 1 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.residual(x).add_(self.shortcut(x)).relu_()


class Resnet(nn.Module):
    def __init__(self, workload: Workload) -> None:
        super().__init__()
        weights = iter(workload.weights())
        self.net = nn.Sequential(
            _normalized_convolution(weights),
            nn.ReLU(inplace=True),
            *(BasicBlock(weights, stride) for stride in workload.strides),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            *_linear_layers(list(weights)),
        )
        self.net.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return functional.cross_entropy(self.net(x.permute(0, 3, 1, 2)), y)


# A model's forward pass goes from the batch to the loss.
MODELS: dict[str, Callable[[Workload], nn.Module]] = {
    "tiny": Tiny,
    "autoencoder": Autoencoder,
    "mlp": Mlp,
    "cnn": Cnn,
    "lstm": Lstm,
    "embedding": Embedding,
    "gpt": Gpt,
    "resnet": Resnet,
    "resnet18": Resnet,
}


def _parameter(array: Array) -> nn.Parameter:
    return nn.Parameter(torch.tensor(array).contiguous())


def _linear_layers(weights: list[Array]) -> list[nn.Linear]:
    layers = []
    for kernel, bias in zip(weights[::2], weights[1::2], strict=True):
        layer = nn.Linear(kernel.shape[0], kernel.shape[1])
        layer.weight, layer.bias = _parameter(kernel.T), _parameter(bias)
        layers.append(layer)
    return layers


def _layer_norm(weights: Iterator[Array]) -> nn.LayerNorm:
    gamma, beta = itertools.islice(weights, 2)
    layer = nn.LayerNorm(len(gamma), NORM_EPSILON)
    layer.weight, layer.bias = _parameter(gamma), _parameter(beta)
    return layer


def _normalized_convolution(weights: Iterator[Array], stride: int = 1) -> nn.Sequential:
    kernel, gamma, beta = itertools.islice(weights, 3)
    side, _, inputs, filters = kernel.shape
    convolution = nn.Conv2d(inputs, filters, side, stride, padding=side // 2, bias=False)
    convolution.weight = _parameter(kernel.transpose(3, 2, 0, 1))
    norm = nn.BatchNorm2d(filters, NORM_EPSILON)
    norm.weight, norm.bias = _parameter(gamma), _parameter(beta)
    return nn.Sequential(convolution, norm)
