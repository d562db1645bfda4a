"""Finds the line of kelpdist that keeps a template from serving other sizes."""

import traceback
from unittest import mock

from kelpdist.graph.symbolic.trace import Trace


def first_failing_guard(make_template, sizes):
    """The innermost calls that left it, as text."""
    record, stacks, traces = Trace._record, {}, []

    def noting(trace, function, operands, is_guard):
        slot = record(trace, function, operands, is_guard)
        traces[:] = [trace]
        if is_guard:
            stacks[slot] = [
                x for x in traceback.extract_stack()[:-1] if "symbolic" not in x.filename
            ]
        return slot

    with mock.patch.object(Trace, "_record", noting):
        make_template()
    (trace,) = traces
    failing = next(x for at, x in enumerate(trace.entries, 1) if trace.replay(sizes, at) is None)
    return "".join(traceback.format_list(stacks.get(failing.slot, [])[-3:]))
