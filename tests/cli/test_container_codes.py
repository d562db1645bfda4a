"""The tutorial's worked example, from rendering to check digits."""

import re
import runpy
import sys

import pytest

from tests.support import jobs

EXAMPLE = str(jobs.ROOT / "examples/container_codes.py")


def test_check_digits_of_known_codes():
    check_digit = runpy.run_path(EXAMPLE)["check_digit"]
    assert [check_digit("UESU300246"), check_digit("CSQU305438")] == ["9", "3"]


@pytest.mark.slow
def test_codes_are_read_and_mistakes_are_caught(cli, monkeypatch, capsys):
    def step(line):
        monkeypatch.setattr(sys, "argv", [EXAMPLE, *line.split()])
        runpy.run_path(EXAMPLE, run_name="__main__")
        return capsys.readouterr().out

    step("render plates --count 100")
    step("cut plates characters --labels plates/labels.csv")
    cli("train --data characters --model mlp --epochs 25 --lr 0.002 --out run")
    step("render new --count 40 --seed 1")
    step("cut new unread")
    cli("predict run --data unread --out read.csv")
    said = step("check read.csv --labels new/labels.csv")
    accepted, right, missed = map(int, re.findall(r"(?:accepted|right):? (\d+)", said))
    assert right >= 10 and accepted == right + missed
    assert said.count("fails its check digit") > missed
