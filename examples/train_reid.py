"""Train a model of your own with the library's Trainer, and score unseen identities.

docs/training.md says where to get the data.
"""

import argparse
import json
from dataclasses import dataclass
from pathlib import Path

import chainer
import chainer.functions as F
import chainer.links as L
import numpy as np
from chainer.datasets import TupleDataset
from omniglot_data import add_dihedral_classes, read_omniglot

import chainer_reid

LOSSES = ["softmargin", "batch-hard", "magnet", "cosine-softmax"]
SNAPSHOT_NAME = "snapshot0.npz"
DIRECTORY_LAYOUTS = [
    ("bounding_box_train", "query", "bounding_box_test"),  # Market-1501, DukeMTMC
    ("image_train", "image_query", "image_test"),  # VeRi
]


@dataclass
class Data:
    train: object
    train_ids: np.ndarray
    validation: tuple  # (queries,) to be ranked leave-one-out, or (queries, gallery)
    test: tuple
    warp: float  # the standard deviation of the random change to an image's axes
    mirror: bool  # whether a mirrored image shows the same identity


def load_directories(root, names, seed):
    train, query, gallery = (chainer_reid.read_folder(root / name, (128, 64)) for name in names)
    train, held_out = map(train.subset, chainer_reid.split_by_identity(train.ids, 0.1, seed=seed))
    validation = map(
        held_out.subset, chainer_reid.split_by_camera(held_out.ids, held_out.cams, seed=seed)
    )
    return Data(train, train.ids, tuple(validation), (query, gallery), warp=0.03, mirror=True)


def load_omniglot(root, seed):
    (images, ids), test = read_omniglot(root, side=32)
    splits = chainer_reid.split_by_identity(ids, 0.1, seed=seed)
    train, validation = (add_dihedral_classes(images[rows], ids[rows]) for rows in splits)
    held_out = (TupleDataset(*validation),), (TupleDataset(*test),)
    return Data(TupleDataset(*train), train[1], *held_out, warp=0.12, mirror=False)


def load_data(root, seed):
    for names in DIRECTORY_LAYOUTS:
        if (root / names[0]).is_dir():
            return load_directories(root, names, seed)
    if (root / "images_background_small1.zip").exists():
        return load_omniglot(root, seed)
    raise SystemExit(
        f"{root} has no bounding_box_train, image_train or images_background_small1.zip"
    )


