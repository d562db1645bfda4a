"""predict, evaluate and encode."""

import csv
import io
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import kelpdist as kd
from kelpdist.cli.results import csv_output
from kelpdist.errors import ArgumentError, DataError
from tests.support import jobs
from tests.support.commands import KINDS, column, insects, rows_of, write_table

TRAIN = "train --data insects.csv --out run --epochs 15 --lr 0.01"


def test_labels_come_for_every_row_in_order_on_any_ranks(cli, tmp_path):
    cli(f"{TRAIN} --target kind")
    truth = insects(1001, seed=1)  # The last batch has fewer rows than there are ranks.
    truth[3]["side"] = "middle"
    names = ("depth", "side", "width", "length")
    write_table("new.csv", [{name: row[name] for name in names} for row in truth])
    done = cli("predict run --data new.csv")
    chances = np.stack([column(done.rows, f"p(kind={kind})") for kind in KINDS], 1)
    assert [row["kind"] for row in done.rows] == [KINDS[at] for at in chances.argmax(1)]
    assert np.mean([a["kind"] == b["kind"] for a, b in zip(done.rows, truth, strict=True)]) > 0.97
    np.testing.assert_allclose(chances.sum(1), 1, rtol=1e-5)

    flags = ["-m", "kelpdist", "predict", "run/model.safetensors", "--data", "new.csv"]
    spread = jobs.run(flags, ranks=3, cwd=tmp_path)
    assert spread.stderr.count("middle") == done.err.count("middle") == 1
    for kind, expected in zip(KINDS, chances.T, strict=True):
        got = column(rows_of(spread.stdout), f"p(kind={kind})")
        np.testing.assert_allclose(got, expected, atol=1e-5)


def test_numbers_come_in_their_own_units_and_evaluate_agrees(cli):
    cli(f"{TRAIN} --target depth")
    truth = insects(50, seed=1)
    write_table("new.csv", [*truth, truth[0] | {"depth": ""}])
    assert not cli("predict run --data new.csv --out answers/depth.csv").out
    predicted = column(rows_of(Path("answers/depth.csv").read_text()), "depth")
    errors = predicted[:50] - (actual := column(truth, "depth"))
    assert len(predicted) == 51 and np.abs(errors).mean() < 20
    done = cli("evaluate run --data new.csv")
    assert {row["metric"]: float(row["value"]) for row in done.rows} == pytest.approx(
        {
            "rows": 50,
            "rmse": np.mean(errors**2) ** 0.5,
            "mae": np.abs(errors).mean(),
            "r2": 1 - np.mean(errors**2) / actual.var(),
        },
        rel=1e-3,
    )
    assert "leave out 1 of 51 rows" in done.err


def test_runs_on_built_in_data_take_pictures_and_the_test_split(cli):
    cli("train --model mlp --hidden 32 --epochs 1 --out digits")
    cli("train --hidden 8 --epochs 1 --out codes")
    _, (x, y) = kd.data.load_mnist_sample()
    pixels = np.rint(x[:9] * 255).astype(np.uint8).reshape(9, 28, 28)
    Path("pictures").mkdir()
    for at, each in enumerate(pixels):
        Image.fromarray(each).save(f"pictures/{at}.png")

    w1, b1, w2, b2 = kd.load_model("digits/model.safetensors").get_weights()
    logits = np.maximum(x @ w1 + b1, 0) @ w2 + b2
    threes = np.exp(logits[:, 3]) / np.exp(logits).sum(1)
    w, b, *_ = kd.load_model("codes/model.safetensors").get_weights()
    for data, count in ("pictures", 9), ("mnist-sample", 1000):
        rows = cli(f"predict digits --data {data}").rows
        np.testing.assert_allclose(column(rows, "p(label=3)"), threes[:count], atol=1e-5)
        codes = column(cli(f"encode codes --data {data}").rows, "code_8")
        np.testing.assert_allclose(codes, np.logaddexp(0, x[:count] @ w + b)[:, 7], atol=1e-4)
    measured = {r["metric"]: r["value"] for r in cli("evaluate digits --data mnist-sample").rows}
    assert float(measured["accuracy"]) == pytest.approx(np.mean(logits.argmax(1) == y))


