"""ResNet in timm's and torchvision's layout (the stride is on the 3x3), dilated beyond an output stride."""

import flax.linen as nn
import jax

from semseg_jax.models.backbone import Backbone, Refine, Sampling
from semseg_jax.models.layers import ConvNorm
from semseg_jax.ops.activations import relu
from semseg_jax.ops.pooling import max_pool
from semseg_jax.ops.resize import FeatureMap


class Block(nn.Module):
    width: int
    bottleneck: bool
    stride: int
    dilation: int  # of the first 3x3, which reads the map as the stage before left it
    later_dilation: int

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        if self.bottleneck:
            y = relu(ConvNorm(self.width, name="1")(x, train))
            y = relu(ConvNorm(self.width, 3, self.stride, self.dilation, name="2")(y, train))
            y = ConvNorm(4 * self.width, name="3")(y, train)
        else:
            y = relu(ConvNorm(self.width, 3, self.stride, self.dilation, name="1")(x, train))
            y = ConvNorm(self.width, 3, dilation=self.later_dilation, name="2")(y, train)
        if self.stride > 1 or x.shape[-1] != y.shape[-1]:
            x = ConvNorm(y.shape[-1], stride=self.stride, name="downsample")(x, train)
        return relu(x + y)


class ResNet(Backbone):
    depths: tuple[int, int, int, int]
    bottleneck: bool
    width: int = 64

    @nn.compact
    def __call__(self, x: jax.Array, train: bool, output_stride: int, refine: Refine) -> list[FeatureMap]:
        x = relu(ConvNorm(self.width, 7, 2, name="1")(x, train))
        features = [FeatureMap(x, 2)]
        x, sampling = max_pool(x), Sampling(4, output_stride)
        for stage, depth in enumerate(self.depths, 1):
            width = self.width * 2 ** (stage - 1)
            for index in range(depth):
                step, dilation = sampling.advance(2 if stage > 1 and index == 0 else 1)
                block = self.repeated(Block, (2,))(
                    width, self.bottleneck, step, dilation, sampling.dilation, name=f"layer{stage}_{index}"
                )
                x = block(x, train)
            x = refine(stage, x)
            features.append(FeatureMap(x, sampling.stride))
        return features

    def torch_name(self, layer: tuple[str, ...]) -> str:
        *block, unit, kind = layer
        if unit == "downsample":
            name = "downsample.0" if kind == "conv" else "downsample.1"
        else:
            name = f"conv{unit}" if kind == "conv" else f"bn{unit}"
        return ".".join([*(part.replace("_", ".") for part in block), name])

    def is_unused(self, tensor: str) -> bool:
        return tensor.startswith("fc.")
