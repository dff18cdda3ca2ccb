import csv
import errno
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import chainer_reid
from chainer_reid import KReciprocal, evaluate, protocols, search
from chainer_reid.cli import embeddings, main
from tests.cli.split import ARRAYS
from tests.strategies import make_clustered_split


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("", {}),
        ("--metric cosine --ties index --threads 1", {"metric": "cosine", "ties": "index"}),
        ("--rerank --k1 5 --lambda 0.5", {"rerank": KReciprocal(5, lambda_=0.5)}),
        (
            "--separate-cameras --single-gallery-shot",
            {"separate_cameras": True, "single_gallery_shot": True},
        ),
        ("--rerank --variant fastreid", {"rerank": KReciprocal(variant="fastreid")}),
        (
            "--score map@5 mrr --score ndcg@3 --ties expected",
            {"scores": ["map@5", "mrr", "ndcg@3"], "ties": "expected"},
        ),
        ("--eer --fpir 0.1", {"roc": True, "fpir": 0.1}),
        ("--trials 3 --shots 2 --seed 4", {"protocol": protocols.RandomGallery(3, 2, 4)}),
        ("--ignore-label 03 --fpr 0 0.1", {"ignore_label": 3, "fpr": [0, 0.1]}),
    ],
)
def test_cli_evaluate_options_match_library(run_cli, flags, options):
    expected = evaluate(**ARRAYS, **options)
    assert run_cli(f"evaluate all.npz --json {flags}") == expected.to_dict() | expected.summary()
    assert run_cli(f"evaluate all.npz {flags}").startswith(f"{expected}\n\nused ")


def test_cli_single_set_is_leave_one_out(run_cli):
    assert (
        run_cli("evaluate gallery.npy --ids gallery_ids.npy --json")["mAP"]
        == evaluate(ARRAYS["gallery"], ARRAYS["gallery_ids"]).mAP
    )
    assert (
        run_cli("search query.npy -k 3 --json")["indices"]
        == search(ARRAYS["query"], ARRAYS["query"], 4)[1][:, 1:].tolist()
    )


def test_cli_device_option_gives_same_score(run_cli, xp):
    assert (
        run_cli(f"evaluate all.npz --json --device {'cpu' if xp is np else 0}")["mAP"]
        == evaluate(**ARRAYS).mAP
    )


def test_cli_device_option_leaves_gallery_on_host(run_cli, monkeypatch):
    shapes = []
    monkeypatch.setattr(embeddings, "move_to_device", lambda x, _: shapes.append(x.shape) or x)
    run_cli("evaluate all.npz --device 0")
    assert shapes == [ARRAYS["query"].shape]


def test_cli_search_matches_library(run_cli):
    distances, indices = search(ARRAYS["query"], ARRAYS["gallery"], 2)
    assert run_cli("search all.npz -k 2 --json") == {
        "distances": distances.tolist(),
        "indices": indices.tolist(),
    }
    assert run_cli("search --query query.npy --gallery gallery.npy -k 2").splitlines()[2].split()[
        :3
    ] == ["0", "2", str(indices[0, 1])]
    run_cli("search all.npz -k 2 --csv out.csv")
    rows = list(csv.DictReader(Path("out.csv").read_text("utf-8-sig").splitlines()))
    assert [int(row["gallery_id"]) for row in rows] == ARRAYS["gallery_ids"][
        indices
    ].ravel().tolist()


def test_cli_check_reports_shared_ids(run_cli):
    Path("train.txt").write_text(f"ann\nbo\n{ARRAYS['query_ids'][0]:04}\n")
    found = run_cli("check all.npz --train-ids train.txt --json")
    assert (found["ok"], found["shared_ids"]) == (False, [str(ARRAYS["query_ids"][0])])
    assert found["n_valid"] == evaluate(**ARRAYS).n_valid


