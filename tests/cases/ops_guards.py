import numpy as np

from kelpdist.ops.guards import require_finite
from tests.support.op_table import Row, batch, whole

ROWS = [
    Row(
        "require finite",
        lambda x, w: require_finite(x, [w]),
        lambda x, w: np.True_,
        batch(3),
        whole(2),
        derivatives=0,
    ),
]
