"""GPT-2 and ResNet-18 in plain PyTorch, as functions of the arrays in their published files."""

import torch
from torch.nn import functional as F


def gpt2(w, tokens, config):
    def norm(x, name):
        scale, offset = w[f"{name}.weight"], w[f"{name}.bias"]
        return F.layer_norm(x, x.shape[-1:], scale, offset, config["layer_norm_epsilon"])

    def linear(x, name):
        return x @ w[f"{name}.weight"] + w[f"{name}.bias"]

    x = w["wte.weight"][tokens] + w["wpe.weight"][: tokens.shape[1]]
    for h in (f"h.{number}" for number in range(config["n_layer"])):
        parts = linear(norm(x, f"{h}.ln_1"), f"{h}.attn.c_attn").chunk(3, -1)
        heads = (part.unflatten(-1, (config["n_head"], -1)).transpose(1, 2) for part in parts)
        mixed = F.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + linear(mixed.transpose(1, 2).flatten(2), f"{h}.attn.c_proj")
        hidden = F.gelu(linear(norm(x, f"{h}.ln_2"), f"{h}.mlp.c_fc"), approximate="tanh")
        x = x + linear(hidden, f"{h}.mlp.c_proj")
    return norm(x, "ln_f") @ w["wte.weight"].T


def random_gpt2(config):
    width = config["n_embd"]
    shapes = {"wte.weight": (config["vocab_size"], width)}
    shapes["wpe.weight"] = config["n_positions"], width
    parts = {"ln_1": (width,), "attn.c_attn": (width, 3 * width), "attn.c_proj": (width, width)}
    parts |= {"ln_2": (width,), "mlp.c_fc": (width, 4 * width), "mlp.c_proj": (4 * width, width)}
    named = {f"h.{n}.{part}": s for n in range(config["n_layer"]) for part, s in parts.items()}
    for name, shape in {**named, "ln_f": (width,)}.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    torch.manual_seed(0)
    return {
        name: 0.3 * torch.randn(shape) + ("ln_" in name and name.endswith("weight"))
        for name, shape in shapes.items()
    }


def resnet18(w, pictures, training=False):
    def convolved(x, name, norm, stride=1):
        kernel = w[f"{name}.weight"]
        x = F.conv2d(x, kernel, None, stride, kernel.shape[-1] // 2)
        state = (w[f"{norm}.{part}"] for part in ("running_mean", "running_var", "weight", "bias"))
        return F.batch_norm(x, *state, training)

    x = (pictures - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor([0.229, 0.224, 0.225])
    x = F.max_pool2d(convolved(x.permute(0, 3, 1, 2), "conv1", "bn1", 2).relu(), 3, 2, 1)
    for name in (f"layer{stage}.{block}" for stage in range(1, 5) for block in (0, 1)):
        shrinks = f"{name}.downsample.0.weight" in w
        y = convolved(x, f"{name}.conv1", f"{name}.bn1", 1 + shrinks).relu()
        if shrinks:
            x = convolved(x, f"{name}.downsample.0", f"{name}.downsample.1", 2)
        x = (x + convolved(y, f"{name}.conv2", f"{name}.bn2")).relu()
    return F.linear(x.mean((2, 3)), w["fc.weight"], w["fc.bias"])


def random_resnet18(width, classes):
    torch.manual_seed(0)
    modules = {"fc": torch.nn.Linear(8 * width, classes)}

    def add(name, norm, inputs, outputs, size):
        modules[name] = torch.nn.Conv2d(inputs, outputs, size, bias=False)
        modules[norm] = torch.nn.BatchNorm2d(outputs)

    add("conv1", "bn1", 3, width, 7)
    inputs = width
    for stage in range(4):
        for name in (f"layer{stage + 1}.{block}" for block in (0, 1)):
            outputs = width * 2**stage
            add(f"{name}.conv1", f"{name}.bn1", inputs, outputs, 3)
            add(f"{name}.conv2", f"{name}.bn2", outputs, outputs, 3)
            if inputs != outputs:
                add(f"{name}.downsample.0", f"{name}.downsample.1", inputs, outputs, 1)
            inputs = outputs
    return {
        f"{name}.{part}": value + 0.2 * torch.rand(value.shape) if value.ndim == 1 else value
        for name, module in modules.items()
        for part, value in module.state_dict().items()
    }


def losses_of_sgd(network, weights, x, y, steps, rate):
    """The loss before each step on one batch."""
    w = {name: value.clone() for name, value in weights.items()}
    floats = {name: value for name, value in w.items() if value.is_floating_point()}
    trained = [value.requires_grad_() for name, value in floats.items() if "running" not in name]
    optimizer, losses = torch.optim.SGD(trained, rate), []
    for _ in range(steps):
        optimizer.zero_grad()
        loss = F.cross_entropy(
            network(w, torch.tensor(x)).flatten(0, -2), torch.tensor(y).flatten()
        )
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses
