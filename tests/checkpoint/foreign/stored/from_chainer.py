"""Writes chainer.npz: weights as Chainer 7.8.1 saves them, with inputs and its outputs."""

from pathlib import Path

import chainer
import chainer.functions as F
import chainer.links as L
import numpy as np

rng = np.random.default_rng(0)
net = chainer.Chain()
with net.init_scope():
    net.conv = L.Convolution2D(4, 4, 3, groups=2)
    net.norm = L.BatchNormalization(4)
    net.up = L.Deconvolution2D(4, 4, 2, stride=2)
    net.fc = L.Linear(4 * 4 * 6, 3)
    net.embed = L.EmbedID(5, 3)
    net.lstm = L.LSTM(3, 3)
    net.gru = L.StatelessGRU(3, 3)
    net.steps = L.NStepBiLSTM(1, 3, 3, 0)
    net.more = L.NStepGRU(1, 6, 3, 0)
    net.plain = L.NStepRNNTanh(1, 3, 3, 0)
    net.last = L.LayerNormalization(3)
for _, parameter in sorted(net.namedparams()):
    parameter.array[...] = rng.uniform(-1, 1, parameter.shape)
net.norm.avg_mean[...], net.norm.avg_var[...] = rng.uniform(0.5, 2, (2, 4))

images, ids = rng.random((2, 4, 5, 4), "float32"), rng.integers(5, size=(2, 4))
with chainer.using_config("train", False):
    seen = net.fc(net.up(net.norm(net.conv(images.transpose(0, 3, 1, 2)))))
    states = [np.zeros((2, 3), "float32")]
    for column in ids.T:
        states.append(net.gru(states[-1], net.lstm(net.embed(column))))
    rows = net.steps(None, None, list(F.stack(states[1:], 1)))[-1]
    read = net.last(net.plain(None, net.more(None, rows)[-1])[0][0])

path = Path(__file__).with_name("chainer.npz")
chainer.serializers.save_npz(path, net)
checks = {"images": images, "ids": ids, "seen": seen.array, "read": read.array}
np.savez_compressed(path, **dict(np.load(path)), **{f"check/{k}": v for k, v in checks.items()})
