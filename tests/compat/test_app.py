"""Flags, ``app.run``, logging and folders."""

import sys

import pytest

import kelpdist as kd
import kelpdist.compat.v1 as tf
from kelpdist.comm.threads import run_on_threads
from kelpdist.errors import ArgumentError


@pytest.fixture
def flags(monkeypatch):
    monkeypatch.setattr(tf.flags, "FLAGS", type(tf.flags.FLAGS)())
    tf.app.flags.DEFINE_integer("steps", 10, "How many.", lower_bound=1)
    tf.app.flags.DEFINE_float("rate", 1, "How fast.")
    tf.app.flags.DEFINE_boolean("train", True, "Whether to.")
    tf.app.flags.DEFINE_string("note", None, "Anything.")
    tf.app.flags.DEFINE_enum("cell", "gru", ["gru", "lstm"], "Which.")
    tf.app.flags.DEFINE_list("sizes", "1,2", "Of the layers.")
    return tf.app.flags.FLAGS


def test_run_passes_on_what_is_no_flag_and_exits_with_the_result(flags):
    line = "script --steps 3 a -rate=-0.5 --notrain --other --sizes=4 --note -x -- --cell=lstm"
    with pytest.raises(SystemExit) as exit:
        tf.app.run(" ".join, line.split())
    assert exit.value.code == "script a --other --cell=lstm"
    expected = {"steps": 3, "rate": -0.5, "train": False, "note": "-x", "cell": "gru"}
    assert flags.flag_values_dict() == expected | {"sizes": ["4"]}


def test_the_first_read_parses_and_an_assignment_lasts(flags, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["script", "--train=False", "--steps=2"])
    flags.steps = 5
    assert (flags.train, flags.steps, flags.__flags["sizes"].value) == (False, 5, ["1", "2"])
    with pytest.raises(AttributeError, match="Did you mean 'steps'"):
        flags.step = 1


def test_help_lists_the_flags_and_runs_nothing(flags, capsys):
    with pytest.raises(SystemExit, match="0"):
        tf.app.run(pytest.fail, ["script", "--help"])
    assert "--steps: How many. (default: 10)" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("--steps=1.5", "--steps cannot be '1.5'"),
        ("--steps=0", "at least 1"),
        ("--rate", "needs a value"),
        ("--train=maybe", "Unknown boolean"),
        ("--cell=lsmt", "Did you mean 'lstm'"),
        ("--train", "--note is required"),
    ],
)
def test_a_bad_flag_is_named(flags, word, message):
    tf.flags.mark_flag_as_required("note")
    with pytest.raises(ArgumentError, match=message):
        tf.app.run(pytest.fail, ["script", word])


def test_only_rank_zero_logs_and_only_from_the_verbosity_on(caplog):
    def program():
        tf.logging.debug("hidden")
        tf.logging.info("step %d", 3)

    caplog.set_level(tf.logging.DEBUG, "tensorflow")  # It restores the level afterwards.
    tf.logging.set_verbosity(tf.logging.INFO)
    run_on_threads(program, 3)
    assert caplog.messages == ["step 3"] and tf.logging.get_verbosity() == tf.logging.INFO


def test_only_rank_zero_changes_folders(tmp_path):
    (tmp_path / "old" / "run").mkdir(parents=True)

    def program():
        tf.gfile.DeleteRecursively(tmp_path / "old")
        tf.gfile.MakeDirs(tmp_path / "new" / str(kd.rank()))

    run_on_threads(program, 3)
    assert not tf.gfile.Exists(tmp_path / "old") and tf.gfile.IsDirectory(tmp_path / "new")
    assert tf.gfile.ListDirectory(tmp_path / "new") == ["0"]
    assert tf.gfile.Glob(tmp_path / "n*") == [str(tmp_path / "new")]


def test_text_and_bytes():
    assert tf.compat.as_str(tf.compat.as_bytes("é")) == tf.compat.as_text("é") == "é"


def test_tracing_is_accepted(tmp_path):
    options, metadata = tf.RunOptions(trace_level=tf.RunOptions.FULL_TRACE), tf.RunMetadata()
    assert tf.Session(device="numpy").run(tf.add(1, 2), None, options, metadata) == 3
    with tf.summary.FileWriter(tmp_path) as writer:
        writer.add_run_metadata(metadata, "step")