class Model(chainer.Chain):
    """A small network for a CPU. ``chainer-reid train`` trains a pretrained ResNet."""

    def __init__(self, loss, class_count):
        super().__init__()
        self.loss_name = loss
        layers = []
        for channel_count, size, stride in [(24, 5, 2), (64, 3, 2), (128, 3, 2), (128, 3, 1)]:
            convolution = L.Convolution2D(None, channel_count, size, stride, size // 2, nobias=True)
            layers += [convolution, L.BatchNormalization(channel_count), F.relu]
        with self.init_scope():
            self.body = chainer.Sequential(*layers, L.Linear(128), L.BatchNormalization(128))
            if loss == "cosine-softmax":
                self.head = chainer_reid.CosineSoftmax(128, class_count)

    def forward(self, x):
        h = self.body(x)
        # Unit vectors rank equally under every metric, so the saved embeddings need no option.
        return F.normalize(h) if self.loss_name == "cosine-softmax" else h

    def compute_loss(self, x, t):
        h = self(x)
        if self.loss_name == "softmargin":
            loss = chainer_reid.softmargin_triplet_loss(h, t)
        elif self.loss_name == "batch-hard":
            loss = chainer_reid.batch_hard_triplet_loss(h, t)
        elif self.loss_name == "magnet":
            loss = chainer_reid.magnet_loss(h, t)[0]
        else:
            loss = F.softmax_cross_entropy(self.head(h), t)
        chainer.report({"loss": loss}, self)
        return loss


def build_trainer(args, data, device, comm):
    model = Model(args.loss, len(set(data.train_ids)))
    with chainer.using_config("train", False):
        model(data.train[0][0][None])  # gives the parameters their shapes
    model.to_device(device)
    recipe = chainer_reid.Recipe(
        iterations=args.iterations,
        validation_interval=args.every,
        p=args.p,
        k=args.k,
        learning_rate=args.rate,
        schedule="cosine",
        warmup=0,
        weight_decay=0,
        flip=0.5 * data.mirror,
        padding=0,
        warp=data.warp,
        erasing=0,
        seed=args.seed,
    )
    options = {"ids": data.train_ids, "comm": comm, "snapshot_name": SNAPSHOT_NAME}
    trainer = chainer_reid.build_trainer(
        model, data.train, data.validation, recipe, args.out, **options
    )
    if args.loss == "cosine-softmax":
        # The scale starts under 1 and must pass 10, which takes too long at the others' rate.
        model.head.s.update_rule.hyperparam.alpha = 0.01
    if args.stop_at:
        trainer.stop_trigger = chainer.training.get_trigger((args.stop_at, "iteration"))
    return trainer, model


def evaluate_best_model(model, data, device, output_directory):
    chainer_reid.load_snapshot(output_directory / "best.npz", model)
    arrays = {}
    for side, dataset in zip(("query", "gallery"), data.test):
        batches = chainer.iterators.SerialIterator(dataset, 256, repeat=False, shuffle=False)
        embeddings, ids, cams = chainer_reid.embed(batches, model, device=device)
        arrays.update({side: chainer.backends.cuda.to_cpu(embeddings), f"{side}_ids": ids})
        if cams is not None:
            arrays[f"{side}_cams"] = cams
    np.savez(output_directory / "test_embeddings.npz", **arrays)
    result = chainer_reid.evaluate(**arrays)
    (output_directory / "test_scores.json").write_text(json.dumps(result.summary(), indent=4))
    print(f"\nThe best snapshot on the test identities:\n{result}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the data set's directory")
    parser.add_argument("--loss", choices=LOSSES, default="cosine-softmax")
    parser.add_argument("--iterations", type=int, default=2000)
    parser.add_argument("--stop-at", type=int, help="pause after this iteration, to resume later")
    parser.add_argument("--every", type=int, default=500, help="iterations between validations")
    parser.add_argument("-p", type=int, default=32, help="identities per batch")
    parser.add_argument("-k", type=int, default=4, help="images per identity")
    parser.add_argument("--rate", type=float, default=0.002, help="Adam's initial learning rate")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="-1", help="-1 for the CPU, or a GPU's index")
    parser.add_argument("--mpi", action="store_true", help="train on all ranks of mpiexec")
    parser.add_argument("--resume", action="store_true", help="continue from the snapshot in --out")
    parser.add_argument("--no-test", action="store_true", help="validate only, to choose settings")
    parser.add_argument("--out", type=Path, default=Path("result/reid"))
    args = parser.parse_args()
    if (args.out / SNAPSHOT_NAME).exists() != args.resume:
        problem = (
            "has no snapshot to resume"
            if args.resume
            else "holds a run; pass --resume or another --out"
        )
        parser.error(f"{args.out} {problem}")

    device, comm = chainer.get_device(args.device), None
    if args.mpi:
        import chainermn

        chainermn.global_except_hook.add_hook()  # an error on one rank ends them all
        comm = chainermn.create_communicator("naive" if device.xp is np else "pure_nccl")
        device = device if device.xp is np else chainer.get_device(comm.intra_rank)
    device.use()
    np.random.seed(args.seed)  # noqa: NPY002 (Chainer's initializers draw from it)
    data = load_data(args.data, args.seed)
    trainer, model = build_trainer(args, data, device, comm)
    if args.resume:
        chainer_reid.load_snapshot(args.out / SNAPSHOT_NAME, trainer)
    trainer.run()
    if (comm is None or comm.rank == 0) and not args.no_test:
        evaluate_best_model(model, data, device, args.out)


if __name__ == "__main__":
    main()
