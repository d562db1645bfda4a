"""A replay gives what the code itself gives on those numbers, or else refuses."""

import itertools
import math
from dataclasses import dataclass

import numpy as np
import pytest

from kelpdist.graph import symbolic
from kelpdist.graph.symbolic.template import Template
from kelpdist.graph.symbolic.trace import Trace, Untraceable
from kelpdist.graph.symbolic.values import SymNumber

PAIRS = list(itertools.product(range(-2, 14), repeat=2))


@dataclass
class Box:
    content: object


def template_of(function, inputs):
    trace = Trace(inputs)
    with trace.recording():
        result = function(*(SymNumber(trace, at) for at in range(len(inputs))))
    return Template(trace, result)


def served(function, traced):
    template, found = template_of(function, traced), []
    for pair in PAIRS:
        if (values := template.values_for(pair)) is not None:
            assert repr(template.filled(values)) == repr(function(*pair))
            found.append(pair)
    assert traced in found
    return found


@pytest.mark.parametrize(
    ("function", "holds"),
    [
        (lambda a, b: [a * b + 1, -a, 3 - b, a * 1.0, Box({"n": (a << 2, slice(b))})], None),
        (lambda a, b: (divmod(a, b), math.ceil(a / b), round(a / b)), lambda a, b: b),
        (lambda a, b: (math.prod([a, 2, b]), symbolic.gcd(a, b), abs(a).bit_length()), None),
        (lambda a, b: max(a, b), lambda a, b: b <= a),
        (lambda a, b: b if a % 2 else a, lambda a, b: a % 2),
        (lambda a, b: (a, b) == (b + 2, b), lambda a, b: a == b + 2),
        (lambda a, b: b if a == 7 else a, lambda a, b: a == 7),
        (lambda a, b: isinstance(a, int) and b, None),
        (lambda a, b: symbolic.span(b, a), None),
        (lambda a, b: symbolic.length(symbolic.span(b, a)), lambda a, b: a >= b),
        (lambda a, b: symbolic.array([a, 3], np.dtype("int32")), None),
        (
            lambda a, b: len({symbolic.as_key((x,)) for x in (a, b, 3)}),
            lambda a, b: a != b != 3 != a,
        ),
    ],
)
def test_only_branches_narrow_a_template(function, holds):
    assert served(function, (7, 5)) == [pair for pair in PAIRS if not holds or holds(*pair)]


@pytest.mark.parametrize(
    "use",
    [
        *(int, float, hash, str, range, np.arange, math.sqrt, "{:3}".format),
        lambda a: [0] * a,
        lambda a: "abcdefghijklmnop"[a],
        lambda a: a in {1, 2},
        lambda a: np.array([a, 1]),
        lambda a: np.ones(2) * a,
        lambda a: np.int64(2) * a,
        lambda a: 2**a,
        lambda a: a.bit_count(),
        lambda a: len(symbolic.span(0, a)),
        lambda a: symbolic.array([a], np.dtype("int64")).sum(),
    ],
)
def test_any_other_use_pins_a_symbol(use):
    assert served(lambda a, b: (use(a), a, b), (7, 5)) == [x for x in PAIRS if x[0] == 7]


@pytest.mark.parametrize("step", [None, 2, -1])
def test_slices(step):
    for size, start, stop in itertools.product(range(4), [None, -5, -1, 0, 2, 5], [None, -2, 1, 9]):
        first, by, length = symbolic.picked(size, cut := slice(start, stop, step))
        assert range(first, first + by * length, by) == range(size)[cut]
    assert len(served(lambda a, b: symbolic.picked(a, slice(1, b, step)), (7, 5))) > 50


def test_an_estimate_holds_only_nearby():
    template = template_of(symbolic.estimate, (100,))
    fits = [template.values_for([size]) is not None for size in (6, 7, 1600, 1601)]
    assert fits == [False, True, True, False]


def test_a_symbol_cannot_hide_in_a_closure():
    with pytest.raises(Untraceable, match="function"):
        template_of(lambda a: [lambda: a], (3,))


def test_a_symbol_cannot_outlive_its_trace():
    kept = []
    template_of(kept.append, (3,))
    with pytest.raises(Untraceable):
        int(kept[0])
