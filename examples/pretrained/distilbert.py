"""Fine-tunes Hugging Face's DistilBERT, as the PyTorch module that it is, to classify texts.

mpirun -n 4 python examples/pretrained/distilbert.py reviews.csv \\
    --hub distilbert/distilbert-base-uncased --out tuned

The table needs the columns `text` and `label`. A tenth of its rows is kept for testing.
"""

import argparse
import csv

import hub
import torch
import transformers
from torch.utils.data import DataLoader, random_split

import kelpdist as kd

FILES = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]


def read(path):
    with open(path, newline="", encoding="utf-8") as file:
        table = csv.DictReader(file)
        if not {"text", "label"} <= set(table.fieldnames or ()):
            raise SystemExit(f"{path} needs the columns text and label.")
        return [(row["text"], row["label"]) for row in table]


def loss_fn(model, batch):
    return model(**batch).loss


def count_right(model, batch):
    return (model(**batch).logits.argmax(1) == batch["labels"]).sum()


def main():
    parser = argparse.ArgumentParser(description="Fine-tune DistilBERT on a table of texts.")
    parser.add_argument("table", help="a CSV file with the columns text and label")
    hub.add_flags(parser, "distilbert/distilbert-base-uncased")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--batch-size", type=int, default=16, help="over all ranks")
    parser.add_argument("--learning-rate", type=float, default=5e-5)
    parser.add_argument("--precision", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument("--out", help="a folder for the tuned model")
    options = parser.parse_args()

    torch.manual_seed(0)  # So that all ranks split and shuffle alike.
    rows, folder = read(options.table), hub.folder_of(options, FILES)
    labels = sorted({label for _, label in rows})
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        folder, id2label=dict(enumerate(labels))
    )

    def collate(examples):
        """Each batch is as long as its longest text."""
        texts, names = zip(*examples, strict=True)
        batch = tokenizer(list(texts), padding=True, truncation=True, return_tensors="pt")
        return {**batch, "labels": torch.tensor([labels.index(name) for name in names])}

    train, test = random_split(rows, [0.9, 0.1])
    loader = DataLoader(train, options.batch_size, shuffle=True, collate_fn=collate)
    optimizer = torch.optim.AdamW(model.parameters(), options.learning_rate)
    steps = options.epochs * len(loader)
    scheduler = transformers.get_linear_schedule_with_warmup(optimizer, steps // 10, steps)
    step = kd.torch.train_step(model, optimizer, loss_fn, clip_norm=1, precision=options.precision)
    evaluate = kd.torch.forward(model, count_right, precision=options.precision)

    for epoch in range(1, options.epochs + 1):
        model.train()
        total = 0.0
        for batch in loader:
            total += step(batch)
            scheduler.step()
        model.eval()
        right = sum(map(evaluate, DataLoader(test, 64, collate_fn=collate)))
        kd.print(
            f"epoch {epoch}: loss {total / len(loader):.3f}, test accuracy {right / len(test):.3f}"
        )

    if options.out and kd.rank() == 0:
        model.save_pretrained(options.out)
        tokenizer.save_pretrained(options.out)


if __name__ == "__main__":
    main()
