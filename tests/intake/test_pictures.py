import numpy as np
import pytest
from PIL import Image

from kelpdist import intake
from kelpdist.errors import ArgumentError, DataError
from kelpdist.intake import limits
from tests.intake.samples import everything

# White, with a black and a grey quarter on the left: no turn or flip looks the same.
SHADES = np.kron([[0, 255], [102, 255]], np.ones((16, 24))).astype(np.uint8)
GREY = Image.fromarray(SHADES)


def turned(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    GREY.rotate(90, expand=True).save(path, exif=exif, quality=98)


def see_through(path):
    alpha = Image.fromarray(255 - SHADES)
    Image.merge("RGBA", [Image.new("L", GREY.size)] * 3 + [alpha]).save(path)


FORMS = {
    "colour.PNG": GREY.convert("RGB").save,
    "palette.gif": GREY.convert("P").save,
    "print.JPG": lambda path: GREY.convert("CMYK").save(path, quality=98),
    "deep.png": Image.fromarray(SHADES.astype(np.uint16) * 257).save,
    "floats.tif": Image.fromarray(SHADES / np.float32(255)).save,
    "large.jpeg": GREY.resize((480, 320), Image.Resampling.NEAREST).save,
    "misnamed.jpg": lambda path: GREY.save(path, "BMP"),
    "turned.jpg": turned,
    "clear.png": see_through,
}


@pytest.mark.parametrize("name", FORMS)
def test_forms_of_one_picture(name, tmp_path):
    FORMS[name](tmp_path / name)
    for channels in (1, 3):
        preparation = intake.Preparation.of_pictures((32, 48, channels), 0)
        (x,) = everything(intake.read_examples(tmp_path / name, preparation))
        assert np.abs(x - SHADES[..., None] / 255).mean() < 0.01


def test_classes_strays_and_names(pictures):
    for stray in ["notes.txt", "cat/.DS_Store", "cat/._1.png", "dog/Thumbs.db"]:
        (pictures / stray).write_text("x")
    GREY.save(pictures / "loose.png")
    (pictures / "dog/up").symlink_to(pictures)
    data = intake.read_training(pictures, targets=["animal"])
    assert data.preparation.targets == (intake.Target("animal", ("cat", "dog")),)
    assert data.preparation.input_shape == (8, 16, 3)
    assert np.bincount(data.validation.targets).tolist() == [2, 2]
    assert "1 file that is no picture: 'notes.txt'" in data.report[1]
    assert "loose.png" in data.report[2]
    new = intake.read_examples(pictures, data.preparation)
    assert new.names[8:] == [
        "cat/8.png",
        "cat/9.png",
        *(f"dog/{n}.png" for n in range(10, 20)),
        "loose.png",
    ]
    assert new.targets.tolist() == [0] * 10 + [1] * 10 + [-1]
    expected = np.asarray(Image.open(pictures / "dog/12.png")) / 255
    np.testing.assert_allclose(new.inputs([12])[0], expected, 1e-6)


def test_the_size_follows_the_upright_pictures(tmp_path):
    turned(tmp_path / "a.jpg")
    preparation = intake.read_training(tmp_path).preparation
    assert (preparation.task, preparation.input_shape) == ("reconstruction", (32, 48, 1))
    GREY.resize((640, 480)).save(tmp_path / "a.jpg")
    assert intake.read_training(tmp_path).preparation.input_shape == (56, 72, 1)
    assert intake.read_training(tmp_path, image_size=(5, 7)).preparation.input_shape == (5, 7, 1)


def test_a_changed_picture_changes_the_fingerprint(pictures):
    before = intake.read_training(pictures).fingerprint
    assert intake.read_training(pictures, augment=["flip"]).fingerprint != before
    Image.new("RGB", (16, 8)).save(pictures / "cat/3.png")
    assert intake.read_training(pictures).fingerprint != before


def test_refusals(pictures, monkeypatch):
    with pytest.raises(ArgumentError, match="the limit is 1,048,576"):
        intake.read_training(pictures, image_size=(2000, 2000))
    with pytest.raises(DataError, match="one subfolder 'pictures'"):
        intake.read_training(pictures.parent)
    whole = (pictures / "cat/3.png").read_bytes()
    for content, cause in [(b"<html>", "no picture"), (whole[:90], "truncated")]:
        (pictures / "cat/3.png").write_bytes(content)
        with pytest.raises(DataError, match=f"cat/3.png: .*{cause}"):
            everything(intake.read_training(pictures, split=0).train)
    monkeypatch.setattr(limits, "FILE_PIXELS", 100)
    with pytest.raises(DataError, match="has more than 100 pixels"):
        intake.read_training(pictures)
    (pictures / "cat").rename(pictures / "train")
    (pictures / "dog").rename(pictures / "test")
    with pytest.raises(DataError, match="parts and not classes"):
        intake.read_training(pictures)
