"""A metric as Keras's users write it."""

import kelpdist as kd


class WorstError(kd.metrics.Metric):
    """The largest weighted error, and how many rows there were."""

    def __init__(self, name="worst", **options):
        super().__init__(name=name, **options)
        self.worst = self.add_weight(name="worst", initializer="zeros")
        self.rows = self.add_variable((), "zeros", name="rows")

    def update_state(self, y_true, y_pred, sample_weight=None):
        errors = kd.reduce_max(kd.abs(y_true - y_pred), axis=1)
        if sample_weight is not None:
            errors *= sample_weight
        self.worst.assign(kd.maximum(self.worst, kd.cast(kd.reduce_max(errors), self.dtype)))
        self.rows.assign_add(kd.shape(errors)[0] - 1)
        self.rows.assign_add(1)

    def result(self):
        return {"worst": self.worst, "rows": self.rows}

    def reset_state(self):
        self.worst.assign(-1)
        self.rows.assign(0)
