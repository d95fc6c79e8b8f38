import pytest
import torch

import gk


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    if item.get_closest_marker("large") and torch.cuda.get_device_properties().total_memory < 36 << 30:
        pytest.skip("needs a GPU with 36 GiB of memory")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    return request.param


@pytest.fixture(autouse=True)
def settings():
    """True f32 and no tuning, unless a test asks otherwise."""
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    gk.set_tuning("off")
    gk.set_schedule(None)
