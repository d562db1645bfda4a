import functools
import sys

import pytest

from tests.support import commands


@pytest.fixture
def charting_cli(tmp_path, monkeypatch, capsys):
    """Runs a command line in a fresh folder that holds insects.csv, on the numpy device."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KELPDIST_DEVICE", "numpy")
    monkeypatch.setattr(sys, "path", list(sys.path))
    commands.write_table("insects.csv", commands.insects())
    return functools.partial(commands.call, capsys=capsys)


@pytest.fixture
def cli(charting_cli, monkeypatch):
    """The same without matplotlib, as drawing takes longer than these runs' training."""
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    return charting_cli
