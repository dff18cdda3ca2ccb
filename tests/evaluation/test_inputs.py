import re

import numpy as np
import pandas
import pytest

from chainer_reid import EmbeddingAccumulator, evaluate, search
from chainer_reid.protocols import ClothesChanging, RelevanceLists
from tests.protocols import dense

SPLIT = dense.make_tied_split(np.random.default_rng(0))


def import_torch():
    return pytest.importorskip("torch", reason="needs PyTorch, to pass real tensors")


def assert_conversion_keeps_result(convert_embeddings, convert_labels=np.asarray):
    converted = {
        name: (convert_labels if "_" in name else convert_embeddings)(x)
        for name, x in SPLIT.items()
    }
    assert evaluate(**converted).to_dict() == evaluate(**SPLIT).to_dict()
    _, indices = search(converted["query"], converted["gallery"], 3)
    assert indices.tolist() == search(SPLIT["query"], SPLIT["gallery"], 3)[1].tolist()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float8_e4m3fn"])
@pytest.mark.parametrize("arrange", [lambda x: x, lambda x: x.split(5), list])
def test_evaluate_torch_tensors_with_gradient_equal_numpy(dtype, arrange):
    torch = import_torch()
    assert_conversion_keeps_result(
        lambda x: arrange(torch.tensor(x, requires_grad=True).to(getattr(torch, dtype))),
        lambda x: arrange(torch.tensor(x)),
    )


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize("arrange", [lambda x: x, lambda x: [x[:5], x[5:]], np.asarray])
def test_evaluate_jax_arrays_equal_numpy(dtype, arrange):
    jnp = pytest.importorskip("jax.numpy", reason="needs JAX, to pass real arrays")
    assert_conversion_keeps_result(lambda x: arrange(jnp.asarray(x, dtype)), jnp.asarray)


class DLPackOnly:
    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: pandas.Series(list(x), index=range(len(x), 0, -1)),
        lambda x: pandas.Series(x.tolist()),
        lambda x: pandas.DataFrame({"embedding": list(x)}),
        pandas.DataFrame,
        DLPackOnly,
    ],
)
def test_evaluate_pandas_or_dlpack_input_equals_numpy(convert):
    assert_conversion_keeps_result(convert, pandas.Series)


def test_evaluate_lists_of_batches_equal_numpy(xp):
    assert_conversion_keeps_result(
        lambda x: [xp.asarray(x[:7]), xp.asarray(x[7:])], lambda x: [x[:2], xp.asarray(x[2:])]
    )


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ([np.zeros((1, 2)), np.zeros((1, 3))], r"entry 1 has shape \(1, 3\)"),
        (pandas.Series([np.zeros(2), None]), r"entry 1 has shape \(\)"),
        (pandas.Series([[0, 0], [0]]), "query cannot be read"),
    ],
)
def test_evaluate_inconsistent_parts_raise(query, message):
    with pytest.raises(ValueError, match=message):
        evaluate(query, [1, 1])


def test_accumulator_shuffled_repeated_batches_equal_evaluate(xp):
    random = np.random.default_rng(1)
    clothes = ClothesChanging(random.integers(2, size=12), random.integers(2, size=40))
    accumulator = EmbeddingAccumulator(protocol=clothes)
    accumulator.update([[9]], [1])
    accumulator.reset()
    for side in "gallery", "query":
        order = random.permutation(len(SPLIT[side]))
        for rows in np.array_split(np.r_[order, order[:3]], 4):
            embeddings, ids = xp.asarray(SPLIT[side][rows]), SPLIT[f"{side}_ids"][rows]
            accumulator.update(embeddings, ids, SPLIT[f"{side}_cams"][rows], side == "query", rows)
            embeddings[...], ids[...] = 0, 0
    assert accumulator.compute().to_dict() == evaluate(**SPLIT, protocol=clothes).to_dict()


def test_accumulator_relevance_lists_need_no_ids():
    accumulator = EmbeddingAccumulator(protocol=RelevanceLists([[1]]))
    accumulator.update([[1], [0], [2]], None, is_query=[False, True, False])
    assert accumulator.compute().mAP == 0.5


@pytest.mark.parametrize(
    ("second_batch", "message"),
    [
        ({"indices": None}, "indices must be given for every batch"),
        ({"embeddings": [[0, 0]]}, "the first batch has 1"),
        ({"ids": [1, 2]}, "ids has 2 entries"),
        ({"ids": [2], "indices": [0]}, "index 0 was given with different ids"),
        ({"ids": ["a"]}, "ids in batch 1 contains strings"),
        ({"is_query": 2}, "is_query must be"),
        ({"is_query": True}, "gallery is empty"),
    ],
)
def test_accumulator_inconsistent_batch_raises(second_batch, message):
    def score_two_batches():
        accumulator = EmbeddingAccumulator()
        batch = {"embeddings": [[0]], "ids": [1], "is_query": True, "indices": [0]}
        accumulator.update(**batch)
        accumulator.update(**batch | {"indices": [1]} | second_batch)
        accumulator.compute()

    with pytest.raises(ValueError, match=message):
        score_two_batches()


@pytest.mark.parametrize("name", ["fpr", "fpir"])
def test_accumulator_invalid_rate_raises_before_first_batch(name):
    with pytest.raises(ValueError, match=f"{name} must be one or more rates"):
        EmbeddingAccumulator(**{name: 2})


def test_accumulator_without_batches_raises():
    with pytest.raises(ValueError, match="call update before compute"):
        EmbeddingAccumulator().compute()


def test_documented_validation_loop_equals_evaluate():
    torch = import_torch()
    page = (dense.ROOT / "docs" / "evaluation.md").read_text("utf-8")
    namespace = {}
    exec(page.split("```python\n")[1].split("```")[0], namespace)
    examples = [
        (*example, side == "query")
        for side in ("query", "gallery")
        for example in zip(SPLIT[side], map(str, SPLIT[f"{side}_ids"]), SPLIT[f"{side}_cams"])
    ]
    loader = torch.utils.data.DataLoader([(*x, i) for i, x in enumerate(examples)], 7, shuffle=True)
    result = namespace["validate"](torch.nn.Dropout(), loader, "cpu")
    assert result.summary() == evaluate(**SPLIT, metric="cosine").summary()


def test_readme_torch_example_prints_scores(capsys):
    import_torch()
    readme = (dense.ROOT / "README.md").read_text("utf-8")
    exec(readme.split("```python\n")[1].split("```")[0], {})
    assert re.fullmatch(r"mAP 0\.\d{3}, rank-1 [01]\.\d{3}\n", capsys.readouterr().out)
