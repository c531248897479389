"""Untrained models whose masks have several classes, so that comparing them means something."""

import dataclasses

import jax
import numpy as np

from semseg_jax.data import scenes
from semseg_jax.data.classes import Classes
from semseg_jax.data.images import resize_image
from semseg_jax.evaluation.model import Model
from semseg_jax.evaluation.predictor import PredictSettings, extend, padded_size
from semseg_jax.models.segmenter import Architecture

CLASSES = Classes.indexed(("sky", "Straße", "car, parked"), ((0, 0, 255), (90, 90, 90), (255, 0, 0)))


def photo(size):
    return resize_image(scenes.draw(1, "day")[0], size)


def assert_same_mask(run, model, size):
    image = photo(size)[:, ::-1]  # not the one that the export was checked on
    expected = model.predict(image)
    assert np.bincount(expected.ravel()).max() < 0.8 * expected.size
    assert np.mean(run(image)[0] == expected) > 0.995


def random_model(backbone="resnet10_slim", head="deeplabv2", attention=(), long_side=64, **settings):
    architecture = Architecture(backbone, "none", head, attention, head_width=8, pyramid_cells=1)
    shapes = jax.eval_shape(architecture.build(len(CLASSES.names)).initial_variables, jax.random.key(0))
    random = np.random.default_rng(0)

    def draw(path, leaf):
        name, noise = path[-1].key, random.standard_normal(leaf.shape, np.float32)
        if name == "kernel":
            return noise * (leaf.shape[-1] / leaf.size) ** 0.5
        return np.asarray(np.exp(noise / 10) if name in ("scale", "var", "alpha", "lambda1") else noise / 10)

    variables = jax.tree_util.tree_map_with_path(draw, shapes)
    return balanced(Model(architecture, CLASSES, variables, PredictSettings(**settings), long_side, "float32"))


def balanced(model):
    """Scales and shifts the last layer, so that each class's logits on a photo have mean 0 and deviation 1."""
    segmenter = model.architecture.build(len(model.classes.names))
    image = extend(photo((48, 64)), padded_size((48, 64), segmenter))
    logits = np.asarray(jax.jit(segmenter.logits)(model.variables, image[None]))[0, :48, :64]
    variables = jax.tree.map(np.array, model.variables)
    layers = [layer for name, layer in variables["params"]["head"].items() if name.startswith("classifier")]
    layers[0]["bias"].reshape(-1, logits.shape[-1])[0] -= logits.mean((0, 1))
    for values in jax.tree.leaves(layers):
        values /= logits.std((0, 1))
    return dataclasses.replace(model, variables=variables)
