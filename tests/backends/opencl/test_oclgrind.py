"""A processor's driver hides races and stray accesses. Oclgrind, a simulator, reports them."""

import re
import shutil
import subprocess
import sys

import pytest

from tests.support import jobs

pytestmark = pytest.mark.usefixtures("opencl")
slow, very_slow = pytest.mark.slow, pytest.mark.very_slow


def assert_clean(*arguments):
    if (oclgrind := shutil.which("oclgrind")) is None:
        pytest.skip("Oclgrind is not installed")
    checks = ["--data-races", "--uniform-writes", "--max-errors", "20"]
    done = subprocess.run(
        [oclgrind, *checks, sys.executable, *arguments],
        cwd=jobs.ROOT,
        capture_output=True,
        text=True,
        timeout=280,
    )
    # Oclgrind's exit status is that of the program, whatever it found.
    found = re.findall(r".*(?:data race|Invalid|divergence|Oclgrind - |FATAL).*", done.stderr)
    assert not found, f"Oclgrind reports: {found[0]}\n{done.stderr[:3000]}"
    assert done.returncode == 0, done.stdout + done.stderr


def simulate(*parts):
    assert_clean("-m", "tests.backends.opencl.simulated_job", *parts)


def test_the_kernels_for_gpus_are_clean():
    simulate("in_groups", "each_tile", "unsplit_sums", "epilogues")


@slow
@pytest.mark.parametrize(
    "part",
    [
        "fused",
        "recurrent_cells",
        "in_loops",
        pytest.param("all_forms_on_each_tile", marks=very_slow),
    ],
)
def test_the_other_kernels_are_clean(part):
    simulate(part)


@pytest.mark.parametrize(("fault", "report"), [("race", "data race"), ("overrun", "Invalid read")])
def test_a_planted_fault_fails_the_check(fault, report):
    with pytest.raises(AssertionError, match=f"Oclgrind reports: .*{report}"):
        simulate(f"planted_{fault}")
