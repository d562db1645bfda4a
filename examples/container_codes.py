"""Reading shipping-container codes such as UESU 300246 9: the steps around the kelpdist command.

python examples/container_codes.py render plates --count 300
python examples/container_codes.py cut plates characters --labels plates/labels.csv
kelpdist train --data characters --epochs 15 --out runs/characters

docs/tutorial.md goes on from there. The plates are drawn here, with Pillow's own font, and their
labels come from the renderer: no photograph and no person's labelling is involved.
"""

import argparse
import csv
import string
from collections import defaultdict
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

import kelpdist as kd

PLATE, CHARACTER = (380, 56), (16, 24)  # Width and height, in pixels.
LETTERS, LENGTH = 4, 11
# ISO 6346 counts the letters from 10, and passes over the multiples of 11.
VALUES = dict(
    zip(string.digits + string.ascii_uppercase, [0, *(n for n in range(39) if n % 11)], strict=True)
)


def check_digit(first_ten):
    return str(sum(VALUES[each] * 2**at for at, each in enumerate(first_ten)) % 11 % 10)


def spaced(code):
    return f"{code[:4]} {code[4:10]} {code[10:]}"


def draw(code, rng):
    """Paint on a ribbed wall, a little askew, blurred, and with a sensor's noise."""
    font = ImageFont.load_default(int(rng.integers(24, 30)))
    paint, left = Image.new("L", PLATE), rng.uniform(8, 20)
    for character in spaced(code):
        place = left, PLATE[1] / 2 + rng.uniform(-2, 2)
        ImageDraw.Draw(paint).text(place, character, 255, font, "lm", stroke_width=1)
        left += font.getlength(character) + rng.uniform(6, 8)
    paint = paint.rotate(rng.uniform(-2, 2), Image.Resampling.BICUBIC)
    ink = np.asarray(paint.filter(ImageFilter.GaussianBlur(rng.uniform(0.5, 1.6)))) / 255
    wall = rng.uniform(40, 110) + 10 * np.sin(np.arange(PLATE[0]) / 7 + rng.uniform(0, 7))
    pixels = wall + ink * rng.uniform(80, 130) + rng.normal(0, rng.uniform(4, 22), ink.shape)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def render(args):
    rng = np.random.default_rng(args.seed)
    args.plates.mkdir(parents=True, exist_ok=True)
    rows = [("file", "code")]
    for number in range(args.count):
        owner = "".join(rng.choice(list(string.ascii_uppercase), 3))
        code = f"{owner}U{rng.integers(10**6):06}"
        code += check_digit(code)
        rows.append((f"{number:04}.png", spaced(code)))
        draw(code, rng).save(args.plates / rows[-1][0])
    with (args.plates / "labels.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    print(f"rendered {args.count} plates, such as {rows[-1][1]}")


def characters_of(plate):
    """Each run of columns that holds paint is a character."""
    smooth = np.asarray(plate.filter(ImageFilter.GaussianBlur(1)), float)
    is_paint = smooth > (np.median(smooth) + np.percentile(smooth, 99)) / 2
    edges = np.flatnonzero(np.diff(is_paint.sum(0) > 1, prepend=False, append=False))
    for left, right in edges.reshape(-1, 2):
        rows = np.flatnonzero(is_paint[:, left:right].sum(1) > 1)
        if len(rows) >= 10:  # Anything lower is a speck.
            x, y = (left + right) // 2, (rows[0] + rows[-1]) // 2
            yield plate.crop((x - 12, y - 18, x + 12, y + 18)).resize(CHARACTER)


def read_labels(path):
    with path.open(newline="") as file:
        return {
            Path(row["file"]).stem: row["code"].replace(" ", "") for row in csv.DictReader(file)
        }


def cut(args):
    labels = read_labels(args.labels) if args.labels else {}
    paths, done = sorted(args.plates.glob("*.png")), 0
    for path in paths:
        with Image.open(path) as plate:
            characters = list(characters_of(plate.convert("L")))
        if len(characters) != LENGTH:
            print(f"{path}: left out, as it has {len(characters)} characters and not {LENGTH}")
            continue
        for at, character in enumerate(characters):
            folder = args.characters / (labels[path.stem][at] if labels else "")
            folder.mkdir(parents=True, exist_ok=True)
            character.save(folder / f"{path.stem}-{at:02}.png")
        done += 1
    print(f"cut {done} of {len(paths)} plates into characters")


def read_codes(path):
    """From what `kelpdist predict` wrote. A character's place tells an O from a 0."""
    plates = defaultdict(dict)
    with path.open(newline="") as file:
        for row in csv.DictReader(file):
            plate, _, at = Path(row["file"]).stem.rpartition("-")
            allowed = string.ascii_uppercase if int(at) < LETTERS else string.digits
            plates[plate][at] = max(allowed, key=lambda c: float(row.get(f"p(label={c})", 0)))
    return {plate: "".join(read[at] for at in sorted(read)) for plate, read in plates.items()}


def check(args):
    codes = read_codes(args.predictions)
    accepted = {plate for plate, code in codes.items() if check_digit(code[:10]) == code[10]}
    for plate in sorted(codes.keys() - accepted):
        print(f"{plate}: {spaced(codes[plate])} fails its check digit")
    print(f"accepted {len(accepted)} of {len(codes)} codes")
    if args.labels:
        labels = read_labels(args.labels)
        right = {plate for plate, code in codes.items() if code == labels[plate]}
        print(f"right: {len(right)} of {len(labels)} plates")
        print(f"wrong and yet accepted: {len(accepted - right)}")


def main():
    parser = argparse.ArgumentParser(description="The steps of reading container codes.")
    steps = parser.add_subparsers(required=True, metavar="STEP")

    def step(function, text, *paths):
        own = steps.add_parser(function.__name__, help=text)
        own.set_defaults(step=function)
        for name in paths:
            own.add_argument(name, type=Path)
        return own

    drawing = step(render, "draw plates, and write their codes to labels.csv", "plates")
    drawing.add_argument("--count", type=int, default=300)
    drawing.add_argument("--seed", type=int, default=0)
    step(cut, "cut plates up; with labels, into a folder each", "plates", "characters", "--labels")
    step(check, "join predicted characters, and test the check digits", "predictions", "--labels")
    args = parser.parse_args()
    if kd.rank() == 0:  # These steps only handle files.
        args.step(args)


if __name__ == "__main__":
    main()
