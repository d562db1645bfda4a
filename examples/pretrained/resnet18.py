"""ResNet-18 names what is in a picture, and first learns your own classes if you ask.

python examples/pretrained/resnet18.py --hub timm/resnet18.a1_in1k otter.jpg
mpirun -n 4 python examples/pretrained/resnet18.py --folder resnet18 --train photos otter.jpg
"""

import argparse
from pathlib import Path

import hub
import numpy as np
from PIL import Image, ImageOps

import kelpdist as kd
from kelpdist import layers

# ImageNet's channels, by which the weights expect a picture to be standardized.
MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
relu = kd.activations.relu


def convolved(x, filters, size, stride, name, norm):
    # With a stride, "same" would pad one side only, where PyTorch pads both.
    x = layers.ZeroPadding2D(size // 2)(x) if stride > 1 else x
    padding = "valid" if stride > 1 else "same"
    x = layers.Conv2D(filters, size, stride, padding, use_bias=False, name=name)(x)
    return layers.BatchNormalization(momentum=0.9, epsilon=1e-5, name=norm)(x)


def block(x, filters, stride, name):
    y = relu(convolved(x, filters, 3, stride, f"{name}.conv1", f"{name}.bn1"))
    y = convolved(y, filters, 3, 1, f"{name}.conv2", f"{name}.bn2")
    if stride > 1:
        x = convolved(x, filters, 1, stride, f"{name}.downsample.0", f"{name}.downsample.1")
    return relu(x + y)


def build(classes, width=64, dtype="float32"):
    """From pictures with values from 0 to 1 to logits. The layers have timm's names."""
    pictures = kd.Input([None, None, 3], dtype, name="pictures")
    x = relu(convolved((pictures - MEAN) / DEVIATION, width, 7, 2, "conv1", "bn1"))
    x = layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(x))
    for stage in range(4):
        x = block(x, width * 2**stage, 2 if stage else 1, f"layer{stage + 1}.0")
        x = block(x, width * 2**stage, 1, f"layer{stage + 1}.1")
    return kd.Model(pictures, layers.Dense(classes, name="fc")(layers.GlobalAveragePooling2D()(x)))


def pretrained(path, classes=None, dtype="float32"):
    """Given ``classes``, the last layer is a new one."""
    from safetensors import safe_open

    with safe_open(path, "numpy") as file:
        known, features = file.get_slice("fc.weight").get_shape()
    model, head = build(classes or known, features // 8, dtype), ["fc"] if classes else []
    model.load_weights(path, layout="pytorch", skip=head, ignore=head)
    return model


def read(path, size):
    """The square in the middle."""
    with Image.open(path) as stored:
        picture = ImageOps.exif_transpose(stored).convert("RGB")
    return np.float32(ImageOps.fit(picture, (size, size), Image.Resampling.BICUBIC)) / 255


class Pictures:
    """A subfolder for each class. A rank decodes only the pictures that it computes."""

    def __init__(self, folder, size):
        found = (p for p in folder.glob("*/*") if p.suffix.lower() in (".jpg", ".jpeg", ".png"))
        self.paths, self.size = sorted(found), size
        self.classes = sorted({path.parent.name for path in self.paths})
        if len(self.classes) < 2:
            raise SystemExit(f"{folder} needs a subfolder of pictures for each class.")

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, row):
        return read(self.paths[row], self.size), self.classes.index(self.paths[row].parent.name)


def fine_tune(model, pictures, options):
    loss = kd.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(kd.optimizers.Adam(options.rate), loss, strict=True)
    loader = kd.data.DataLoader(pictures, options.batch_size, shuffle=True)
    for loss in model.fit(loader, epochs=options.epochs).history["loss"]:
        kd.print(f"loss {loss:.4f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    hub.add_flags(parser, "timm/resnet18.a1_in1k")
    parser.add_argument("pictures", type=Path, nargs="*", help="files to classify")
    parser.add_argument("--labels", type=Path, help="a file with a class's name on each line")
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--train", type=Path, metavar="FOLDER", help="a subfolder for each class")
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--rate", type=float, default=3e-4)
    parser.add_argument("--save", type=Path, help="where to keep the model, for kd.load_model")
    options = parser.parse_args()

    weights = hub.folder_of(options, ["model.safetensors"]) / "model.safetensors"
    if options.train:
        pictures = Pictures(options.train, options.size)
        model, names = pretrained(weights, len(pictures.classes)), pictures.classes
        fine_tune(model, pictures, options)
    else:
        model = pretrained(weights)
        numbered = [f"class {number}" for number in range(model.outputs[0].shape[1])]
        names = options.labels.read_text("utf-8").splitlines() if options.labels else numbered
    if options.save:
        model.save(options.save)
    for path in options.pictures:
        logits = model.predict(read(path, options.size)[None])[0]
        odds = np.exp(logits - logits.max())
        best = (f"{names[at]} {odds[at] / odds.sum():.3f}" for at in np.argsort(-odds)[:3])
        kd.print(f"{path}: {', '.join(best)}")


if __name__ == "__main__":
    main()
