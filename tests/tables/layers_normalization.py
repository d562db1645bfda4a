from kelpdist import layers
from tests.support.layer_table import LayerRow
from tests.support.op_table import batch

ROWS = [
    LayerRow(
        "layer norm",
        layers.LayerNormalization,
        lambda torch, w, x: torch.nn.functional.layer_norm(x, [5], *w, eps=1e-3),
        batch(2, 5),
    ),
    LayerRow(
        "layer norm over inner axes",
        lambda: layers.LayerNormalization([1, 2], epsilon=0.1, center=False),
        lambda torch, w, x: torch.nn.functional.layer_norm(
            x.movedim(3, 1), [2, 3], *w, eps=0.1
        ).movedim(1, 3),
        batch(2, 3, 2),
    ),
]
