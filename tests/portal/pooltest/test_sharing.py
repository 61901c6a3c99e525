"""The check that a pool with `gpu_sharing` adds to its test."""

import pytest

from tests.support.pool_tests import H100, report


@pytest.mark.slow
@pytest.mark.parametrize(("count", "state", "said"), [(1, "passed", "a quarter of a GPU"), (8, "failed", "sees 8")])
def test_a_sharer_must_see_exactly_one_gpu(cast, played, count, state, said):
    cast.admin.apply(pools=[{"name": "h100", "gpu_sharing": True}])
    played.start(nccl=False)
    played.finish_probe()
    assert played.attempt("sharing").gpu_part == 25
    check = played.finish("sharing", report(H100 | {"count": count}))
    assert check["state"] == state
    assert said in check["detail"]
