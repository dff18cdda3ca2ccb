"""A script in the style of Chainer 2, of which only the imports of the originals were switched."""

import multiprocessing
import sys

import chainer
import chainer.functions as F
import chainer.links as L
import numpy
from chainer import cuda, training
from chainer.training import extensions

from chainer_reid import HuberLoss, pdist, recognition_rate_at_k


class Net(chainer.Chain):
    def __init__(self):
        super().__init__(l1=L.Linear(None, 16), l2=L.Linear(16, 3))

    def __call__(self, x):
        return self.l2(F.relu(self.l1(x)))


def loss(y, t):
    xp = cuda.get_array_module(y.data)
    return F.sum(HuberLoss(1.0)(y, xp.eye(3, dtype="f")[t])) / len(t)


def accuracy(y, t):
    return F.average(recognition_rate_at_k(y, t, y, t, 5, measure=pdist))


if __name__ == "__main__":
    multiprocessing.set_start_method(sys.argv[1])
    labels = numpy.arange(90, dtype="i") % 3
    dataset = chainer.datasets.TupleDataset(numpy.eye(3, dtype="f")[labels], labels)
    model = L.Classifier(Net(), lossfun=loss, accfun=accuracy)
    optimizer = chainer.optimizers.Adam(0.01)
    optimizer.setup(model)
    batches = chainer.iterators.MultiprocessIterator(dataset, 30, n_processes=2)
    trainer = training.Trainer(
        training.StandardUpdater(batches, optimizer, device=-1), (30, "epoch"), out="."
    )
    trainer.extend(extensions.LogReport())
    trainer.extend(extensions.snapshot(), trigger=(30, "epoch"))
    trainer.run()
    print(float(cuda.to_cpu(model.loss.data)) < 0.01, float(model.accuracy.data))
