import itertools
import json
from xml.etree import ElementTree

import pytest

from benchmarks import chart, report
from benchmarks.contenders import CONTENDERS
from benchmarks.heat import Record
from benchmarks.team import Settings
from benchmarks.workloads import WORKLOADS


def drawn(folder, **times):
    race = report.new_report(Settings(2)) | {"processor": "A & B"}
    for name, raced in times.items():
        records = {n: Record(CONTENDERS[n].role, 2, 1, {}, 1, None, [t]) for n, t in raced.items()}
        race["workloads"][name] = report.summarize(WORKLOADS[name](1, None), records)
    (folder / "race.json").write_text(json.dumps(race))
    assert chart.main([str(folder / "race.json"), str(folder / "race.svg")]) == 0
    return ElementTree.parse(folder / "race.svg")


def test_bars_are_as_high_as_their_speeds(tmp_path):
    svg = drawn(tmp_path, tiny={"jax": 1}, mlp={"kelpdist": 2, "jax": 8, "ddp": 6, "floor": 1.5})
    ours, theirs = (float(bar.get("height")) for bar in svg.findall("{*}rect")[-2:])
    assert ours / theirs == pytest.approx(4, rel=0.01)
    words = [text.text for text in svg.findall("{*}text")]
    assert words[-5:-1] == ["3.00", "0.75", "4.00", "mlp"] and "tiny" not in words


def test_the_panels_of_all_workloads_fit_and_do_not_overlap(tmp_path):
    raced = {"kelpdist": 2, "torch": 4, "torch-compile": 4, "torch-bfloat16": 3, "jax": 8, "ddp": 6}
    svg = drawn(tmp_path, **dict.fromkeys(WORKLOADS, raced)).getroot()
    sides = "x", "y", "width", "height"
    boxes = [[float(bar.get(side)) for side in sides] for bar in svg.findall("{*}rect")]
    assert len(boxes) == 5 * len(WORKLOADS)  # `tiny` has none, and the legend has five.
    for x, y, width, height in boxes:
        assert x + width < float(svg.get("width")) < 900 and y + height < float(svg.get("height"))
    for (x, y, width, height), (x2, y2, width2, height2) in itertools.combinations(boxes, 2):
        assert x + width < x2 or x2 + width2 < x or y + height < y2 or y2 + height2 < y


def test_a_race_without_ddp_is_refused(tmp_path, capsys):
    with pytest.raises(SystemExit):
        drawn(tmp_path, mlp={"kelpdist": 2, "jax": 8})
    assert "in which ddp took part" in capsys.readouterr().err
