"""Learn an embedding of scikit-learn's digits, and rank held-out digits with it."""

import argparse
from pathlib import Path

import chainer
import chainer.functions as F
import chainer.links as L
import numpy as np
from chainer import training
from chainer.training import extensions
from PIL import Image
from sklearn.datasets import load_digits

import chainer_reid


class Embedder(chainer.Chain):
    def __init__(self):
        super().__init__()
        with self.init_scope():
            self.hidden = L.Linear(64, 256)
            self.out = L.Linear(256, 32)

    def forward(self, x):
        return self.out(F.dropout(F.relu(self.hidden(x)), 0.2))

    def compute_loss(self, x, t):
        h = self(x)
        # The target cosine distance is 0 for equal digits, and 1 for the others.
        target = (t[:, None] != t).astype(h.dtype)
        loss = F.mean(chainer_reid.huber_loss(chainer_reid.cosine_distance(h), target, delta=0.5))
        batch_map = chainer_reid.mean_average_precision(h, t, measure=chainer_reid.cosine_distance)
        chainer.report({"loss": loss, "mAP": batch_map}, self)
        return loss


def save_images(directory, side, dataset):
    """Write one directory per digit, and return the images' relative paths."""
    names = [f"{side}/{digit}/{row}.png" for row, (_, digit) in enumerate(dataset)]
    for name, (pixels, _) in zip(names, dataset):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.uint8(255 * (1 - pixels.reshape(8, 8)))).save(directory / name)
    return names


def save_outputs(directory, train, sides):
    """Write the embeddings and the images, for the ``chainer-reid`` commands."""
    save_images(directory, "train", train[:1000])
    save_images(directory, "val", train[1000:])
    arrays = {}
    for side, ((embeddings, ids, _), dataset) in sides.items():
        arrays |= {
            side: chainer.cuda.to_cpu(embeddings),
            f"{side}_ids": ids,
            f"{side}_names": save_images(directory, side, dataset),
        }
    np.savez(directory / "digits.npz", **arrays)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=60)
    parser.add_argument("--device", default="-1", help="-1 for the CPU, or a GPU's index")
    parser.add_argument("--out", type=Path, default=Path("result/digits"))
    args = parser.parse_args()
    np.random.seed(0)  # noqa: NPY002 (Chainer draws from NumPy's global generator)

    pixels, labels = load_digits(return_X_y=True)
    pixels, labels = (pixels / 16).astype(np.float32), labels.astype(np.int32)
    train, query, gallery = (
        chainer.datasets.TupleDataset(pixels[rows], labels[rows])
        for rows in (slice(0, 1200), slice(1200, 1747), slice(1747, None))
    )

    def make_test_iterator(dataset):
        return chainer.iterators.SerialIterator(dataset, 256, repeat=False, shuffle=False)

    device = chainer.get_device(args.device)
    model = Embedder().to_device(device)
    updater = training.StandardUpdater(
        chainer.iterators.SerialIterator(train, 100),
        chainer.optimizers.Adam(0.003).setup(model),
        loss_func=model.compute_loss,
        device=device,
    )
    trainer = training.Trainer(updater, (args.epochs, "epoch"), out=args.out)
    interval = (min(10, args.epochs), "epoch")
    evaluator = chainer_reid.ReIDEvaluator(
        make_test_iterator(query),
        make_test_iterator(gallery),
        model,
        device=device,
        metric="cosine",
    )
    trainer.extend(evaluator, trigger=interval)
    trainer.extend(extensions.LogReport(trigger=interval))
    trainer.extend(
        extensions.PrintReport(["epoch", "main/loss", "main/mAP", "reid/rank1", "reid/mAP"])
    )
    trainer.run()

    print(f"\n{len(query)} held-out queries against {len(gallery)} held-out gallery digits")
    for name, features in ("raw pixels", F.identity), ("trained", model):
        query_output, gallery_output = (
            chainer_reid.embed(make_test_iterator(part), features, device=device)
            for part in (query, gallery)
        )
        result = chainer_reid.evaluate(
            query_output.embeddings,
            query_output.ids,
            gallery_output.embeddings,
            gallery_output.ids,
            metric="cosine",
        )
        print(f"{name:<10}  rank-1 {result.cmc[0]:.3f}  mAP {result.mAP:.3f}")
    sides = {"query": (query_output, query), "gallery": (gallery_output, gallery)}
    save_outputs(args.out, train, sides)


if __name__ == "__main__":
    main()
