"""Fine-tune a ResNet-18 on five Omniglot alphabets, and score three unseen ones."""

import argparse
from pathlib import Path

import chainer
import chainer.functions as F
import chainer.links as L
import numpy as np
from chainer.datasets import TupleDataset
from omniglot_data import add_dihedral_classes, list_dihedral_views, read_omniglot

import chainer_reid
from chainer_reid.transforms import normalize


class Model(chainer.Chain):
    """Embeds a drawing by the third stage's feature map, since pooling would lose its layout."""

    def __init__(self, class_count, pretrained):
        super().__init__()
        with self.init_scope():
            self.backbone = chainer_reid.ResNet(18, pretrained=pretrained)
            self.projection = L.Linear(256 * 4 * 4, 256)
            self.normalization = L.BatchNormalization(256)
            self.head = chainer_reid.CosFace(256, class_count, margin=0, scale=12)
        del self.backbone.layer4

    def embed_view(self, drawings):
        images = normalize(self.xp.repeat(1 - drawings, 3, axis=1))
        return F.reshape(self.backbone.compute_feature_map(images, stage=3), (len(images), -1))

    def forward(self, drawings):
        views = list_dihedral_views(drawings, self.xp)
        return F.concat([F.normalize(self.embed_view(view)) for view in views])

    def compute_loss(self, drawings, labels):
        # The projection fits the training characters, so it is not part of the embedding.
        h = self.normalization(self.projection(F.dropout(self.embed_view(drawings), 0.2)))
        loss = F.softmax_cross_entropy(self.head(h, labels), labels)
        chainer.report({"loss": loss}, self)
        return loss


def score_model(model, dataset):
    batches = chainer.iterators.SerialIterator(dataset, 128, repeat=False, shuffle=False)
    embeddings, ids, _ = chainer_reid.embed(batches, model, device=model.device)
    first_view = embeddings[:, : embeddings.shape[1] // 8]
    for views, values in ("one view", first_view), ("eight views", embeddings):
        result = chainer_reid.evaluate(values, ids)
        print(f"{views}: mAP {result.mAP:.3f}, rank-1 {result.cmc[0]:.3f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory of Omniglot's two small archives")
    parser.add_argument("--iterations", type=int, default=1400)
    parser.add_argument("--pretrained", default="timm/resnet18.a1_in1k")
    parser.add_argument("--device", default="-1", help="-1 for the CPU, or a GPU's index")
    parser.add_argument("--out", type=Path, default=Path("result/omniglot"))
    args = parser.parse_args()
    np.random.seed(0)  # noqa: NPY002 (Chainer draws from NumPy's global generator)

    (images, ids), test = read_omniglot(args.data, side=64)
    train_rows, validation_rows = chainer_reid.split_by_identity(ids, 0.05)
    train_images, train_ids = add_dihedral_classes(images[train_rows], ids[train_rows])
    validation = TupleDataset(images[validation_rows], ids[validation_rows])
    model = Model(len(set(train_ids)), args.pretrained).to_device(chainer.get_device(args.device))
    model.device.use()
    recipe = chainer_reid.Recipe(
        iterations=args.iterations,
        validation_interval=args.iterations,  # 7 characters are too few to rank good models
        p=32,
        k=2,
        learning_rate=0.004,
        schedule="cosine",
        warmup=0,
        weight_decay=0,
        flip=0,
        padding=0,
        warp=0.12,
        erasing=0,
    )
    dataset = TupleDataset(train_images, train_ids)
    trainer = chainer_reid.build_trainer(
        model, dataset, validation, recipe, args.out, ids=train_ids
    )
    trainer.run()
    chainer_reid.load_snapshot(args.out / "best.npz", model)
    score_model(model, TupleDataset(*test))


if __name__ == "__main__":
    main()