def test_no_label_or_header_becomes_a_formula(cli):
    rows = insects(kinds=("=1+1", "@SUM(A1)", "-3"))
    write_table("t.csv", [{"length": row["length"], "+kind": row["kind"]} for row in rows])
    cli("train --data t.csv --target +kind --task classification --out run --epochs 15 --lr 0.01")
    assert {row["'+kind"] for row in cli("predict run --data t.csv").rows} == {
        "'=1+1",
        "'@SUM(A1)",
        "-3",
    }
    assert {row["target"] for row in cli("evaluate run --data t.csv").rows} == {"'+kind"}


def test_cells(capsys):
    texts = {
        "-2+3": "'-2+3",
        " =1": "' =1",
        "\tx": "'\tx",
        "＝1": "'＝1",
        "a;=1": "a;'=1",
        "a\r=1": "a\r'=1",
        "-inf": "'-inf",
        "-1.5e3": "-1.5e3",
        'a-b, "c"': 'a-b, "c"',
    }
    numbers = np.float32([-0.25, -np.inf, -1e-9, *range(6)])
    csv_output.write([[("=a", list(texts)), ("b", numbers)]], None)
    header, *rows = csv.reader(io.StringIO(capsys.readouterr().out, newline=""))
    assert header == ["'=a", "b"] and [row[0] for row in rows] == list(texts.values())
    assert [row[1] for row in rows[:3]] == ["-0.25", "", "-1e-09"]


@pytest.mark.parametrize(("error", "seen"), [(DataError, DataError), (OSError, ArgumentError)])
def test_out_is_replaced_whole_or_not_at_all(error, seen, tmp_path):
    def blocks():
        yield [("a", np.zeros(100_000))]
        raise error("It went wrong.")

    (out := tmp_path / "out.csv").write_text("before")
    with pytest.raises(seen):
        csv_output.write(blocks(), out)
    assert out.read_text() == "before" and list(tmp_path.iterdir()) == [out]


def test_what_cannot_be_used_is_explained(cli):
    cli("train --data insects.csv --target kind --epochs 1 --out run")
    kd.Sequential([kd.Input([2]), kd.layers.Dense(1)]).save("plain.safetensors")
    Path("paused/checkpoints").mkdir(parents=True)
    write_table("short.csv", [{"width": 1, "side": "left", "depth": 2}])
    os.mkfifo("pipe")
    for line, message in [
        ("run --data insects.csv --out ./insects.csv", "which this command reads"),
        ("run --data insects.csv --out run/model.safetensors", "which this command reads"),
        ("run --data insects.csv --out pipe", "must be a plain file"),
        ("run --data short.csv", "length"),
        ("run --data mnist-sample", "not trained on data like mnist-sample"),
        ("paused --data insects.csv", "has not ended"),
        ("plain.safetensors --data insects.csv", "kd.load_model"),
        ("nowhere --data insects.csv", "There is no file nowhere"),
    ]:
        done = cli(f"predict {line}", check=False)
        assert message in done.err and not done.out


def test_a_stored_run_still_predicts_and_encodes(cli):
    shutil.copy(Path(__file__).with_name("run_version_1.safetensors"), "stored")
    predicted = [row["kind"] for row in cli("predict stored --data insects.csv").rows]
    assert predicted == [row["kind"] for row in insects()]
    assert len(cli("encode stored --data insects.csv").rows[0]) == 4


def test_placeholders_for_the_target_matter_only_to_evaluate(cli):
    cli("train --data insects.csv --out run --epochs 1 --target depth --numbers width")
    assert 'numbers = ["width"]' in Path("run/config.toml").read_text()
    write_table("new.csv", [row | {"depth": "TBD"} for row in insects(5, seed=1)])
    assert len(cli("predict run --data new.csv").rows) == 5
    assert len(cli("encode run --data new.csv").rows) == 5
    assert "'TBD' is not a number" in cli("evaluate run --data new.csv", check=False).err
