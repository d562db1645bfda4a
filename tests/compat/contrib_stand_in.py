"""``tf.contrib`` for the oracle, as TensorFlow 2 has none: from its core, and from SciPy."""

from types import SimpleNamespace

import numpy as np


def contrib_for(tf):
    class ScipyOptimizerInterface:
        def __init__(self, loss, var_list, **settings):
            self.variables, self.settings = var_list, settings
            self.wanted = [loss, tf.gradients(loss, var_list)]

        def minimize(self, session, feed_dict, fetches, loss_callback):
            from scipy.optimize import minimize

            start = session.run(self.variables)

            def load(position):
                parts = np.split(position, np.cumsum([each.size for each in start]))
                for variable, part in zip(self.variables, parts, strict=False):
                    variable.load(part.reshape(variable.shape), session)

            def objective(position):
                load(position)
                loss, gradients, fetched = session.run([*self.wanted, fetches], feed_dict)
                loss_callback(*fetched)
                return loss, np.concatenate(gradients, None)

            load(minimize(objective, np.concatenate(start, None), jac=True, **self.settings).x)

    return SimpleNamespace(
        layers=SimpleNamespace(flatten=tf.layers.flatten),
        opt=SimpleNamespace(ScipyOptimizerInterface=ScipyOptimizerInterface),
        rnn=SimpleNamespace(
            BasicLSTMCell=tf.nn.rnn_cell.BasicLSTMCell,
            GRUCell=tf.nn.rnn_cell.GRUCell,
            static_rnn=tf.nn.static_rnn,
            static_bidirectional_rnn=tf.nn.static_bidirectional_rnn,
        ),
    )
