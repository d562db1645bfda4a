"""Options that let several runs of pytest, in ever fuller environments, share one suite.

A run leaves out only what an earlier one passed. So a test that was skipped, or not even
collected, falls to the next run, and the last run may refuse to skip it.
"""

from pathlib import Path

import pytest

# The starts of those reasons to skip that installing a peer or a driver would not remove.
EXCUSES = (
    "it is the reference",
    "the test above covers it",
    "onnxruntime has no determinant in float64",
    "this machine may have a GPU",
    "this processor lacks AVX512-BF16",
    "making network namespaces takes root",
    "KELPDIST_DATA holds no",
    "KELPDIST_OTHER_MPI_PYTHON is not set",
)


def pytest_addoption(parser):
    parser.addoption(
        "--passed-list",
        type=Path,
        metavar="FILE",
        help="leave out the tests that FILE lists, and add those that pass to it",
    )
    parser.addoption(
        "--fail-on-skip",
        action="store_true",
        help="fail a test that skips for lack of a package, a program or a driver",
    )


def pytest_collection_modifyitems(config, items):
    file = config.getoption("passed_list")
    if file and file.exists():
        passed = set(file.read_text("utf-8").splitlines())
        config.hook.pytest_deselected(items=[item for item in items if item.nodeid in passed])
        items[:] = [item for item in items if item.nodeid not in passed]


def pytest_terminal_summary(terminalreporter, config):
    # Under xdist, only the controller has heard of all tests.
    if (file := config.getoption("passed_list")) and not hasattr(config, "workerinput"):
        with file.open("a", encoding="utf-8") as lines:
            lines.writelines(f"{r.nodeid}\n" for r in terminalreporter.stats.get("passed", []))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _judged((yield), collector.config)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _judged((yield), item.config)


def _judged(report, config):
    if report.skipped and config.getoption("fail_on_skip") and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2].removeprefix("Skipped: ")
        if not reason.startswith(EXCUSES):
            report.outcome = "failed"
            report.longrepr = (
                f"It would skip: {reason}\nInstall what is missing. If the test cannot apply "
                "here, add its reason to EXCUSES in tests/support/stages.py."
            )
    return report
