"""Captures a function as a CUDA graph."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor


class StaticInputs:
    """The tensors that a graph reads: the first call's own bound tensors, and copies of its arguments.

    So the parameters, the optimisers' state and a replay buffer are never copied, and a new rollout is copied once.
    """

    def __init__(self, inputs: list[Tensor], bound_count: int) -> None:
        self.tensors = [*inputs[:bound_count], *(tensor.clone() for tensor in inputs[bound_count:])]
        self._sources = inputs[:bound_count]

    def update(self, inputs: list[Tensor]) -> None:
        for index, (static, tensor) in enumerate(zip(self.tensors, inputs, strict=True)):
            if index >= len(self._sources) or tensor is not self._sources[index]:
                static.copy_(tensor)
        self._sources = inputs[: len(self._sources)]


def capture_cuda_graph(
    function: Callable[..., Sequence[Tensor]], inputs: list[Tensor], bound_count: int
) -> Callable[[list[Tensor]], Sequence[Tensor]]:
    """Return a function that replays `function`, which may write to those of the first `bound_count` that persist."""
    static_inputs, device = StaticInputs(inputs, bound_count), inputs[0].device
    stream, graph = torch.cuda.Stream(device), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream(device))
    with torch.cuda.stream(stream):
        function(*(tensor.clone() for tensor in inputs))  # capture requires a warm-up call
    with torch.cuda.device(device), torch.cuda.graph(graph, stream=stream):
        outputs = function(*static_inputs.tensors)

    def replay_graph(inputs: list[Tensor]) -> Sequence[Tensor]:
        static_inputs.update(inputs)
        graph.replay()
        return [output.clone() for output in outputs]

    return replay_graph
