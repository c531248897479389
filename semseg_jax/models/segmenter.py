"""The segmentation network: any backbone under any head."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from semseg_jax.errors import choose, require
from semseg_jax.models import heads
from semseg_jax.models.backbone import Backbone
from semseg_jax.models.layers import SelfAttention
from semseg_jax.models.resnet import ResNet
from semseg_jax.ops.resize import FeatureMap
from semseg_jax.state import Tree, Variables

IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32) * 255
IMAGENET_DEVIATION = np.array([0.229, 0.224, 0.225], np.float32) * 255


class BackboneEntry(NamedTuple):
    module: Backbone
    weights: str  # what `model.weights=auto` means


BACKBONES = {
    "resnet10_slim": BackboneEntry(ResNet((1, 1, 1, 1), bottleneck=False, width=16), "none"),
    "resnet18": BackboneEntry(ResNet((2, 2, 2, 2), bottleneck=False), "timm/resnet18.a1_in1k"),
    "resnet50": BackboneEntry(ResNet((3, 4, 6, 3), bottleneck=True), "timm/resnet50.a1_in1k"),
    "resnet101": BackboneEntry(ResNet((3, 4, 23, 3), bottleneck=True), "timm/resnet101.tv_in1k"),
}

HEADS: dict[str, Callable[["Architecture", int], heads.Head]] = {
    "deeplabv2": lambda a, classes: heads.DeepLabV2(classes, a.head_width),
    "deeplabv3": lambda a, classes: heads.DeepLabV3(classes, a.head_width),
    "encoder_decoder": lambda a, classes: heads.EncoderDecoder(classes, a.head_width, a.learned_fusion),
}


@dataclasses.dataclass(frozen=True)
class Architecture:
    """The config's `model` section."""

    backbone: str = "resnet101"
    weights: str = "auto"
    head: str = "deeplabv2"
    attention: tuple[int, ...] = ()
    output_stride: int = 0  # 0 is the head's own
    head_width: int = 256
    learned_fusion: bool = False

    def __post_init__(self) -> None:
        choose("model.backbone", self.backbone, BACKBONES)
        choose("model.head", self.head, HEADS)
        require(set(self.attention) <= {1, 2, 3, 4}, "model.attention takes stages from 1 to 4, such as (3, 4) or ().")
        require(self.output_stride in (0, 8, 16, 32), "model.output_stride must be 8, 16, 32, or 0 for the head's own.")
        require(self.head_width > 0, "model.head_width must be positive.")

    def build(self, classes: int, dtype: str = "float32") -> "Segmenter":
        head = HEADS[self.head](self, classes)
        backbone = BACKBONES[self.backbone].module
        return Segmenter(backbone, head, self.output_stride or head.output_stride, tuple(self.attention), dtype)


class Segmenter(nn.Module):
    backbone: Backbone
    head: heads.Head
    output_stride: int
    attention: tuple[int, ...] = ()
    dtype: str = "float32"

    def setup(self) -> None:
        self.after_stage = {str(stage): SelfAttention() for stage in self.attention}

    def __call__(self, images: jax.Array, train: bool = False) -> jax.Array:
        """RGB images [B, H, W, 3] in 0..255 -> float32 logits [B, H, W, classes]."""
        size = images.shape[1:3]
        x = ((images - IMAGENET_MEAN) / IMAGENET_DEVIATION).astype(self.dtype)
        x = jnp.pad(x, ((0, 0), *((0, -side % self.head.multiple) for side in size), (0, 0)))
        features = self.backbone(x, train, self.output_stride, self._refine)
        logits = self.head([_deepest(features, stride) for stride in self.head.strides], train)
        return logits.replace(values=logits.values.astype(jnp.promote_types(self.dtype, jnp.float32))).sampled(size)

    def _refine(self, stage: int, x: jax.Array) -> jax.Array:
        return self.after_stage[str(stage)](x) if stage in self.attention else x

    @nn.nowrap
    def initial_variables(self, key: jax.Array) -> Variables:
        return self.lazy_init(key, jax.ShapeDtypeStruct((1, 64, 64, 3), jnp.uint8))

    @nn.nowrap
    def logits(self, variables: Variables, images: jax.Array) -> jax.Array:
        logits: Tree = self.apply(variables, images)
        return jnp.asarray(logits)

    @nn.nowrap
    def training_logits(self, params: Tree, collections: Variables, images: jax.Array) -> tuple[jax.Array, Tree]:
        """Normalises by this batch's statistics, and returns the updated running ones too."""
        logits, collections = self.apply({"params": params, **collections}, images, True, mutable=list(collections))
        return logits, collections


def _deepest(features: list[FeatureMap], stride: int) -> FeatureMap:
    return [feature for feature in features if feature.stride <= stride][-1]
