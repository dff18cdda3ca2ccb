"""What is particular to the GPU. Most other tests run on it too, through the ``xp`` fixture."""

import sys
from importlib import resources
from types import SimpleNamespace

import chainer
import numpy as np
import pytest

import chainer_reid
from chainer_reid import KReciprocal, evaluate, evaluate_distances, search
from chainer_reid._backends.cuda import launch
from chainer_reid._core.arrays import to_host
from tests.gpu import mock_cupy
from tests.processes import run_python
from tests.strategies import make_clustered_split, override_tuning

on_gpus = pytest.mark.parametrize(
    "xp", ["emulated_gpu", pytest.param("gpu", marks=pytest.mark.gpu)], indirect=True
)
on_mock = pytest.mark.parametrize("xp", ["emulated_gpu"], indirect=True)

OPTIONS = {
    "plain": {},
    "thresholds": {"fpr": 0.1, "ties": "index"},
    "single shot": {"single_gallery_shot": True},
    "re-ranked": {"rerank": KReciprocal(4, 2), "metric": "cosine"},
}


def assert_search_equals_cpu(xp, query, gallery, k, **options):
    actual = search(xp.asarray(query), xp.asarray(gallery), k, **options)
    for array, expected in zip(actual, search(query, gallery, k, **options)):
        np.testing.assert_array_equal(to_host(array), expected)


