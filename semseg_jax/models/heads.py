"""Heads turn a backbone's feature maps into a map of class logits."""

from collections.abc import Callable
from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp

from semseg_jax.models.layers import Conv, ConvNorm, small_normal
from semseg_jax.ops.activations import relu
from semseg_jax.ops.convolution import convolve_summed
from semseg_jax.ops.resize import FeatureMap

# Dropout. A head applies it just before its last, linear layers, so that many passes can share all the rest.
Drop = Callable[[jax.Array], jax.Array]


class Head(nn.Module):
    classes: int
    width: int  # of hidden layers, where the head has any

    # The head is given the deepest feature map at each of these strides, capped at the output stride.
    # At stride 1 it is given the normalised image.
    strides: ClassVar[tuple[int, ...]] = (32,)
    output_stride: ClassVar[int] = 8  # what the backbone is dilated to, unless the config says otherwise; 32 is fixed
    multiple: ClassVar[int] = 1  # the image is padded until its sides are multiples of this
    takes_any_stride: ClassVar[bool] = False  # if so, a transformer's taps come as they are, not resampled to `strides`

    def __call__(self, features: list[FeatureMap], train: bool, drop: Drop) -> FeatureMap:
        raise NotImplementedError


class AtrousClassifier(nn.Module):
    """DeepLab-v2's classifier: the sum of four 3x3 convolutions that reach 48 to 192 pixels at stride 8."""

    classes: int

    @nn.compact
    def __call__(self, x: jax.Array, rates: tuple[int, ...]) -> jax.Array:
        kernels = self.param("kernel", small_normal, (len(rates), 3, 3, x.shape[-1], self.classes))
        biases = self.param("bias", nn.initializers.zeros, (len(rates), self.classes))
        return convolve_summed(x, kernels, rates) + biases.sum(0)


def _rates(at_stride_8: tuple[int, ...], stride: float) -> tuple[int, ...]:
    """On a coarser map the rates shrink, so that they reach as far in the image."""
    return tuple(max(int(rate * 8 / max(stride, 8)), 1) for rate in at_stride_8)


def _classify(feature: FeatureMap, classes: int, drop: Drop, name: str) -> FeatureMap:
    logits = AtrousClassifier(classes, name=name)(drop(feature.values), _rates((6, 12, 18, 24), feature.stride))
    return feature.replace(values=logits)


class DeepLabV2(Head):
    @nn.compact
    def __call__(self, features: list[FeatureMap], train: bool, drop: Drop) -> FeatureMap:
        return _classify(features[0], self.classes, drop, "classifier")


class DeepLabV3(Head):
    """A pyramid of a 1x1, three atrous branches and image pooling."""

    @nn.compact
    def __call__(self, features: list[FeatureMap], train: bool, drop: Drop) -> FeatureMap:
        x = features[0].values
        branches = [ConvNorm(self.width, name="point")(x, train)]
        for index, rate in enumerate(_rates((12, 24, 36), features[0].stride)):
            branches.append(ConvNorm(self.width, 3, dilation=rate, name=f"atrous{index}")(x, train))
        # No batch norm here: with one value per image, a batch of one or two would leave it no signal.
        pooled = Conv(self.width, name="image")(x.mean((1, 2), keepdims=True))
        branches.append(jnp.broadcast_to(pooled, branches[0].shape))
        x = relu(ConvNorm(self.width, name="project")(relu(jnp.concatenate(branches, axis=-1)), train))
        return features[0].replace(values=Conv(self.classes, kernel_init=small_normal, name="classifier")(drop(x)))


class EncoderDecoder(Head):
    """Paper B: DeepLab-v2's classifier on three taps, summed from coarse to fine in class channels."""

    learned_fusion: bool = False

    strides = (32, 4, 2)

    @nn.compact
    def __call__(self, features: list[FeatureMap], train: bool, drop: Drop) -> FeatureMap:
        levels = [_classify(feature, self.classes, drop, f"classifier{i}") for i, feature in enumerate(features)]
        if self.learned_fusion:
            weights = self.param("fusion", nn.initializers.ones, (len(levels),))
            levels = [level.replace(values=weights[i] * level.values) for i, level in enumerate(levels)]
        fused = levels[0]
        for level in levels[1:]:
            fused = level.replace(values=level.values + fused.sampled_like(level))
        return fused
