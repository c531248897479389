import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from semseg_jax.data.crops import MEAN_COLOR, random_crop
from semseg_jax.data.settings import DataSettings
from semseg_jax.data.streams import Stream, batches

SIDES = st.integers(16, 120)


@given(SIDES, SIDES, SIDES, SIDES, st.floats(0.3, 3), st.integers(0, 1000))
def test_all_fields_pass_through_one_crop(height, width, crop_height, crop_width, scale, seed):
    rows, columns = np.indices((height, width), np.uint8)
    fields = {"image": 2 * np.dstack([rows, columns, rows]), "label": rows, "other": np.dstack([columns] * 5)}
    settings = DataSettings(crop_size=(crop_height, crop_width), scale_range=(scale, scale))
    crop = random_crop(fields, settings, np.random.default_rng(seed))
    valid = crop["valid"]
    assert {field.shape[:2] for field in crop.values()} == {(crop_height, crop_width)}
    assert valid.sum() == min(round(height * scale), crop_height) * min(round(width * scale), crop_width)
    # The image is interpolated and the others take the nearest pixel, so they agree to within half a pixel.
    assert np.abs(crop["image"][..., 0] / 2 - crop["label"])[valid].max() <= 0.5
    assert np.abs(crop["image"][..., 1] / 2 - crop["other"][..., 4])[valid].max() <= 0.5
    assert (crop["label"][~valid] == 255).all()
    assert (crop["image"][~valid] == MEAN_COLOR).all()


def test_at_scale_one_a_whole_image_is_kept_or_mirrored():
    image = np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)
    for flip, expected in ((True, [image, image[:, ::-1]]), (False, [image])):
        settings = DataSettings(crop_size=(20, 30), scale_range=(1, 1), flip=flip)
        crops = {random_crop({"image": image}, settings, np.random.default_rng(i))["image"].tobytes() for i in range(9)}
        assert crops == {view.tobytes() for view in expected}


def images(steps, seed=0, reads=None):
    def read(number):
        (reads if reads is not None else []).append(number)
        return {"image": np.dstack([np.full((40, 40), number), *np.indices((40, 40))]).astype(np.uint8)}

    settings = DataSettings(crop_size=(16, 16), scale_range=(1, 2))
    return np.array([batch["a"]["image"] for batch in batches({"a": Stream(9, read, settings)}, {"a": seed}, 3, steps)])


def test_a_batch_depends_only_on_the_seed_and_its_step():
    np.testing.assert_array_equal(images(range(4, 7)), images(range(7))[4:])
    assert not np.array_equal(images(range(2)), images(range(2), seed=1))


def test_each_pass_holds_every_example_once_in_a_new_order():
    first, second = images(range(6))[:, :, 0, 0, 0].reshape(2, 9).tolist()
    assert sorted(first) == sorted(second) == list(range(9))
    assert first != second


def test_resuming_reads_nothing_from_before():
    reads = []
    images(range(999_999, 1_000_000), reads=reads)
    assert len(reads) == 3


@pytest.mark.parametrize(("focus", "least", "most"), [(0.0, 0, 0.06), (0.5, 0.35, 0.6), (1.0, 0.85, 1)])
def test_focus_places_crops_over_a_small_class(focus, least, most):
    label = np.zeros((300, 400), np.uint8)
    label[200:212, 30:42], label[:50] = 1, 255
    fields, settings = {"image": np.dstack([label] * 3), "label": label}, DataSettings(crop_size=(32, 32), focus=focus)
    crops = [random_crop(fields, settings, np.random.default_rng(seed))["label"] for seed in range(100)]
    assert least <= np.mean([1 in crop for crop in crops]) <= most
