"""The convolutional encoder, through which every network reads an observation's images."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, layer_norm, linear

from dac.envs.spaces import Spaces
from dac.errors import UsageError
from dac.networks.layers import make_linear
from dac.networks.normalizer import RunningMoments

FIRST_LAYERS, LATER_LAYER = ((8, 4), (4, 2)), (3, 1)  # kernel size and stride, as in Mnih et al. (2015)
ENCODER_LR_SCALE = 0.3  # of algo.learning_rate
MIN_PIXEL_VARIANCE = 16.0
INFERENCE_CHUNK_SIZE = 256  # rows; bounds the memory of their float32 copies


def get_update_dtype(device: torch.device) -> torch.dtype:
    """Return bfloat16 where the device has instructions for it, which halve the time of a convolution."""
    capabilities = torch.cpu.get_capabilities()
    is_native = torch.cuda.is_bf16_supported(False) if device.type == "cuda" else capabilities.get("avx512_bf16")
    return torch.bfloat16 if is_native else torch.float32


def shift_images(images: Tensor, shifts: Tensor) -> Tensor:
    """Translate `images` [batch, height, width, channels] by `shifts` [batch, 2] pixels, repeating their edges."""
    batch_size, height, width, channel_count = images.shape
    rows, columns = (
        (torch.arange(size, device=images.device) + shifts[:, axis, None]).clamp(0, size - 1)
        for axis, size in enumerate((height, width))
    )
    rows = rows + height * torch.arange(batch_size, device=images.device)[:, None]
    pixels = (width * rows[:, :, None] + columns[:, None]).flatten()
    return images.reshape(-1, channel_count).index_select(0, pixels).view(images.shape)


class ImageNetwork(nn.Module):
    """Images of uint8 to features in (-1, 1). `shape` is a result of `Leaf.get_image_shape`.

    The mean image is subtracted first. Otherwise a constant background makes all states' features nearly equal.
    """

    mean_image: Tensor  # in whole numbers, so that the differences are exact in bfloat16
    scale: Tensor  # of those differences

    def __init__(self, shape: tuple[int, int, int, int], channels: list[int], feature_count: int) -> None:
        super().__init__()
        self.shape, self.convolutions = shape, nn.ModuleList()
        input_count, sides = shape[0] * shape[3], shape[1:3]
        self.moments = RunningMoments(math.prod(shape))
        self.register_buffer("mean_image", torch.full((*sides, input_count), 128.0))
        self.register_buffer("scale", torch.tensor(1 / 128))
        for index, output_count in enumerate(channels):
            kernel_size, stride = FIRST_LAYERS[index] if index < len(FIRST_LAYERS) else LATER_LAYER
            if min(sides) < kernel_size:
                raise UsageError(f"network.image_channels={channels} has too many layers for images of {shape[1:3]}")
            layer = nn.Conv2d(input_count, output_count, kernel_size, stride)
            nn.init.orthogonal_(layer.weight, math.sqrt(2))
            nn.init.zeros_(layer.bias)  # type: ignore[arg-type]
            self.convolutions.append(layer)
            input_count, sides = output_count, tuple((side - kernel_size) // stride + 1 for side in sides)  # type: ignore[assignment]
        self.projection = make_linear(input_count * math.prod(sides), feature_count, gain=1.0)

    def forward(self, images: Tensor, shifts: Tensor | None, dtype: torch.dtype) -> Tensor:
        hidden = self._move_channels_last(images).to(dtype).sub_(self.mean_image.to(dtype))
        hidden = (hidden if shifts is None else shift_images(hidden, shifts)).permute(0, 3, 1, 2)
        scale: Any = self.scale  # it is applied to the first weights, which are fewer than the pixels
        layer: Any
        for layer in self.convolutions:
            hidden = conv2d(hidden, (scale * layer.weight).to(dtype), layer.bias.to(dtype), layer.stride).relu_()
            scale = 1
        weight, bias = self.projection.weight, self.projection.bias
        features = linear(hidden.permute(0, 2, 3, 1).flatten(1), weight.to(dtype)).float() + bias
        return layer_norm(features, features.shape[1:]).tanh()

    def update_statistics(self, images: Tensor) -> None:
        self.moments.update(self._move_channels_last(images).flatten(1))
        self.mean_image.copy_(self.moments.mean.round().view_as(self.mean_image))
        self.scale.copy_(self.moments.variance.mean().clamp(min=MIN_PIXEL_VARIANCE).rsqrt())

    def _move_channels_last(self, images: Tensor) -> Tensor:
        return images.reshape(-1, *self.shape).permute(0, 2, 3, 1, 4).flatten(3)


class ImageEncoder(nn.Module):
    """Packed observations [..., packed_size] of uint8 to [..., observation_size]: other entries, and then features."""

    def __init__(self, spaces: Spaces, channels: list[int]) -> None:
        super().__init__()
        assert spaces.image_features
        self._sizes = [4 * spaces.vector_size, *(leaf.size for leaf in spaces.image_leaves)]
        self.networks = nn.ModuleList(
            ImageNetwork(leaf.get_image_shape(), channels, spaces.image_features) for leaf in spaces.image_leaves
        )

    def forward(self, packed: Tensor) -> Tensor:
        chunks = packed.flatten(0, -2).split(INFERENCE_CHUNK_SIZE)
        return torch.cat([self.encode_parts(*self._unpack(rows)) for rows in chunks]).unflatten(0, packed.shape[:-1])

    def encode_minibatch(self, packed: Tensor, shifts: Tensor | None = None) -> Tensor:
        """The same for an update: in `get_update_dtype`, and after `shift_images` if there are `shifts`."""
        features = self.encode_parts(*self._unpack(packed.flatten(0, -2)), shifts, get_update_dtype(packed.device))
        return features.unflatten(0, packed.shape[:-1])

    def update_statistics(self, packed: Tensor) -> None:
        """Add the images of `packed` [batch, packed_size] to the running means."""
        network: Any
        for network, images in zip(self.networks, self._unpack(packed)[1], strict=True):
            network.update_statistics(images)

    def _unpack(self, rows: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        vector_bytes, *images = rows.split(self._sizes, 1)
        vectors = [vector_bytes.flatten().clone().view(torch.float32).view(len(rows), -1)] if self._sizes[0] else []
        return vectors, images

    def encode_parts(
        self,
        vectors: list[Tensor],
        images: list[Tensor],
        shifts: Tensor | None = None,
        dtype: torch.dtype = torch.float32,
    ) -> Tensor:
        """The same, given the flattened entries and each of `Spaces.image_leaves` as tensors of their own."""
        features = (network(image, shifts, dtype) for network, image in zip(self.networks, images, strict=True))
        return torch.cat([*vectors, *features], 1)
