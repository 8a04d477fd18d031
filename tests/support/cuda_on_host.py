"""The CUDA module's build for the host. tests/gpu/nvidia/machine.h says what is real in it."""

from pathlib import Path

import pytest
from harness import INFERD

MODULE = Path(INFERD).with_name("libinferd-cuda-host.so")


def on_host(settings=""):
    """The environment for it, as from `fake_gpus`. Skips the test if it was not built."""
    if not MODULE.exists():
        pytest.skip("the CUDA toolkit was not found")
    return {"INFERD_GPU_MODULE": str(MODULE), "INFERD_FAKE_GPU": settings}
