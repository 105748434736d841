import logging
import os
import tempfile
from contextlib import nullcontext
from importlib import import_module
from importlib.util import find_spec

os.environ["MUJOCO_GL"] = "disable"
os.environ["OPENBLAS_NUM_THREADS"] = "1"
os.environ["DAC_CACHE"] = f"{tempfile.gettempdir()}/dac-test-cache-{os.getuid()}"  # shared, so that Numba compiles once

import pytest
import torch
from hypothesis import settings

from tests.emulated_cuda import emulate_cuda

if find_spec("submitit"):
    import_module("submitit")  # its import closes every logging handler, which during a test includes pytest's stream

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")
torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def provide_cuda_device(request):
    is_emulated = request.node.get_closest_marker("gpu") and not torch.cuda.is_available()
    with emulate_cuda() if is_emulated else nullcontext():
        yield


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(logging.getLogger("dac"), "propagate", True)  # the command line changes both
    monkeypatch.setattr(logging.getLogger("dac"), "handlers", [])
