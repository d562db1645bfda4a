"""No test can slip through between the stages of CI."""

import re

import pytest

from tests.support import jobs

FILES = {
    "test_plain.py": """
import pytest

def test_alone(): pass
def test_inside(): pytest.importorskip("peer")
def test_excused(): pytest.skip("it is the reference")
""",
    "test_module.py": "import pytest; pytest.importorskip('peer')\ndef test_module(): pass",
}


@pytest.fixture
def stage(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)

    def run(*flags):
        command = ["-m", "pytest", "-p", "tests.support.stages", "--passed-list=passed", *flags]
        env = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": ""}
        last = jobs.run(command, cwd=tmp_path, env=env, check=False).stdout.splitlines()[-1]
        return {outcome: int(count) for count, outcome in re.findall(r"(\d+) ([a-z]+)", last)}

    return run


def test_a_later_stage_runs_just_what_has_not_passed(stage, tmp_path):
    assert stage("-p", "xdist", "-n", "1") == {"passed": 1, "skipped": 3}
    (tmp_path / "peer.py").touch()
    assert stage("--fail-on-skip") == {"passed": 2, "skipped": 1, "deselected": 1}


def test_a_missing_peer_fails_a_test_or_its_module(stage):
    found = stage("--fail-on-skip", "--continue-on-collection-errors")
    assert found == {"passed": 1, "failed": 1, "error": 1, "skipped": 1}
