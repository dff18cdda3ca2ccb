"""The protocols, post-processing and reports, against the library's results."""

import csv
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from chainer_reid import cluster_embeddings, evaluate, expand_queries, protocols
from tests.cli.split import ARRAYS
from tests.strategies import make_clustered_split

QUERY, GALLERY = ARRAYS["query"], ARRAYS["gallery"]
KEYS = np.arange(60) % 5, np.arange(200) % 7


@pytest.mark.parametrize("mode", [None, "changed", "same", "general"])
def test_cli_clothes_fields_select_and_state_protocol(run_cli, mode):
    np.savez("x.npz", **ARRAYS, q_clothes_ids=KEYS[0], g_clothes_ids=KEYS[1])
    protocol = None if mode == "general" else protocols.ClothesChanging(*KEYS, mode or "changed")
    text = run_cli("evaluate x.npz" + (f" --clothes-mode {mode}" if mode else ""))
    assert text.startswith(str(evaluate(**ARRAYS, protocol=protocol)))
    assert ("q_clothes_ids as query_clothes" in text) == (mode != "general")


def test_cli_sysu_with_trials_matches_library(run_cli):
    arrays = ARRAYS | {"query_cams": KEYS[0] % 2 * 3 + 3, "gallery_cams": KEYS[1] % 2 + 1}
    np.savez("x.npz", **arrays)
    expected = evaluate(**arrays, protocol=[protocols.SYSU(), protocols.RandomGallery(4)])
    assert run_cli("evaluate x.npz --sysu --trials 4 --csv out.csv").startswith(str(expected))
    np.testing.assert_allclose(pd.read_csv("out.csv")["first_rank"], expected.first_rank)


@pytest.mark.parametrize("name", ["x.npz", "x.csv"])
def test_cli_ignore_equal_uses_named_field(run_cli, name):
    np.savez("x.npz", **ARRAYS, query_video=KEYS[0], gallery_video=KEYS[1])
    frame = pd.DataFrame(np.concatenate([QUERY, GALLERY]).astype(float)).add_prefix("f")
    labels = {x: np.append(ARRAYS[f"query_{x}"], ARRAYS[f"gallery_{x}"]) for x in ("ids", "cams")}
    frame.assign(**labels, video=np.append(*KEYS), is_query=frame.index < 60).to_csv("x.csv")
    expected = evaluate(**ARRAYS, protocol=protocols.IgnoreEqual(*KEYS, name="video"))
    assert run_cli(f"evaluate {name} --ignore-equal video").startswith(str(expected))


def test_cli_relevance_lists_replace_ids(run_cli):
    lists = {"positives": [[index, index + 1] for index in range(60)], "ignored": [[7]] * 60}
    Path("r.json").write_text(json.dumps(lists))
    expected = evaluate(QUERY, None, GALLERY, None, protocol=protocols.RelevanceLists(**lists))
    command = "evaluate --query query.npy --gallery gallery.npy --relevance r.json"
    assert run_cli(f"{command} --report out.html").startswith(str(expected))
    assert "replaced by --relevance" in run_cli(f"{command} --query-ids query_ids.npy")
    assert "will not write over" in run_cli(f"{command} --csv r.json", 1)


@pytest.mark.parametrize(
    ("difficulty", "expected"), [("easy", 1 / 3), ("medium", 7 / 12), ("hard", 1 / 2)]
)
def test_cli_graded_lists_are_joined_by_name(run_cli, difficulty, expected):
    names = [f"jpg/{name}.jpg" for name in "abcde"]
    gallery = [[1], [2], [3], [4], [5]] if difficulty != "easy" else [[1], [2], [3], [4], [2.5]]
    np.savez("x.npz", query=[[0]], gallery=gallery, gallery_paths=names)
    grades = [{"easy": [1], "hard": [2], "junk": [4]}]
    Path("r.json").write_text(json.dumps({"imlist": list("edcba"), "gnd": grades}))
    assert "pass --difficulty" in run_cli("evaluate x.npz --relevance r.json", 1)
    output = run_cli(f"evaluate x.npz --relevance r.json --difficulty {difficulty} --json")
    assert output["mAP"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [("{", "not a JSON"), ("[]", "needs the key positives"), ('{"positives": [[0.5]]}', "integer")],
)
def test_cli_invalid_relevance_file_names_cause(run_cli, text, message):
    Path("r.json").write_text(text)
    assert message in run_cli("evaluate all.npz --relevance r.json", 1)


def test_cli_query_expansion_excludes_junk_and_is_stated(run_cli):
    ids = np.where(np.arange(200) < 20, -1, ARRAYS["gallery_ids"])
    np.savez("x.npz", query=QUERY, query_ids=ARRAYS["query_ids"], gallery=GALLERY, gallery_ids=ids)
    query, gallery = expand_queries(QUERY, GALLERY[20:], k=3, alpha=1)
    output = run_cli("evaluate x.npz --expand-queries 3 --expansion-alpha 1 --json")
    assert output["mAP"] == evaluate(query, ARRAYS["query_ids"], gallery, ids[20:]).mAP
    assert "query expansion (k=3, alpha=1" in output["protocol"]


def test_cli_search_with_protocol_omits_ignored_pairs(run_cli):
    labels = {"query_ids": [1, -1], "gallery_ids": [1, -1, 2, 1]}
    cams = {"query_cams": [1, 1], "gallery_cams": [1, 2, 1, 2]}
    np.savez("x.npz", query=[[0], [9]], gallery=[[1], [2], [3], [4]], **labels, **cams)
    output = run_cli("search x.npz -k 3 --apply-protocol --json")
    assert output == {"indices": [[2, 3], []], "distances": [[9, 16], []]}
    assert run_cli("search x.npz --apply-protocol --separate-cameras --json")["indices"][0] == [3]
    assert "up to 3 items" in run_cli("search x.npz -k 3 --apply-protocol --csv out.csv")
    assert pd.read_csv("out.csv")["gallery"].tolist() == [2, 3]


def test_cli_cluster_matches_library(run_cli):
    query, _, gallery, _ = make_clustered_split(60, 200, id_count=8, noise=0.3)
    np.savez("x.npz", embeddings=gallery, paths=[f"={index}.jpg" for index in range(200)])
    assert "200 items: 8 clusters" in run_cli("cluster x.npz --k1 15 --csv out.csv")
    rows = list(csv.DictReader(Path("out.csv").read_text("utf-8-sig").splitlines()))
    assert [int(row["cluster"]) for row in rows] == cluster_embeddings(gallery, k1=15).tolist()
    assert rows[1]["item_name"] == "'=1.jpg"
    np.savez("x.npz", query=query, gallery=gallery)
    output = run_cli("cluster x.npz --json")
    assert output["cluster"] == cluster_embeddings(np.concatenate([query, gallery])).tolist()
    assert (output["side"][60], output["item"][60]) == ("gallery", 0)


def test_cli_compare_three_models_writes_report(run_cli):
    query, _, gallery, _ = make_clustered_split(60, 200, noise=0.5)
    np.savez("new.npz", **ARRAYS | {"query": query, "gallery": gallery})
    command = "compare all.npz new.npz all.npz --score mrr"
    gain = 1 - evaluate(**ARRAYS).mAP
    output = run_cli(f"{command} --report out.html --json")
    assert [entry["mAP"]["value"] for entry in output["differences"]] == pytest.approx([gain, 0])
    assert f"{gain:+.4f} better" in Path("out.html").read_text("utf-8")
    assert run_cli(command).count("mrr") == 2
    assert "will not write over" in run_cli(f"{command} --report new.npz", 1)
