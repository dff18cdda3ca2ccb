"""Programs that use only the documented API of 0.1.0.

As a script under that version, it writes their outputs to the current directory; see README.md.
"""

import contextlib
import io
import json
import os
import runpy
import shutil
import sys
import tempfile
from pathlib import Path

import chainer
import chainer.links as L
import numpy as np
import scipy.io
from chainer import training
from chainer.iterators import SerialIterator
from chainer.training import extensions
from PIL import Image

from chainer_reid import CosineSoftmax, IdentitySampler, ReIDEvaluator
from chainer_reid.cli import main

#: The commands of that version's docs/command-line.md.
COMMANDS = [
    "evaluate pytorch_result.mat",
    "evaluate --query q.npy --query-ids query.txt --gallery g.npy --gallery-ids gallery.txt",
    "evaluate --query embeddings.csv --ids ids.csv",
    "evaluate split.npz --rerank --fpr 0.01 --intervals --csv scores.csv",
    "search --query q.npy --gallery g.npy -k 5",
    "check --query-ids query.txt --gallery-ids gallery.txt --train-ids train.txt",
    "compare old.npz new.npz",
]


def build_trainer(directory, epoch_count):
    random, ids = np.random.RandomState(0), np.arange(24, dtype=np.int32) // 4
    x = (random.normal(size=(6, 5))[ids] + random.normal(size=(24, 5))).astype(np.float32)
    dataset, sampler = chainer.datasets.TupleDataset(x, ids), IdentitySampler(ids, 3, 2)
    embedder = L.Linear(5, 3, initialW=x[:3].copy())
    model = L.Classifier(chainer.Sequential(embedder, CosineSoftmax(3, 6, x[:6, :3].copy())))
    updater = training.StandardUpdater(
        SerialIterator(dataset, sampler.batch_size, order_sampler=sampler),
        chainer.optimizers.Adam(0.05).setup(model),
    )
    trainer = training.Trainer(updater, (epoch_count, "epoch"), str(directory))
    trainer.extend(ReIDEvaluator(SerialIterator(dataset, 8, False, False), None, embedder))
    trainer.extend(extensions.LogReport(["main/loss", "reid/mAP"]))
    trainer.extend(extensions.snapshot(filename="snapshot.npz"))
    best = training.triggers.MaxValueTrigger("reid/mAP")
    trainer.extend(extensions.snapshot_object(model, "best.npz"), trigger=best, priority=0)
    return trainer


def write_command_inputs():
    """Write the files that ``COMMANDS`` read, to the current directory."""
    random = np.random.RandomState(0)
    query_ids, gallery_ids = np.arange(8), np.arange(35) % 7  # one query has no match
    centers = random.normal(size=(8, 4))
    query, gallery = (
        np.float32(centers[ids] + random.normal(0, 0.5, (len(ids), 4)))
        for ids in (query_ids, gallery_ids)
    )
    arrays = {"query_f": query, "query_label": query_ids, "query_cam": query_ids % 3}
    arrays |= {"gallery_f": gallery, "gallery_label": gallery_ids, "gallery_cam": np.arange(35) % 3}
    scipy.io.savemat("pytorch_result.mat", arrays)
    np.save("q.npy", query)
    np.save("g.npy", gallery)
    np.savetxt("embeddings.csv", gallery, delimiter=",")
    np.savetxt("train.txt", [6, 20], "%d")
    for name, ids in (
        ("query.txt", query_ids),
        ("gallery.txt", gallery_ids),
        ("ids.csv", gallery_ids),
    ):
        np.savetxt(name, ids, "%d")
    for name, scale in ("split", 0), ("old", 0.6), ("new", 0.1):
        np.savez(name, **arrays | {"query_f": query + random.normal(0, scale, query.shape)})


def run_command(command):
    """Return the standard output of ``chainer-reid COMMAND``."""
    with contextlib.redirect_stdout(io.StringIO()) as output:
        assert main(command.split()) == 0
    return output.getvalue()


def write_images(root):
    """Generate images in the layout of Market-1501."""
    random = np.random.RandomState(0)
    for name, ids, image_count in (
        ("bounding_box_train", range(20), 4),
        ("query", range(20, 23), 1),
        ("bounding_box_test", range(20, 23), 3),
    ):
        (root / name).mkdir(parents=True)
        for identity in ids:
            for index in range(image_count):
                image = Image.fromarray(random.randint(256, size=(4, 2, 3), dtype=np.uint8))
                image.save(root / name / f"{identity:04}_c{index}s1_{index:06}_00.png")


def write_outputs(output_directory, example_path):
    """Run the programs in the current directory, and copy their outputs."""
    build_trainer("stopped", 2).run()
    build_trainer("complete", 4).run()
    write_command_inputs()
    outputs = {
        command: {
            "text": run_command(command),
            "json": json.loads(run_command(f"{command} --json")),
        }
        for command in COMMANDS
    }
    (output_directory / "commands.json").write_text(json.dumps(outputs) + "\n")
    write_images(Path("images"))
    sys.argv[1:] = ["images", "--out=example", "--iterations=2", "--every=2", "-p4", "-k2"]
    runpy.run_path(str(example_path), run_name="__main__")
    for path in (
        "stopped/snapshot.npz",
        "complete/best.npz",
        "scores.csv",
        "example/test_embeddings.npz",
        "example/test_scores.json",
    ):
        shutil.copy(path, output_directory)
    shutil.copy("complete/log", output_directory / "log.json")


if __name__ == "__main__":
    paths = Path.cwd(), Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as working_directory:
        os.chdir(working_directory)
        write_outputs(*paths)