@on_gpus
@pytest.mark.parametrize("k", [1, 256, 257, 1500])
@pytest.mark.parametrize("is_tied", [False, True])
def test_search_few_queries_in_large_gallery_equals_cpu(xp, k, is_tied):
    query, _, gallery, _ = make_clustered_split(2, 20_011, 5)
    assert_search_equals_cpu(xp, *((query // 3, gallery // 3) if is_tied else (query, gallery)), k)


@on_gpus
@pytest.mark.parametrize("ties", ["worst", "index"])
def test_evaluate_more_matches_than_shared_memory_equals_cpu(xp, ties):
    query, query_ids, gallery, gallery_ids = make_clustered_split(3, 9001, 17, 4, noise=3)
    query, gallery = query.round(), gallery.round()
    actual = evaluate(xp.asarray(query), query_ids, xp.asarray(gallery), gallery_ids, ties=ties)
    assert actual.to_dict() == evaluate(query, query_ids, gallery, gallery_ids, ties=ties).to_dict()


@on_gpus
def test_search_reranked_distances_equal_cpu_bit_for_bit(xp):
    query, _, gallery, _ = make_clustered_split(40, 300, 19)
    assert_search_equals_cpu(xp, query, gallery, 300, rerank=KReciprocal())


@on_gpus
@pytest.mark.parametrize("dtypes", ["ef", "fd", "dB"])
def test_search_mixed_dtypes_equals_cpu(xp, dtypes):
    query, _, gallery, _ = make_clustered_split(5, 90)
    scale = 1e-41 if dtypes == "fd" else 9  # subnormal in float32
    query, gallery = ((abs(x) * scale).astype(dtype) for x, dtype in zip((query, gallery), dtypes))
    assert_search_equals_cpu(xp, query, gallery, 7)


@on_gpus
@pytest.mark.parametrize("options", OPTIONS)
def test_evaluate_mapped_gallery_larger_than_device_is_streamed(xp, tmp_path, options):
    query, query_ids, gallery, gallery_ids = make_clustered_split(12, 700, 256, 150, noise=3)
    gallery_ids[::9] = -1
    np.save(tmp_path / "gallery.npy", gallery)
    pool = xp.get_default_memory_pool()
    pool.free_all_blocks()
    mapped, device_query = np.load(tmp_path / "gallery.npy", mmap_mode="r"), xp.asarray(query)
    if xp is mock_cupy:
        xp.state.memory_limit = gallery.nbytes * 3 // 4
    else:
        pool.set_limit(pool.total_bytes() + gallery.nbytes * 3 // 4)
    try:
        actual = evaluate(device_query, query_ids, mapped, gallery_ids, **OPTIONS[options])
    finally:
        if xp is not mock_cupy:
            pool.set_limit(0)
    assert (
        actual.to_dict()
        == evaluate(query, query_ids, gallery, gallery_ids, **OPTIONS[options]).to_dict()
    )
    assert xp is not mock_cupy or xp.state.largest_allocation < gallery.nbytes / 4


@on_mock
@pytest.mark.parametrize("options", [*OPTIONS, "search", "matrix"])
def test_synchronization_count_does_not_grow_with_tiles(xp, options):
    query, query_ids, gallery, gallery_ids = make_clustered_split(24, 190, 16)
    matrix, query, gallery = map(xp.asarray, (query @ gallery.T, query, gallery))
    counts = []
    for tile_entries in 1 << 27, 1 << 10:
        xp.reset_counters()
        with override_tuning(
            DEVICE_TILE_ENTRIES=tile_entries, DEVICE_BLOCK_ELEMENTS=tile_entries * 4
        ):
            if options == "search":
                search(query, gallery, 5)
            elif options == "matrix":
                evaluate_distances(matrix, query_ids, gallery_ids)
            else:
                evaluate(query, query_ids, gallery, gallery_ids, **OPTIONS[options])
        counts.append((xp.state.synchronization_count, len(xp.state.launches)))
    assert counts[1][0] == counts[0][0]
    assert counts[1][1] >= counts[0][1] + 8


@on_mock
def test_evaluate_downloads_neither_embeddings_nor_a_matrix(xp):
    query, query_ids, gallery, gallery_ids = make_clustered_split(60, 200, 512, 50)
    evaluate(
        xp.asarray(query),
        query_ids,
        xp.asarray(gallery),
        gallery_ids,
        rerank=KReciprocal(6),
        fpr=0.1,
    )
    assert max(xp.state.download_sizes) < len(query) * len(gallery) / 4


@on_mock
@pytest.mark.parametrize("dtype", "efd")
@pytest.mark.parametrize(
    "function",
    [
        lambda x, t: chainer_reid.pdist(x),
        lambda x, t: chainer_reid.pdist(x, x),
        lambda x, t: chainer_reid.cosine_distance(x),
        lambda x, t: chainer_reid.cosine_distance(x, x),
        chainer_reid.softmargin_triplet_loss,
        chainer_reid.batch_hard_triplet_loss,
        lambda x, t: chainer_reid.magnet_loss(x, t, unique_labels=[0, 1])[0],
        lambda x, t: chainer_reid.huber_loss(x, x, 1),
    ],
)
def test_training_step_makes_no_synchronization(xp, function, dtype):
    features, labels, _, _ = make_clustered_split(12, 0, 5, 3)
    x = chainer.Variable(xp.asarray(features, dtype))
    with chainer.using_config("dtype", np.dtype(dtype)):
        y = function(x, xp.asarray(labels))
        y.grad = xp.ones(y.shape, dtype)
        y.backward()
    assert x.grad.shape == x.shape
    assert xp.state.synchronization_count == 0


@on_mock
def test_evaluate_arrays_on_two_gpus_raises(xp):
    with xp.cuda.Device(1):
        gallery = xp.asarray(np.eye(2))
    with pytest.raises(ValueError, match="query is on GPU 0 and gallery is on GPU 1"):
        evaluate(xp.asarray(np.eye(2)), [1, 2], gallery, [1, 2])


@on_mock
def test_search_tensor_runs_on_its_device_and_stream(xp, monkeypatch):
    class Tensor(SimpleNamespace):
        dtype = "torch.float32"

        def detach(self):
            return self

        def __dlpack_device__(self):
            return 2, 1

        def __dlpack__(self, stream):
            assert stream == 77
            return self.array

    cuda = SimpleNamespace(current_stream=lambda device: SimpleNamespace(cuda_stream=76 + device))
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(Tensor=Tensor, cuda=cuda))
    query, _, gallery, _ = make_clustered_split(4, 50)
    with xp.cuda.Device(1):
        tensors = [Tensor(array=xp.asarray(x)) for x in (query, gallery)]
    indices = search(*tensors, 3)[1]
    assert indices.device.id == 1
    assert {stream for _, stream in xp.state.launches} == {77}
    np.testing.assert_array_equal(indices.get(), search(query, gallery, 3)[1])


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_evaluate_cuda_tensors_on_a_busy_stream_equals_cpu(gpu_xp, dtype):
    torch = pytest.importorskip("torch")
    arrays = make_clustered_split(300, 3000, 64, noise=3)
    with torch.cuda.stream(torch.cuda.Stream()):
        query, query_ids, gallery, gallery_ids = (torch.as_tensor(x, device="cuda") for x in arrays)
        torch.cuda._sleep(10**8)  # the conversions below are still pending when evaluate starts
        query, gallery = (
            2 * x.to(getattr(torch, dtype)).requires_grad_() for x in (query, gallery)
        )
        actual = evaluate(query, query_ids, gallery, gallery_ids)
        expected = evaluate(query.cpu(), arrays[1], gallery.cpu(), arrays[3])
    assert actual.to_dict() == expected.to_dict()
    if dtype != "bfloat16":
        assert chainer_reid._core.arrays.import_array(gallery).data.ptr == gallery.data_ptr()


_KERNEL_FILES = [
    path.name.removesuffix(".cu")
    for path in (resources.files(launch.__package__) / "kernels").iterdir()
    if path.name.endswith(".cu")
]


@pytest.mark.parametrize("file_stem", sorted(_KERNEL_FILES))
@pytest.mark.parametrize(("element", "kernel_id"), [("f", 0), ("d", 1), ("e", 2)])
def test_nvrtc_compiles_every_kernel_without_flushing_or_fusing(file_stem, element, kernel_id):
    pytest.importorskip("cupy", reason="needs CuPy")
    from cupy_backends.cuda.libs import nvrtc

    if file_stem.startswith("batch") and element == "e":
        element = "f"  # a batch is promoted
    source = launch.build_kernel_source(
        file_stem, launch.Specialization(element, element, kernel_id)
    )
    program = nvrtc.createProgram(source, f"{file_stem}.cu", (), ())
    try:
        nvrtc.compileProgram(program, [*launch.COMPILER_OPTIONS, "-ftz=true", "-arch=compute_90"])
    except nvrtc.NVRTCError:
        pytest.fail(nvrtc.getProgramLog(program))
    assembly = nvrtc.getPTX(program).decode()
    assert ".entry" in assembly
    if not file_stem.startswith("batch"):  # there the fused operations are explicit
        assert "fma.rn.f64" not in assembly
    if file_stem == "pair_distances":
        assert "cvt.ftz.f64" not in assembly


def test_cpu_path_with_cupy_installed_needs_no_driver():
    cupy = pytest.importorskip("cupy", reason="needs CuPy")
    for module in "cublas", "runtime":
        for name, value in vars(getattr(mock_cupy.cuda, module)).items():
            assert not name.isupper() or getattr(getattr(cupy.cuda, module), name) == value
    code = (
        "import chainer, chainer_reid, numpy; "
        "print(chainer_reid.cmc(numpy.eye(2), numpy.ones(2, int)).array)"
    )
    assert run_python("-c", code, CUDA_VISIBLE_DEVICES="").endswith("[1.]\n")
