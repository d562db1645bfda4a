"""ONNX's own node tests: each passes or is refused, and none is wrong or crashes."""

import warnings

import onnx
import pytest
from onnx.backend.test.loader import load_model_tests

import kelpdist as kd
from kelpdist.onnx.importing.converters import CONVERTERS
from tests.onnx.importing.node_cases import check


@pytest.mark.skipif(onnx.defs.onnx_opset_version() < 29, reason="needs the cases of onnx 1.24")
def test_each_case_passes_or_is_refused():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = load_model_tests(kind="node")
    passed, failures, covered = {False: 0, True: 0}, [], set()
    for case in cases:
        # An expanded case spells an operator out in others, which have cases of their own.
        for as_exported in [False] if "_expanded" in case.name else [False, True]:
            try:
                check(case, as_exported)
            except kd.errors.UnsupportedError:
                continue
            except Exception as error:
                failures.append(f"{case.name} ({as_exported=}): {error!r}")
                continue
            passed[as_exported] += 1
            covered.update(node.op_type for node in case.model.graph.node)
    assert not failures
    print(f"{passed[False]} of {len(cases)} cases pass, and {passed[True]} as exported.")
    assert passed[False] >= 1200 and passed[True] >= 800
    # The cases of these two take or give sequences. `test_operators` has others.
    assert set(CONVERTERS) - covered == {"SequenceAt", "SplitToSequence"}