def test_cli_compare_reports_difference(run_cli):
    query, _, gallery, _ = make_clustered_split(60, 200, noise=0.5)
    np.savez("new.npz", **ARRAYS | {"query": query, "gallery": gallery})
    found = run_cli("compare all.npz new.npz --json")
    assert found["difference"]["mAP"]["value"] == pytest.approx(1 - evaluate(**ARRAYS).mAP)
    assert run_cli("compare all.npz new.npz").splitlines()[1].endswith("second")
    labels = " ".join(
        f"--{field.replace('_', '-')} {field}.npy" for field in ARRAYS if "_" in field
    )
    assert (
        run_cli(f"compare --query query.npy new.npz --gallery gallery.npy new.npz {labels} --json")
        == found
    )
    np.savez("other.npz", **ARRAYS | {"gallery_ids": ARRAYS["gallery_ids"][::-1]})
    assert "gallery_ids differ" in run_cli("compare all.npz other.npz", 1)


def test_cli_csv_formula_labels_are_escaped(run_cli):
    np.savez("text.npz", query=[[0], [1], [5], [9]], query_ids=["=1+1", "=1+1", "@x", "李"])
    run_cli("evaluate text.npz --csv out.csv")
    assert Path("out.csv").read_text("utf-8-sig").splitlines() == [
        "query,query_id,ap,inp,first_rank",
        "0,'=1+1,1.0,1.0,1",
        "1,'=1+1,1.0,1.0,1",
        "2,'@x,,,",
        "3,李,,,",
    ]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("evaluate", "no input was given"),
        ("evaluate nowhere.mat", "nowhere.mat: No such file"),
        ("evaluate query.npy", "query_ids not found"),
        (
            "evaluate query.npy --ids gallery_ids.npy",
            "query_ids has 200 entries but query has 60 rows",
        ),
        (
            "evaluate --distances query.npy --ids query_ids.npy --metric cosine",
            "metric needs embeddings",
        ),
        ("evaluate all.npz --k1 3", "need --rerank"),
        ("evaluate all.npz --ranks 0", "--ranks must be"),
        ("evaluate all.npz --device tpu", "--device must be"),
        ("evaluate all.npz --device 99", "(CuPy|GPU 99)"),
        ("evaluate all.npz --images .", "needs --report"),
        ("evaluate all.npz --csv ./all.npz", "will not write over the input"),
        ("evaluate all.npz --report nowhere/out.html", "its directory does not exist"),
        ("evaluate all.npz --report out --csv out", "name one file"),
        ("search all.npz -k 0", "k must be"),
        ("compare all.npz", "two files"),
        ("compare all.npz all.npz --query query.npy", "not 1 and 2"),
        ("evaluate all.npz --variant fastreid", "need --rerank"),
        ("evaluate all.npz --score recall@5", "hit_rate@"),
        ("evaluate all.npz --shots 2", "needs --trials"),
        ("evaluate all.npz --difficulty hard", "needs --relevance"),
        ("evaluate all.npz --clothes-mode same", "query_clothes not found"),
        ("evaluate all.npz --ignore-equal video", "--ignore-equal video matches no field"),
        ("evaluate all.npz --expansion-alpha 1", "need --expand-queries"),
        ("search all.npz --sysu", "need --apply-protocol"),
        ("cluster all.npz --eps 1", "eps must be"),
    ],
)
def test_cli_invalid_argument_prints_one_line(run_cli, command, message):
    (line,) = run_cli(command, 1).splitlines()
    assert line.startswith("chainer-reid: error: ")
    assert any(part in line for part in message.strip("()").split("|"))


@pytest.mark.parametrize("option", ["--csv", "--report"])
@pytest.mark.parametrize(
    ("failure", "status"),
    [(OSError(errno.ENOSPC, "No space left on device"), 1), (KeyboardInterrupt, 130)],
)
def test_cli_failed_write_keeps_old_output(run_cli, monkeypatch, option, failure, status):
    def fail(descriptor):
        raise failure

    Path("out").write_text("old")
    before = set(os.listdir())
    monkeypatch.setattr(os, "fsync", fail)
    assert ("out: No space left" in run_cli(f"evaluate all.npz {option} out", status)) == (
        status == 1
    )
    assert (Path("out").read_text(), set(os.listdir())) == ("old", before)


