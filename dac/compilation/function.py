"""Functions of a module's parameters that are compiled at their first call."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from torch import Tensor

from dac.data.tree import get_leaves, replace_leaves
from dac.errors import CompileError, get_first_line
from dac.networks.parameters import FlatParameters
lazy from dac.compilation.build import build_libraries
lazy from dac.compilation.cache import is_library_valid, prune_cache
lazy from dac.compilation.cuda_graph import capture_cuda_graph
lazy from dac.compilation.program import Library, Program

type Outputs = Sequence[Tensor]
type Runner = Callable[[list[Tensor]], Outputs]


class Compiler:
    """Compiles a run's functions on up to `core_count` cores. If not `enabled`, they run eagerly."""

    def __init__(self, enabled: bool, core_count: int) -> None:
        self.enabled, self._core_count = enabled, core_count
        self._is_deferring = False
        self._pending: dict[CompiledFunction, Program] = {}

    @contextmanager
    def trace_functions(self) -> Iterator[None]:
        """Run each CompiledFunction eagerly, record its inputs, and compile all of them in parallel on exit."""
        self._is_deferring = True
        yield
        self._is_deferring = False
        self._compile_pending()

    def request_runner(
        self, target: CompiledFunction, function: Callable[..., Outputs], inputs: list[Tensor], bound_count: int
    ) -> None:
        """Set `target.runner` to a compiled `function`, now or when `trace_functions` exits."""
        if target in self._pending:
            return
        with _raise_compile_error():
            if inputs[0].is_cuda:
                target.runner = capture_cuda_graph(function, inputs, bound_count)
                return
            self._pending[target] = Program(function, inputs)
        if not self._is_deferring:
            self._compile_pending()

    def _compile_pending(self) -> None:
        with _raise_compile_error():
            missing = {f.name: program for f, program in self._pending.items() if not is_library_valid(program.path)}
            if missing:
                logging.getLogger("dac").info("Compiling %s, once for these settings", ", ".join(missing))
                build_libraries(list(missing.values()), self._core_count)
                prune_cache()
            for target, program in self._pending.items():
                target.runner = Library(program)
        self._pending.clear()


@contextmanager
def _raise_compile_error() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise CompileError(f"compiling failed ({get_first_line(error)})") from error


class CompiledFunction:
    """Wraps `function(vectors, state, *arguments)`, which has static shapes and reads no tensor value in Python.

    `vectors` is `parameters.vectors`, `state` is a tree of tensors that many calls share, and each argument is a
    tensor. The function may write to `vectors`, to `state` and to the module's buffers.
    """

    def __init__(
        self, name: str, function: Callable[..., Outputs], parameters: FlatParameters, compiler: Compiler
    ) -> None:
        self.name, self._function, self._parameters, self._compiler = name, function, parameters, compiler
        self._module_tensors = [*parameters.vectors.values(), *parameters.buffers.values()]
        self.runner: Runner | None = None

    def bind(self, state: Any = (), eager: bool = False) -> Callable[..., Outputs]:
        """Return the function of `arguments` alone. Only an `eager` one accepts other shapes than the first call's."""
        eager_function = partial(self._function, self._parameters.vectors, state)
        if eager or not self._compiler.enabled:
            return eager_function
        bound_tensors = self._get_bound_tensors(state)

        def call_compiled(*arguments: Tensor) -> Outputs:
            if self.runner is None:
                self.trace(state, *arguments)
            return eager_function(*arguments) if self.runner is None else self.runner([*bound_tensors, *arguments])

        return call_compiled

    def trace(self, state: Any, *arguments: Tensor) -> None:
        """Request compilation for inputs of these shapes, without modifying any of them."""
        if not self._compiler.enabled or self.runner is not None:
            return
        bound_tree, bound_tensors = (
            (self._parameters.vectors, self._parameters.buffers, state),
            self._get_bound_tensors(state),
        )

        def call_functionally(*tensors: Tensor) -> Outputs:
            vectors, buffers, state = replace_leaves(bound_tree, tensors)
            call = partial(self._function, vectors, state, *tensors[len(bound_tensors) :])
            return self._parameters.call_with(vectors, buffers, call)

        self._compiler.request_runner(self, call_functionally, [*bound_tensors, *arguments], len(bound_tensors))

    def _get_bound_tensors(self, state: Any) -> list[Tensor]:
        return [*self._module_tensors, *(tensor.contiguous() for tensor in get_leaves(state))]
