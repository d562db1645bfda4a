"""Samples greedily from GPT-2 with the example's key-value cache, in turns with `transformers`.

python -m benchmarks.sampling --hub openai-community/gpt2

Both take the same prompt on the same cores, in float32, and must write the same tokens. Loading
the weights is left out. Our time includes building the cached model and planning its steps, anew
in every round; the first round also builds any kernels that are not on disk yet.
"""

import argparse
import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

from kelpdist.comm.cores import thread_count

EXAMPLES = Path(__file__).parents[1] / "examples/pretrained"
PROMPT = [464, 885, 34431, 8222, 318, 1363, 284]  # "The kelp forest is home to"
# Long enough for the other contender's threads to stop spinning.
PAUSE_SECONDS = 0.3


def with_kelpdist(folder: Path, count: int) -> Callable[[], list[int]]:
    import gpt2

    config = json.loads((folder / "config.json").read_text())
    model = gpt2.from_safetensors(folder / "model.safetensors", config)
    return lambda: gpt2.continued(model, PROMPT, count)


def with_transformers(folder: Path, count: int) -> Callable[[], list[int]]:
    import torch
    from transformers import AutoModelForCausalLM

    torch.set_num_threads(thread_count())
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    model.generation_config.eos_token_id = None  # Neither stops early.
    prompt = torch.tensor([PROMPT])
    options = {"attention_mask": torch.ones_like(prompt), "do_sample": False, "use_cache": True}
    generate = torch.inference_mode()(model.generate)
    return lambda: generate(prompt, max_new_tokens=count, **options)[0].tolist()


def main() -> None:
    sys.path.insert(0, str(EXAMPLES))
    import hub

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    hub.add_flags(parser, "openai-community/gpt2")
    parser.add_argument("--tokens", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    folder = hub.folder_of(options, ["config.json", "model.safetensors"])
    contenders = [make(folder, options.tokens) for make in (with_kelpdist, with_transformers)]

    print(f"{options.tokens} tokens after {len(PROMPT)}, on {thread_count()} threads\n")
    print("| round | kelpdist, with planning | transformers | our speed-up |")
    print("| --- | --- | --- | --- |")
    ratios = []
    for number in range(1, options.rounds + 1):
        seconds, texts = [], []
        for sample in contenders:
            time.sleep(PAUSE_SECONDS)
            start = time.perf_counter()
            texts.append(sample())
            seconds.append(time.perf_counter() - start)
        if texts[0] != texts[1]:
            raise SystemExit(f"The tokens differ:\n{texts[0]}\n{texts[1]}")
        ratios.append(seconds[1] / seconds[0])
        print(f"| {number} | {seconds[0]:.2f} s | {seconds[1]:.2f} s | {ratios[-1]:.2f}× |")
    print(f"\nThe tokens are the same. Median speed-up: {statistics.median(ratios):.2f}×")


if __name__ == "__main__":
    main()
