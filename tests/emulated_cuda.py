"""Emulates CUDA's placement rules and graphs on CPU tensors, so that the GPU's code paths run on any machine.

A tensor is on the device if its storage is marked. This checks neither CUDA's kernels nor its streams.
"""

from contextlib import contextmanager, nullcontext
from unittest.mock import MagicMock, patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

CUDA, CPU = torch.device("cuda:0"), torch.device("cpu")
MIXED_DEVICE_FUNCTIONS = {"to", "copy_", "view_as", "__set__", "_has_compatible_shallow_copy_type", "_parse_to"}


def get_device(tensor):
    return CUDA if hasattr(tensor.untyped_storage(), "is_emulated") else CPU


def find_tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def is_device(value):
    return isinstance(value, torch.device) or (isinstance(value, str) and value.startswith(("cpu", "cuda")))


class EmulatedCuda(TorchFunctionMode):
    """Raises where CUDA would. `transfers` has the destination of each tensor that has changed device."""

    def __init__(self):
        super().__init__()
        self.transfers, self.is_capturing = [], False

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        name = func.__self__.__name__ if func.__name__ == "__get__" else func.__name__
        if name in ("device", "is_cuda", "is_cpu") and args and isinstance(args[0], Tensor):
            device = get_device(args[0])
            return {"device": device, "is_cuda": device == CUDA, "is_cpu": device == CPU}[name]
        if name in ("device", "_parse_to", "untyped_storage"):
            return func(*args, **kwargs)
        tensors = find_tensors((args, kwargs))
        source = CUDA if CUDA in map(get_device, tensors) else CPU
        self._check_inputs(name, tensors, source)

        requested = [torch.device(value).type for value in (*args, *kwargs.values()) if is_device(value)]
        destination = {"cpu": CPU, "cuda": CUDA}.get(requested[0] if requested else name, source)
        if name in ("to", "copy_") and len(tensors) == 2:
            source, destination = map(get_device, tensors if name == "to" else tensors[::-1])
        if destination == CUDA and kwargs.get("generator") is not None:
            raise RuntimeError(f"{name} received a CPU generator for a CUDA tensor")
        args, kwargs = tree_map(lambda value: CPU if is_device(value) else value, (args, kwargs))
        result = args[0] if name == "cuda" else func(*args, **kwargs)
        if (tensors and source != destination) or (destination == CUDA and name in ("tensor", "new_tensor")):
            assert not self.is_capturing, f"{name} transfers a tensor during a graph's capture"
            self.transfers.append(destination.type)
            result = result if name == "copy_" else result.clone()
        if destination == CUDA:
            for tensor in find_tensors(result):
                tensor.untyped_storage().is_emulated = True
        return result

    def _check_inputs(self, name, tensors, source):
        if source == CPU or name in MIXED_DEVICE_FUNCTIONS:
            return
        if name in ("numpy", "__array__"):
            raise TypeError("a CUDA tensor cannot be converted to NumPy")
        cpu_tensors = [tensor for tensor in tensors if get_device(tensor) == CPU]
        assert not (self.is_capturing and cpu_tensors), f"{name} reads a CPU tensor during a graph's capture"
        is_indexing = name in ("__getitem__", "__setitem__") and get_device(tensors[0]) == CUDA
        is_cpu_modified = name.endswith("_") and not name.endswith("__") and get_device(tensors[0]) == CPU
        if is_cpu_modified or (not is_indexing and any(tensor.dim() for tensor in cpu_tensors)):
            raise RuntimeError(f"{name} received tensors on both devices")


class EmulatedGraph(TorchDispatchMode):
    """Like a CUDA graph, it replays operations on the memory that they used, and capturing them changes no tensor."""

    def __init__(self):
        super().__init__()
        self._operations, self._overwritten = [], []

    @classmethod
    def _should_skip_dynamo(cls):
        return False

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        assert torch.Tag.data_dependent_output not in func.tags, f"{func} synchronises during a graph's capture"
        if func._schema.is_mutable:
            self._overwritten.append((args[0].detach(), args[0].clone()))
        result = func(*args, **kwargs or {})
        if not func.is_view and torch.Tag.inplace_view not in func.tags:
            views = tree_map(lambda x: x.detach() if isinstance(x, Tensor) else x, (args, kwargs or {}, result))
            self._operations.append((func, *views))
        return result

    @torch.no_grad()
    def restore_tensors(self):
        for tensor, value in reversed(self._overwritten):
            tensor.copy_(value)

    def replay(self):
        with torch._C.DisableTorchFunction(), torch.no_grad():
            for func, args, kwargs, outputs in self._operations:
                for output, value in zip(find_tensors(outputs), find_tensors(func(*args, **kwargs)), strict=True):
                    output.copy_(value)


@contextmanager
def emulate_cuda():
    mode = EmulatedCuda()

    @contextmanager
    def capture_graph(graph, stream):
        with patch.object(mode, "is_capturing", True), graph:
            yield
        with torch._C.DisableTorchFunction():
            graph.restore_tensors()

    streams = {"Stream": MagicMock(), "current_stream": MagicMock(), "stream": nullcontext, "device": nullcontext}
    capabilities = {"device_count": lambda: 1, "is_bf16_supported": lambda _: False}
    with patch.multiple(torch.cuda, CUDAGraph=EmulatedGraph, graph=capture_graph, **streams, **capabilities), mode:
        yield mode
