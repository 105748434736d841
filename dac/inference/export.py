"""Exports a neural policy as a `torch.export` program or an ONNX model, which run without this package."""

import io
import logging
import warnings
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dac.data.rollout import DUMMY_OPTION
from dac.errors import UsageError, get_first_line
from dac.files import prepare_output_file, write_atomically
from dac.inference.policy import NeuralPolicy, Policy


class _ActingModule(nn.Module):
    """`Policy.predict` on tensors: each array of the observation, the previous option, and both kinds of noise."""

    def __init__(self, policy: NeuralPolicy) -> None:
        super().__init__()
        self.agent, self._spaces = policy.agent, policy.spaces

    def forward(self, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        *arrays, previous_option, option_noise, action_noise = inputs
        parts, by_path = [], {leaf.path: array for leaf, array in zip(self._spaces.leaves, arrays, strict=True)}
        for leaf in self._spaces.vector_leaves:
            rows = by_path[leaf.path].reshape(-1, leaf.entry_count)
            if choices := leaf.choices:
                rows = rows[:, torch.tensor(choices.entries)] == torch.tensor(choices.values)
            parts.append(rows.float())
        if self.agent.encoder is not None:
            parts = [self.agent.encoder.encode_parts(parts, [by_path[leaf.path] for leaf in self._spaces.image_leaves])]
        output, option, _ = self.agent.act(torch.cat(parts, 1), previous_option, option_noise, action_noise)
        return self._convert_actions(output), option

    def _convert_actions(self, output: Tensor) -> Tensor:
        """The same as `Spaces.to_env_actions`."""
        spaces = self._spaces
        space: Any = spaces.action
        if spaces.has_discrete_actions:
            return output + int(space.start)
        if choices := spaces.action_choices:
            values = (choices.entries[:, None] == np.unique(choices.entries)) * choices.values[:, None]
            return (output @ torch.tensor(values).float()).long().reshape(-1, *space.shape)
        arrays = spaces.action_center, spaces.action_radius, space.low, space.high
        center, radius, low, high = (torch.tensor(array).float() for array in arrays)
        return (center + radius * output.reshape(-1, *space.shape)).maximum(low).minimum(high)


def export_policy(policy: Policy, path: Path) -> str:
    """Write `policy` to `path`, and return a description of the inputs and outputs."""
    if path.suffix not in (".onnx", ".pt2"):
        raise UsageError(f"{path} must end in .onnx or .pt2")
    if not isinstance(policy, NeuralPolicy):
        raise UsageError("only a neural agent can be exported")
    if path.suffix == ".onnx" and not find_spec("onnxscript"):
        raise UsageError("exporting to ONNX requires onnxscript: pip install onnxscript")
    prepare_output_file(path)
    inputs, module = _make_example_inputs(policy), _ActingModule(policy).eval()
    outputs = dict(zip(("action", "option"), module(*inputs.values()), strict=True))
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            write_atomically(path, _serialize_module(module, inputs, path.suffix))
    except (RuntimeError, NotImplementedError) as error:
        raise UsageError(f"cannot export this network: {get_first_line(error)}") from error
    lines = []
    for name, tensor in (inputs | outputs).items():
        dtype, shape = str(tensor.dtype).removeprefix("torch."), ", ".join(map(str, ("batch", *tensor.shape[1:])))
        lines.append(f"{'Input' if name in inputs else 'Output'} {name}: {dtype} [{shape}]")
    return "\n".join([*lines, f"Wrote {path}"])


def _make_example_inputs(policy: NeuralPolicy) -> dict[str, Tensor]:
    """The batch has two rows, since the exporter would treat a size of 1 as a constant."""
    inputs, generator = {}, torch.Generator()
    for leaf in policy.spaces.leaves:
        is_image = any(leaf is image_leaf for image_leaf in policy.spaces.image_leaves)
        dtype = torch.uint8 if is_image else torch.int64 if leaf.choices else torch.float32
        inputs[".".join(map(str, ("observation", *leaf.path)))] = torch.zeros(2, *leaf.space.shape, dtype=dtype)
    return inputs | {
        "previous_option": torch.full((2,), DUMMY_OPTION),
        "option_noise": policy.agent.sample_option_noise((2,), generator),
        "action_noise": policy.agent.sample_action_noise((2,), generator),
    }


def _serialize_module(module: nn.Module, inputs: dict[str, Tensor], suffix: str) -> bytes:
    shapes: Any = (tuple({0: torch.export.Dim.AUTO} for _ in inputs),)
    program = torch.export.export(module, tuple(inputs.values()), dynamic_shapes=shapes)
    if suffix == ".pt2":
        torch.export.save(program, buffer := io.BytesIO())
        return buffer.getvalue()
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it warns that torchvision is not installed
    model: Any = torch.onnx.export(program, input_names=list(inputs), output_names=["action", "option"], verbose=False)
    return model.model_proto.SerializeToString()
