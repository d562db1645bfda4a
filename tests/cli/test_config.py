"""Config files, and the one that a run saves."""

import argparse
import shutil
from pathlib import Path

import pytest

from kelpdist.cli.job import config, flags
from kelpdist.cli.results import trained
from tests.support.commands import insects, metrics, weights, write_table

STORED = Path(__file__).with_name("config_version_1.toml")


def test_a_stored_config_means_what_its_flags_mean(cli):
    shutil.copy(STORED, "run.toml")
    cli("train --config run.toml --out a")
    cli(
        "train --data insects.csv --target kind --ignore side,depth --val-split 0.25 --hidden 7,5 "
        "--epochs 3 --batch-size 16 --optimizer rmsprop --lr 0.01 --seed 4 --out b"
    )
    assert weights("a") == weights("b") and len(metrics("a")) == 3
    here = STORED.read_text().replace("insects.csv", str(Path("insects.csv").absolute()))
    assert set(here.splitlines()) <= set(Path("a/config.toml").read_text().splitlines())


def test_flags_win_and_the_saved_config_reruns_the_job_from_elsewhere(cli, monkeypatch):
    odd = 'wide, "or" \\ not'
    Path("job").mkdir()
    write_table("job/t.csv", [row | {odd: row["width"]} for row in insects()])
    Path("job/run.toml").write_text(
        f"\ufeffdata = 't.csv'\ntarget = 'kind'\nignore = ['{odd}']\nepochs = 9\nbatch_size = 50\n"
        "out = 'first'\nval-data = 'missing.csv'\ntime-limit = 01:00:00\n",
        encoding="utf-8",
    )
    cli("train --config job/run.toml --epochs 2 --val-split 0.4")
    assert [line["step"] for line in metrics("job/first")] == [2, 4]

    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    cli("train --config ../job/first/config.toml")
    (again,) = Path("runs").iterdir()
    assert weights(again) == weights("../job/first")
    assert config.read(again / "config.toml")["ignore"] == [odd]


def test_a_way_to_split_is_saved_and_another_replaces_it(cli):
    write_table("t.csv", [row | {"nest": at // 4} for at, row in enumerate(insects())])
    flags = "--data t.csv --target kind --as-written kind --epochs 1"
    assert "values of 'nest'" in cli(f"train {flags} --split-by nest --out a").out
    saved = config.read(Path("a/config.toml"))
    assert (saved["split-by"], saved["as-written"]) == ("nest", ["kind"])
    again = "train --config a/config.toml --split-time nest"
    assert "latest rows" in cli(f"{again} --out b").out
    assert "--split-by was nest" in cli(f"{again} --out a", check=False).err


def test_options_reach_another_process_unchanged():
    flags.declare(parser := argparse.ArgumentParser())
    words = ["--config", str(STORED), "--data", "./mnist", "--ignore", '"a,b",-c,"d""e"']
    options = config.merged(parser.parse_args([*words, "--model", "my:file.py:make"]))
    assert options.ignore == ("a,b", "-c", 'd"e') and options.data == Path("mnist")
    assert config.merged(parser.parse_args(flags.as_arguments(options))) == options


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("epoch = 3", "unknown key 'epoch'. Did you mean 'epochs'?"),
        ("epochs = 2.5", "key epochs: it must be a whole number"),
        ("epochs = true", "key epochs: it must be one number or text"),
        ("hidden = [3, 0]", "key hidden: it must be a whole number of at least 1, got 0"),
        ("optimizer = 'adma'", "Did you mean 'adam'?"),
        ("model = mlp", "is not valid TOML: Invalid value (at line 1"),
        ("[train]\nepochs = 3", "has a section [train]"),
        ("batch-size = 3\nbatch_size = 4", "sets batch-size twice"),
        ("version = 2", "has the version 2"),
        (None, "Cannot read the config file run.toml"),
    ],
)
def test_a_bad_config_is_explained(text, message, cli):
    if text is not None:
        Path("run.toml").write_text(text)
    done = cli("train --config run.toml", check=False)
    assert done.status == 2 and message in done.err and not Path("runs").exists()


def test_the_users_own_config_is_not_replaced(cli):
    Path("config.toml").write_text("epochs = 1  # mine\n")
    assert "would replace config.toml" in cli("train --config config.toml --out .", check=False).err
    assert Path("config.toml").read_text() == "epochs = 1  # mine\n"


def test_a_run_keeps_its_precision(cli):
    job = "train --data insects.csv --target kind --epochs 1"
    assert "in bfloat16" in cli(f"{job} --precision bfloat16 --out a").out
    cli(f"{job} --out b")
    cli("train --config a/config.toml --out c")
    assert weights("a") == weights("c") != weights("b")
    assert "--precision was bfloat16, and is now float32" in cli(f"{job} --out a", check=False).err
    assert trained.load(Path("a"), "numpy").model._runner.session.precision == "bfloat16"
