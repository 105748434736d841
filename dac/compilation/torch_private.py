"""Every use of a private or experimental PyTorch API. Only a run that compiles imports this module."""

import ctypes
import logging
import operator
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, fx
from torch._C import _aoti
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only
from torch.utils.weak import WeakIdKeyDictionary
lazy from torch._inductor import codecache, compile_fx, cpp_builder, cpu_vec_isa, ir, lowering, mkldnn_ir
lazy from torch._inductor.decomposition import select_decomp_table
lazy from torch._inductor.utils import fresh_cache
lazy from torch._inductor.virtualized import V

INDUCTOR_OPTIONS: dict[str, object] = {
    "cpp_wrapper": True,
    "cpp_wrapper_build_separate": False,
    "compile_threads": 1,
    "fx_graph_cache": False,
    "assert_indirect_indexing": False,
    "size_asserts": False,
    "alignment_asserts": False,
    "cpp.vec_isa_ok": True,
    "pattern_matcher": False,  # slow to initialise, and its patterns are for large models
}
aten, ONEDNN_LINEAR = torch.ops.aten, torch.ops.mkldnn._linear_pointwise.default
MIN_ONEDNN_MULTIPLICATIONS = 2**20  # for fewer, oneDNN's overhead exceeds its gain
MIN_LAZY_CLONE_BYTES = 2**26
_get_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_make_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)(("PyCapsule_New", ctypes.pythonapi))


class Tracer(TorchDispatchMode):
    """Records the operations that run in its context. `make_fx` would add five seconds to every run's start.

    Attributes:
        inputs: The tensor of each placeholder: the given `inputs`, and then every other one that was read.
    """

    def __init__(self, inputs: Sequence[Tensor]) -> None:
        super().__init__()
        self.graph, self._nodes = fx.Graph(), WeakIdKeyDictionary()
        self.inputs: list[Tensor] = []
        for tensor in inputs:
            self.get_node(tensor)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # skipping it would import it

    def get_node(self, tensor: Tensor) -> fx.Node:
        if tensor not in self._nodes:
            placeholders = self.graph.find_nodes(op="placeholder")
            with self.graph.inserting_after(placeholders[-1] if placeholders else None):
                self._nodes[tensor] = self.graph.placeholder(f"input_{len(self.inputs)}")
            self.inputs.append(tensor)
        return self._nodes[tensor]

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.Tag.data_dependent_output in func.tags:
            raise NotImplementedError(f"{func} reads a tensor's value in Python")
        func = aten.lift_fresh_copy.default if func is aten.lift_fresh.default else func  # it may be written to
        node = self.graph.call_function(func, *tree_map_only(Tensor, self.get_node, (args, kwargs or {})))
        result = func(*args, **kwargs or {})
        if isinstance(result, Tensor):
            self._nodes[result] = node
        elif isinstance(result, list | tuple):
            for index, tensor in enumerate(result):
                if tensor is not None:
                    self._nodes[tensor] = self.graph.call_function(operator.getitem, (node, index))
        return result


def patch_inductor() -> None:
    """Modify Inductor for the rest of this process, which must be a build worker."""
    logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)  # it warns that no GPU is present
    # Inductor would test the compiler for instructions that float32 never uses, and requires constant oneDNN weights.
    cpu_vec_isa.VecISA.check_build = lambda *_: False  # type: ignore[method-assign]
    lowering.register_lowering(ONEDNN_LINEAR, type_promotion_kind=None)(
        lambda *arguments: ir.TensorBox.create(mkldnn_ir.LinearUnary.create(*arguments))
    )


def generate_source(graph: fx.GraphModule, inputs: Sequence[Tensor], output_count: int, thread_count: int) -> str:
    """Return Inductor's C++ for `graph`, whose entry point is `inductor_entry_impl`."""
    sources = []

    def record_source(main_code: str, num_outputs: int, **_: object) -> None:
        if V.graph.constants or num_outputs != output_count or "PyObject" in main_code:
            raise NotImplementedError("an operation has no compiled implementation")
        sources.append(main_code)

    options = INDUCTOR_OPTIONS | {"cpp.threads": thread_count}
    products: Any = {aten.mm.default: _decompose_mm, aten.addmm.default: _decompose_addmm}
    with (
        patch.object(codecache.CppWrapperCodeCache, "load_pybinding", record_source),
        fresh_cache(),
        torch.no_grad(),
        warnings.catch_warnings(action="ignore"),
    ):
        compile_fx.compile_fx(graph, inputs, config_patches=options, decompositions=select_decomp_table() | products)
    return sources[0]


def compile_source(source_path: Path) -> Path:
    """Build a shared library beside `source_path`, with Inductor's compiler flags, and return its path."""
    with torch._inductor.config.patch(INDUCTOR_OPTIONS):
        options = cpp_builder.CppTorchOptions(cpu_vec_isa.pick_vec_isa(), include_pytorch=True, aot_mode=True)
        builder = cpp_builder.CppBuilder(source_path.stem, str(source_path), options, str(source_path.parent))
        builder.build()
    return Path(builder.get_target_file_path())


def to_handles(tensors: list[Tensor]) -> list[Any]:
    """Return new AOTInductor handles, which the library that receives them frees."""
    return [_get_capsule_pointer(capsule, None) for capsule in _aoti.unsafe_alloc_void_ptrs_from_tensors(tensors)]


def from_handles(handles: Any) -> list[Tensor]:
    """Take ownership of the handles that a library returned."""
    return _aoti.alloc_tensors_by_stealing_from_void_ptrs([_make_capsule(handle, None, None) for handle in handles])


def clone_lazily(tensor: Tensor) -> Tensor:
    """Return a copy. A large one, such as a replay buffer's, shares its memory until either is written."""
    return (
        torch._lazy_clone(tensor)
        if tensor.nbytes > MIN_LAZY_CLONE_BYTES and tensor.untyped_storage().resizable()
        else tensor.clone()
    )


def _decompose_mm(left: Tensor, right: Tensor) -> Tensor:
    capabilities = torch.cpu.get_capabilities()
    prefers_onednn = capabilities.get("avx512_f") and "AMD" in capabilities["cpu_name"]  # there MKL uses only AVX2
    if not prefers_onednn or left.numel() * right.shape[1] < MIN_ONEDNN_MULTIPLICATIONS or left.dtype != torch.float32:
        return NotImplemented
    return ONEDNN_LINEAR(left.contiguous(), right.T, None, "none", [], "")


def _decompose_addmm(bias: Tensor, left: Tensor, right: Tensor, **scales: float) -> Tensor:
    product = NotImplemented if scales else _decompose_mm(left, right)
    return product if product is NotImplemented else product + bias
