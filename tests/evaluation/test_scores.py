import numpy as np
import pytest
from sklearn.metrics import accuracy_score, jaccard_score

from semseg_jax.data.masks import read_mask
from semseg_jax.data.sources import camvid, voc
from semseg_jax.data.sources.synthia import CLASSES
from semseg_jax.evaluation.scores import confusion, summarize


def test_by_hand():
    truth, prediction = np.array([[0, 0, 0, 1, 255]], np.uint8), np.array([[0, 0, 2, 0, 3]], np.uint8)
    assert summarize(confusion(truth, prediction, 4), "abcd") == {
        "miou": pytest.approx(50 / 3),
        "pixel_accuracy": 50.0,
        "per_class_iou": {"a": 50.0, "b": 0.0, "c": 0.0, "d": None},
    }


def assert_equals_scikit_learn(truths, predictions, count):
    ours = summarize(sum(map(confusion, truths, predictions, [count] * len(truths))), list(map(str, range(count))))
    truth, prediction = (np.concatenate([mask.ravel() for mask in masks]) for masks in (truths, predictions))
    truth, prediction = truth[truth != 255], prediction[truth != 255]
    assert 0 < ours["miou"] < 100
    assert ours["miou"] == pytest.approx(100 * jaccard_score(truth, prediction, average="macro"), rel=1e-12)
    assert ours["pixel_accuracy"] == pytest.approx(100 * accuracy_score(truth, prediction), rel=1e-12)


def test_many_classes_do_not_wrap_around():
    truth, noise = np.random.default_rng(0).integers(0, 256, (2, 100, 100), np.uint8)
    assert_equals_scikit_learn([truth], [np.where(noise < 128, truth, noise) % 255], 255)


@pytest.mark.full
@pytest.mark.parametrize(
    ("folder", "classes"), [("camvid/valannot", camvid.CLASSES), ("samples/VOC2012/SegmentationClass", voc.CLASSES)]
)
def test_real_masks(real_data, folder, classes):
    paths = sorted((real_data / folder).glob("*.png"))[:20]
    truths = [classes.encode(read_mask(path), path) for path in paths]
    assert_equals_scikit_learn(truths, [np.roll(t, (9, 17), (0, 1)) % 255 for t in truths], len(classes))


def test_the_means_of_domain_adaptation():
    matrix = np.diag(np.arange(1, 20))
    matrix[[3, 4, 5], 9], matrix[14, 16] = (4, 5, 6), 15  # Wall, fence, pole and truck have an IoU of 50.
    rare = 100 * (10 / 25 + 17 / 32) + 50
    scores = summarize(matrix, CLASSES.names, CLASSES.means)
    expected = [100, (1300 + 150) / 16, (1300 + 150 + rare) / 19]
    assert [scores["miou_13"], scores["miou_16"], scores["miou_19"]] == pytest.approx(expected)