@pytest.mark.parametrize("command", ["evaluate", "search", "check", "compare", "cluster"])
def test_cli_help_has_example(capsys, command):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert f"example:\n  chainer-reid {command} " in capsys.readouterr().out


def test_cli_module_prints_version():
    printed = subprocess.check_output(
        [sys.executable, "-m", "chainer_reid", "--version"], text=True
    )
    assert printed == f"chainer-reid {chainer_reid.__version__}\n"


def test_cli_sketch_data_gives_published_scores(run_cli, data):
    table = run_cli(f"evaluate {data}/sketch_reid/pytorch_result.mat")
    for line in "rank-1           0.1400", "mAP              0.2171", "mAP (trapezoid)  0.1780":
        assert line in table


def test_cli_help_does_not_import_numpy():
    code = (
        "import sys, chainer_reid.cli as cli; cli.build_parser().format_help(); print(*sys.modules)"
    )
    assert "numpy" not in subprocess.check_output([sys.executable, "-c", code], text=True).split()


def test_cli_field_options_are_applied_and_stated(run_cli, capsys):
    Path("t.csv").write_text("id,view,age,f0,f1\n1,1,3,0,0\n1,2,9,1,0\n2,1,4,5,0\n2,2,8,6,0\n")
    assert "--ignore-field age" in run_cli("evaluate t.csv", 1)
    assert "--field query_cams=view" in run_cli("evaluate t.csv --ignore-field age", 1)
    command = "evaluate t.csv --ignore-field age --field query_cams=view"
    assert run_cli(command).splitlines()[-2:] == [
        "used    t.csv: id as query_ids, view as query_cams, f0,f1 as query",
        "unused  t.csv: age (ignored on request)",
    ]
    main([*command.split(), "--json"])
    usage = json.loads(capsys.readouterr().out)["usage"]
    assert usage[1] == {"file": "t.csv", "field": "view", "role": "query_cams", "note": ""}


def test_cli_string_ignore_label_is_valid_among_numbers(run_cli):
    Path("t.csv").write_text("id,x\n1,0.5\n1,1.5\nunknown,0.6\n")
    assert "'unknown' among numbers" in run_cli("evaluate t.csv", 1)
    assert run_cli("evaluate t.csv --ignore-label unknown --json")["mAP"] == 1


def test_cli_search_with_skipped_rows_reports_file_rows(run_cli):
    Path("t.csv").write_text(
        "split,view,x\ntrain,1,0.5\ngallery,2,9.5\nquery,1,1.5\ngallery,2,2.5\n"
    )
    output = run_cli("search t.csv -k 2 --json")
    assert (output["query_rows"], output["indices"]) == ([2], [[3, 1]])


def test_cli_compare_joins_models_by_name(run_cli):
    arrays = ARRAYS | {"query_paths": np.array([f"{index}.jpg" for index in range(60)])}
    np.savez("a.npz", **arrays)
    np.savez("b.npz", **{k: x[::-1] if k.startswith("query") else x for k, x in arrays.items()})
    assert run_cli("compare a.npz b.npz --json")["difference"]["mAP"]["high"] == 0


def test_cli_matrix_that_does_not_affect_result_is_listed_as_unused(run_cli):
    np.savez("both.npz", **ARRAYS, distmat=np.ones((60, 200)))
    assert "unused  both.npz: query (the distances are scored)" in run_cli("evaluate both.npz")
    for command in "search", "cluster":
        assert "unused  both.npz: distmat" in run_cli(f"{command} both.npz --csv out.csv")


def test_cli_distances_with_split_key_list_rows_as_used(run_cli):
    np.savez("x.npz", distmat=np.ones((3, 3)), ids=[1, 1, 2], split=["query", "test", "test"])
    assert "1 rows as query, 2 rows as gallery" in run_cli("evaluate x.npz")


def test_cli_report_has_intervals_of_seed(run_cli):
    values = run_cli("evaluate all.npz --intervals --seed 5 --report out.html --json")
    expected = "{low:.3f} to {high:.3f}".format(**values["intervals"]["mAP"])
    assert expected in Path("out.html").read_text("utf-8")
