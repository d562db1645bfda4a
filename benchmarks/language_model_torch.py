"""The recipe of examples/lstm_language_model.py in PyTorch, with the same flags and batches.

python -m benchmarks.language_model_torch --text book.txt
"""

import argparse
import itertools
import math
import runpy
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.workloads import BETA_2, EPSILON

RECIPE = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "lstm_language_model.py"))
State = tuple[Tensor, Tensor] | None


class LanguageModel(nn.Module):
    """Its weights are drawn as in Keras, whose LSTM has one bias where PyTorch's has two."""

    def __init__(self, words: int, units: int, dropout: float) -> None:
        super().__init__()
        self.embedding, self.dropout = nn.Embedding(words, units), nn.Dropout(dropout)
        self.lstm, self.dense = nn.LSTM(units, units, batch_first=True), nn.Linear(units, words)
        kernel, recurrent_kernel, bias, second_bias = self.lstm.parameters()
        nn.init.uniform_(self.embedding.weight, -0.05, 0.05)
        nn.init.orthogonal_(recurrent_kernel)
        for weight in kernel, self.dense.weight:
            nn.init.xavier_uniform_(weight)
        for weight in bias, second_bias, self.dense.bias:
            nn.init.zeros_(weight)
        nn.init.ones_(bias[units : 2 * units])
        second_bias.requires_grad_(False)

    def forward(self, x: Tensor, y: Tensor, state: State) -> tuple[Tensor, State]:
        outputs, (h, c) = self.lstm(self.dropout(self.embedding(x)), state)
        logits = self.dense(self.dropout(outputs))
        return functional.cross_entropy(logits.flatten(0, 1), y.flatten()), (h.detach(), c.detach())


def main(options: argparse.Namespace) -> None:
    torch.manual_seed(options.seed)
    torch.set_flush_denormal(True)
    model = LanguageModel(options.words, options.units, options.dropout)
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.Adam(weights, RECIPE["RATE"], fused=True)
    steps = itertools.count(1)

    def mean_loss(ids: Any, training: bool) -> float:
        model.train(training)
        state, total, count = None, 0.0, 0
        for xs, ys in RECIPE["windows"](ids):
            with torch.set_grad_enabled(training):
                loss, state = model(torch.tensor(xs), torch.tensor(ys), state)
            if training:
                optimizer.zero_grad()
                loss.backward()
                nn.utils.clip_grad_norm_(weights, RECIPE["CLIP"])
                # PyTorch adds epsilon after the correction. This makes its formula Keras's.
                optimizer.param_groups[0]["eps"] = EPSILON / math.sqrt(1 - BETA_2 ** next(steps))
                optimizer.step()
            total, count = total + loss.item() * ys.size, count + ys.size
        return total / count

    for epoch in range(1, options.epochs + 1):
        seen, unseen = mean_loss(options.training, True), mean_loss(options.validation, False)
        print(f"epoch {epoch}: training loss {seen:.4f}, validation loss {unseen:.4f}")


if __name__ == "__main__":
    main(RECIPE["read_options"]())
