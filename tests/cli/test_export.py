"""An exported run gives in onnxruntime what ``kelpdist predict`` gives."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.onnx.exporting.running import opened
from tests.support import commands
from tests.support.commands import column


def exported(cli, training):
    cli(f"train {training} --epochs 1 --out run")
    said = cli("export run --onnx model.onnx").out
    session = opened("model.onnx")
    names = [y.name for y in session.get_outputs()]
    metadata = session.get_modelmeta().custom_metadata_map
    assert metadata["usage"] in said
    return lambda **feeds: dict(zip(names, session.run(None, feeds), strict=True)), metadata


def test_a_table_with_gaps_dates_and_categories(cli):
    rows = commands.insects()
    days = np.arange(len(rows)) * 11 + 17000
    for at, row in enumerate(rows):
        row |= {"seen": str(np.datetime64(int(days[at]), "D")), "home": ("hive", "hill")[at % 2]}
        row["width"] = row["width"] if at % 5 else ""
    commands.write_table("table.csv", rows)
    run, metadata = exported(cli, "--data table.csv --target kind --target side")
    assert "days since 1970" in metadata["usage"] and "turn each value" in metadata["usage"]

    rows[0] |= {"home": "reef", "length": 1e30, "seen": ""}
    commands.write_table("new.csv", rows)
    answers = cli("predict run --data new.csv").rows
    for row, day in zip(rows[1:], days[1:], strict=True):
        row["seen"] = day
    recipe = json.loads(metadata["preparation"])["recipe"]
    assert any(each["periods"] for each in recipe["quantities"])
    cells = [[row[each["name"]] for each in recipe["quantities"]] for row in rows]
    places = {value: at for at, value in enumerate(recipe["categories"][0]["values"])}
    got = run(
        numbers=np.array([[np.nan if cell == "" else cell for cell in row] for row in cells]),
        categories=np.array([[places.get(row["home"], -1)] for row in rows]),
    )
    labels = json.loads(metadata["labels"])
    assert labels == {"kind": list(commands.KINDS), "side": ["left", "right"]}
    expected = [column(answers, f"p({name}={each})") for name in labels for each in labels[name]]
    np.testing.assert_allclose(got["probabilities"].T, expected, atol=1e-5)
    for name, classes in zip(labels, got["classes"].T, strict=True):
        assert [labels[name][at] for at in classes] == [row[name] for row in answers]


def test_numbers_come_back_in_their_units(cli):
    rng = np.random.default_rng(0)
    x = rng.normal(1e9, 3, (60, 4))
    x[::7, 1] = np.nan
    np.savez("data.npz", x=x, y=rng.normal(500, 20, 60))
    run, _ = exported(cli, "--data data.npz --target y")
    expected = column(cli("predict run --data data.npz").rows, "y")
    np.testing.assert_allclose(run(inputs=x)["values"][:, 0], expected, rtol=1e-5)


def test_an_autoencoder_of_pictures(cli):
    commands.write_stripes("stripes", 6)
    run, _ = exported(cli, "--data stripes --model vae")
    answers, codes = (
        cli(f"{command} run --data stripes").rows for command in ("predict", "encode")
    )
    pictures = [np.asarray(Image.open(Path("stripes", row["file"]))) for row in answers]
    got = run(pixels=np.stack(pictures)[..., None])
    errors = column(answers, "reconstruction_error")
    np.testing.assert_allclose(got["reconstruction_error"], errors, rtol=1e-5)
    np.testing.assert_allclose(got["code"][:, 1], column(codes, "code_2"), atol=1e-5)


@pytest.mark.parametrize(
    ("path", "problem"), [("run", "plain"), ("run/model.safetensors", "reads")]
)
def test_the_run_is_never_overwritten(cli, path, problem):
    cli("train --data insects.csv --target kind --epochs 1 --out run")
    assert problem in cli(f"export run --onnx {path}", check=False).err
