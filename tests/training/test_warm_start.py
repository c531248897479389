import jax
import numpy as np
import pytest
from flax import traverse_util

from semseg_jax.data.classes import Classes
from semseg_jax.evaluation.model import Model
from semseg_jax.evaluation.predictor import PredictSettings
from semseg_jax.models.segmenter import HEADS, Architecture
from semseg_jax.training import warm_start


def variables(architecture, classes, fill):
    shapes = jax.eval_shape(architecture.build(len(classes)).initial_variables, jax.random.key(0))
    return jax.tree.map(lambda leaf: np.zeros(leaf.shape, np.float32) + fill(leaf.shape), shapes)


@pytest.mark.parametrize("head", HEADS)
def test_known_classes_keep_their_weights_wherever_they_now_stand(tmp_path, head):
    architecture, black = Architecture("resnet10_slim", head=head, head_width=16, pyramid_cells=1), [(0, 0, 0)] * 5
    earlier = Classes(("sky", "class_9", "gone"), black[:3], (0, 9, 4))
    now = Classes(("new", "Sky", "also new", "road", "fifth"), black, (0, 1, 4, 9, 5))
    trained = variables(architecture, earlier, lambda shape: np.arange(shape[-1], dtype=np.float32) if shape else 0)
    Model(architecture, earlier, trained, PredictSettings(), 0, "float32").saved().write(tmp_path / "model")
    started = warm_start.from_model(variables(architecture, now, lambda shape: -1), str(tmp_path), now)
    before, widened = traverse_util.flatten_dict(trained), 0
    for key, leaf in traverse_util.flatten_dict(started).items():
        widened += leaf.shape != before[key].shape
        assert (leaf == (before[key] if leaf.shape == before[key].shape else [-1, 0, -1, 1, -1])).all(), key
    assert widened >= 2
