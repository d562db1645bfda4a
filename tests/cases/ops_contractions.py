import numpy as np

import kelpdist as kd
from tests.support.op_table import Row, batch, whole


def einsum(equation, *inputs):
    return Row(
        f"einsum {equation}",
        lambda *xs: kd.einsum(equation, *xs),
        lambda *xs: np.einsum(equation, *xs),
        *inputs,
    )


def tensordot(axes, *inputs):
    return Row(
        f"tensordot {axes}",
        lambda a, b: kd.tensordot(a, b, axes),
        lambda a, b: np.tensordot(a, b, axes),
        *inputs,
    )


ROWS = [
    einsum("bij,bjk->bik", batch(2, 3), batch(3, 2)),
    einsum("bixy,ioxy->boxy", batch(2, 2, 1), whole(2, 3, 2, 1)),
    einsum("tbi,io->obt", batch(2, 3, axis=1), whole(3, 2)),
    einsum("bi,bj->ij", batch(2), batch(3)),
    einsum("bi,ij,bj->b", batch(2), whole(2, 3), batch(3)),
    einsum("bi,j->bji", batch(2), whole(3)),
    einsum("bii->b", batch(3, 3)),
    einsum("...ij,...j", batch(1, 2, 3), whole(2, 3)),
    tensordot(2, batch(2, 3), whole(2, 3, 2)),
    tensordot([[-1, 1], [0, 2]], batch(2, 3), whole(3, 1, 2)),
]
