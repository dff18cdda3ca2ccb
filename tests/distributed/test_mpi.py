import pytest

from tests.processes import run_python


@pytest.mark.parametrize("process_count", [2, 3])
def test_evaluate_under_mpiexec_passes_on_all_ranks(process_count):
    assert f"finished {' '.join(map(str, range(process_count)))}" in run_python(
        "-m", "tests.distributed.ranks", ranks=process_count
    )
