"""A traced function, and the shared library that is built from it."""

import ctypes
import re
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from torch import Tensor

from dac.compilation import torch_private
from dac.compilation.cache import get_library_path

HEADER = Path(__file__).with_name("library.h").read_text()
GENERATOR_SOURCE = Path(torch_private.__file__).read_text()  # its options and rewrites determine a library too


class Program:
    """The graph of `function(*inputs)`, without the inputs that it does not read.

    Attributes:
        path: Its library's location in the cache, which depends on the whole graph.
        name: Its C++ namespace. One library may hold several programs.
    """

    def __init__(self, function: Callable[..., Sequence[Tensor]], inputs: Sequence[Tensor]) -> None:
        inputs = list(map(torch_private.clone_lazily, inputs))  # tracing runs the function
        with torch_private.Tracer(inputs) as tracer:
            outputs = function(*inputs)
        graph, self.output_count = tracer.graph, len(outputs)
        graph.output(tuple(map(tracer.get_node, outputs)))
        graph.eliminate_dead_code()
        placeholders = graph.find_nodes(op="placeholder")
        self._input_indices = [index for index, node in enumerate(placeholders) if node.users]
        for node in placeholders:
            if not node.users:
                graph.erase_node(node)
        self.graph_module = torch.fx.GraphModule({}, graph)
        self._constants = [tensor.detach() for tensor in tracer.inputs[len(inputs) :]]
        self.inputs = self.select_inputs(inputs)

        signature = [(tensor.shape, tensor.stride(), tensor.dtype) for tensor in self.inputs]
        self.path = get_library_path((self.graph_module.code, signature, HEADER, GENERATOR_SOURCE))
        self.name = f"program_{self.path.stem}"

    def select_inputs(self, tensors: list[Tensor]) -> list[Tensor]:
        """Return the graph's inputs, given the function's."""
        tensors = tensors + self._constants
        return [tensors[index] for index in self._input_indices]

    def generate_source(self, thread_count: int) -> str:
        """Return C++ that may follow HEADER and other programs' sources."""
        source = torch_private.generate_source(self.graph_module, self.inputs, self.output_count, thread_count)
        source = re.sub(r"(?m)^#include .*", "", source).replace('extern "C"', "static")
        return f"namespace {self.name} {{\n{source}\n}}\nEXPORT_PROGRAM({self.name})\n"


class Library:
    """Calls a built program, without holding the GIL."""

    def __init__(self, program: Program) -> None:
        self._select_inputs, self._run = program.select_inputs, ctypes.CDLL(str(program.path))[f"run_{program.name}"]
        self._inputs = (ctypes.c_void_p * len(program.inputs))()
        self._outputs = (ctypes.c_void_p * program.output_count)()

    def __call__(self, tensors: list[Tensor]) -> list[Tensor]:
        self._inputs[:] = torch_private.to_handles(self._select_inputs(tensors))
        if self._run(self._inputs, self._outputs):
            raise RuntimeError("a compiled function failed")
        return torch_private.from_handles(self._outputs)
