import hashlib

import numpy as np
import pytest

from semseg_jax.data.scenes import COLORS, LOOKS, NAMES, SIZE, draw
from semseg_jax.errors import UserError

# The data set is frozen, so that no method is flattered by a change to it. If this differs, fix the code, not the hash.
CHECKSUM = "8234ad838234800083ba09b7b93a2b13063e1c9ba4af41fb4410e69aa82f88ed"


@pytest.fixture(scope="module")
def scenes():
    return [draw(seed) for seed in range(200)]


@pytest.fixture(scope="module")
def shares(scenes):
    """The share of each scene's pixels, by class name."""
    counts = np.array([np.bincount(scene.label.ravel(), minlength=len(NAMES)) for scene in scenes])
    return dict(zip(NAMES, counts.T / np.prod(SIZE), strict=True))


def test_the_data_set_is_frozen():
    digest = hashlib.sha256()
    for look in ("day", "dusk"):
        for seed in range(32):
            for array in draw(seed, look):
                digest.update(array.tobytes())
    assert digest.hexdigest() == CHECKSUM


@pytest.mark.parametrize("look", LOOKS)
def test_shapes_and_types(look):
    scene = draw(0, look)
    assert [array.shape for array in scene] == [(*SIZE, 3), SIZE, SIZE]
    assert all(array.dtype == np.uint8 for array in scene)


def test_each_class_has_its_own_colour():
    assert len(set(COLORS)) == len(NAMES)


def test_looks_share_labels_but_not_images(scenes):
    for seed, day in enumerate(scenes[:16]):
        dusk = draw(seed, "dusk")
        np.testing.assert_array_equal(dusk.label, day.label)
        np.testing.assert_array_equal(dusk.instances, day.instances)
        assert dusk.image.mean() < 0.8 * day.image.mean()


@pytest.mark.parametrize("name", ["sign", "light"])
def test_rare_classes(shares, name):
    assert 0.25 <= (shares[name] > 0).mean() <= 0.5
    assert 0.002 <= shares[name].mean() <= 0.006


@pytest.mark.parametrize("name", ["marking", "pole"])
def test_thin_classes(shares, name):
    assert 0.008 <= shares[name].mean() <= 0.025


def test_other_classes_appear_in_most_scenes(shares):
    assert {name for name in NAMES if (shares[name] > 0).mean() < 0.75} == {"sign", "light"}


def test_each_instance_lies_within_one_class(scenes):
    things = [NAMES.index(name) for name in ("building", "pole", "sign", "light", "car", "person")]
    for scene in scenes:
        class_of = np.zeros(256, np.uint8)
        class_of[scene.instances] = scene.label
        is_object = scene.instances > 0
        np.testing.assert_array_equal(class_of[scene.instances[is_object]], scene.label[is_object])
        np.testing.assert_array_equal(is_object, np.isin(scene.label, things))


def test_an_unknown_look_names_the_choices():
    with pytest.raises(UserError, match="day, dusk"):
        draw(0, "night")
