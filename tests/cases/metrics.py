"""The table of metrics. A row is checked against its oracles, on each device and on many ranks.

This file imports no framework, as the script that records Keras's results reads it too.
"""

from dataclasses import dataclass, field

import numpy as np

ROWS = 61
_rng = np.random.default_rng(0)
_classes, _noise = _rng.integers(0, 3, ROWS), _rng.normal(size=(ROWS, 3))
_logits = (np.eye(3)[_classes] * 2 - 1 + _noise * 1.5).astype("float32")
_scores = 1 / (1 + np.exp(-_logits))
_values = (_rng.normal(size=(ROWS, 3)) * [1, 2, 5]).astype("float32")

WEIGHTS = (_rng.random(ROWS) * (_rng.random(ROWS) > 0.2)).astype("float32")
# What `update_state` takes, by name.
DATA = {
    "binary": (_classes == 0, _scores[:, 0]),
    "logits": (_classes == 0, _logits[:, :1]),
    "one-hot": (np.eye(3, dtype="float32")[_classes], _scores),
    "classes": (_classes, _scores),
    "values": (_values, _values + _noise.astype("float32")),
    "alone": (_values,),
}


@dataclass(frozen=True, repr=False)
class Row:
    """``kind(**options)`` on ``DATA[data]``. Keras has the same class, unless ``keras`` is false.

    ``sklearn`` takes the module ``sklearn.metrics``, the data and ``sample_weight=``.
    """

    kind: str
    data: str
    options: dict = field(default_factory=dict)
    sklearn: object = None
    keras: bool = True

    def __repr__(self):
        return " ".join([self.kind, self.data, *(f"{k}={v}" for k, v in self.options.items())])

    def make(self, metrics):
        return getattr(metrics, self.kind)(**self.options)


def _f1(average):
    return lambda m, y, p, **w: m.f1_score(y, p.argmax(1), average=average, **w)


def _r2(multioutput):
    return lambda m, y, p, **w: m.r2_score(y, p.astype(float), multioutput=multioutput, **w)


FINE = {"num_thresholds": 20001}  # No two of the scores then tie.
# fmt: off
TABLE = [
    Row("AUC", "binary"),
    Row("AUC", "binary", FINE, lambda m, y, p, **w: m.roc_auc_score(y, p, **w)),
    Row("AUC", "one-hot", FINE | {"multi_label": True},
        lambda m, y, p, **w: m.roc_auc_score(y, p, **w)),
    Row("AUC", "logits", {"from_logits": True, "num_thresholds": 9}),
    Row("AUC", "binary", {"curve": "PR", "num_thresholds": 9}),
    Row("AUC", "binary", {"curve": "PR", "summation_method": "majoring", "num_thresholds": 9}),
    Row("AUC", "binary", {"summation_method": "minoring", "thresholds": [0.7, 0.1, 0.25]}),
    Row("AUC", "one-hot", {"label_weights": [1, 2, 0.5]}),
    Row("AUC", "one-hot", {"label_weights": [1, 2, 0.5], "multi_label": True, "curve": "PR"}),
    Row("Precision", "binary", {}, lambda m, y, p, **w: m.precision_score(y, p > 0.5, **w)),
    Row("Precision", "one-hot", {"thresholds": [0.2, 0.6]}),
    Row("Precision", "one-hot", {"top_k": 2, "class_id": 1}),
    Row("Recall", "binary", {}, lambda m, y, p, **w: m.recall_score(y, p > 0.5, **w)),
    Row("Recall", "one-hot", {"top_k": 1, "thresholds": 0.7}),
    Row("F1Score", "one-hot"),
    Row("F1Score", "one-hot", {"average": "micro", "threshold": 0.4}),
    Row("F1Score", "binary", {}, lambda m, y, p, **w: m.f1_score(y, p > 0.5, **w), keras=False),
    Row("F1Score", "classes", {"average": "macro"}, _f1("macro"), keras=False),
    Row("F1Score", "classes", {"average": "weighted"}, _f1("weighted"), keras=False),
    Row("RootMeanSquaredError", "values", {},
        lambda m, y, p, **w: m.mean_squared_error(y, p.astype(float), **w) ** 0.5),
    Row("R2Score", "values", {}, _r2("uniform_average")),
    Row("R2Score", "values", {"class_aggregation": None}, _r2("raw_values")),
    Row("R2Score", "values", {"class_aggregation": "variance_weighted_average"},
        _r2("variance_weighted")),
    Row("R2Score", "values", {"num_regressors": 7}),
    Row("Mean", "alone"),
    Row("MeanAbsoluteError", "values"),
    Row("MeanSquaredError", "values"),
    Row("BinaryAccuracy", "one-hot", {"threshold": 0.3}),
    Row("CategoricalAccuracy", "one-hot"),
    Row("SparseCategoricalAccuracy", "classes"),
    Row("TopKAccuracy", "classes", {"k": 2},
        lambda m, y, p, **w: m.top_k_accuracy_score(y, p, k=2, **w), keras=False),
]
# fmt: on
