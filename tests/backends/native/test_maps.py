"""An element has the same bits in a vector as in a loop's tail, wherever a rank's rows end."""

import numpy as np
import pytest

import kelpdist as kd
from tests.support.same_bits import differences

UNARY = (
    "abs acos acosh asin asinh atan atanh ceil cos cosh erf exp expm1 floor log log1p negative "
    "reciprocal relu round rsqrt sigmoid sign sin sinh softplus sqrt square tan tanh"
)
BINARY = "add subtract multiply divide maximum minimum pow mod floordiv squared_difference"


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", pytest.param("float64", marks=pytest.mark.very_slow)])
def test_special_values_give_the_same_bits_at_any_position(dtype):
    tiny, largest = np.finfo(dtype).tiny, np.finfo(dtype).max
    values = np.array([0, tiny, 1.5 * tiny, 1e-20, 0.5, 1, 2.5, 88.9, largest, np.inf, np.nan])
    firsts, seconds = (each.ravel() for each in np.meshgrid(*[[*values, *-values]] * 2))
    x, y = kd.placeholder(dtype, [None]), kd.placeholder(dtype, [None])
    fetches = {name: getattr(kd.ops, name)(x) for name in UNARY.split()}
    fetches |= {name: getattr(kd.ops, name)(x, y) for name in BINARY.split()}
    fetches |= {"where": kd.where(x > y, x, y), "cast": kd.cast(x, "int64")}
    session = kd.Session(device="cpu")

    def in_runs_of(rows):
        cuts = [slice(start, start + rows) for start in range(0, len(firsts), rows)]
        runs = [session.run(fetches, {x: firsts[cut], y: seconds[cut]}) for cut in cuts]
        joined = {name: np.concatenate([run[name] for run in runs]) for name in fetches}
        for each in joined.values():
            if each.dtype.kind == "f":
                each[np.isnan(each)] = np.nan  # Its sign and payload are not promised.
        return joined

    whole = in_runs_of(len(firsts))
    for rows in 1, 11:
        got = in_runs_of(rows)
        assert not [f"{name}: {x}" for name in got for x in differences(got[name], whole[name])]
