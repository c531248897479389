import numpy as np
import pytest

from semseg_jax.evaluation.separation import GRID, Separation, class_thresholds, scores, spatial_prior


def test_the_prior_is_each_classes_share_of_the_labels_at_a_place():
    labels = [np.array(rows, np.uint8) for rows in ([[0, 0], [1, 255]], [[0, 1], [1, 255]], [[0, 255], [2, 255]])]
    labels[1] = labels[1].repeat(3, 0).repeat(7, 1)  # Places are relative, so sizes may differ.
    corners = spatial_prior(labels, 3, kernel=69)[:, [0, 0, -1, -1], [0, -1, 0, -1]].T
    np.testing.assert_allclose(corners, [[1, 0, 0], [0.5, 0.5, 0], [0, 2 / 3, 1 / 3], [0, 0, 0]], atol=1e-6)


def test_the_priors_gaussian_is_the_papers_at_1024x512():
    label = np.zeros((512, 1024), np.uint8)
    label[200:202, 600:602] = 1
    blob = spatial_prior([label], 2, kernel=69)[1]
    for profile, centre in ((blob.sum(1), 100), (blob.sum(0), 300)):
        offsets = 2 * (np.arange(len(profile)) - centre)
        assert np.sqrt(profile @ offsets**2) == pytest.approx(10.7, abs=0.1)
        assert np.abs(offsets[profile > 0]).max() == 34


def test_the_prior_ranks_pixels_and_never_changes_a_label():
    prior = np.zeros((2, *GRID), np.float32)
    prior[0, :, :256], prior[0, :, 256:], prior[1] = 0.5, 0.1, 0.9
    top, confidence = np.array([[0, 1, 0, 1]], np.uint8), np.array([[0.6, 0.6, 0.96, 0.8]], np.float32)
    prediction = {"top": top, "confidence": confidence}
    np.testing.assert_allclose(scores(prediction, prior), [[0.3, 0.54, 0.096, 0.72]], rtol=1e-6)
    fields = Separation(prior, np.array([0.2, 0.6]))(prediction)
    assert (fields["label"].tolist(), fields["level"].tolist()) == ([[0, 255, 255, 1]], [[153, 0, 0, 204]])
    assert Separation(prior, np.array([0.2, 0.6]), 0.9)(prediction)["label"].tolist() == [[0, 255, 0, 1]]


@pytest.mark.parametrize("alpha", [0.1, 0.5, 0.9])
@pytest.mark.parametrize("with_prior", [True, False])
def test_thresholds_against_exact_quantiles(alpha, with_prior):
    """Class 0's confidence crowds under 1, class 2's prior is tiny, and class 3 is never predicted."""
    random = np.random.default_rng(0)
    prior = random.random((4, *GRID), np.float32) * np.float32([1, 1, 1e-4, 1])[:, None, None] if with_prior else None
    tops = random.choice(3, (20, 50, 60), p=(0.8, 0.15, 0.05)).astype(np.uint8)
    confidences = (1 - random.random(tops.shape) * np.where(tops == 0, 1e-3, 0.6)).astype(np.float32)
    predictions = [{"top": top, "confidence": c} for top, c in zip(tops, confidences, strict=True)]
    thresholds, r = (
        class_thresholds(iter(predictions), prior, 4, alpha),
        np.stack([scores(p, prior) for p in predictions]),
    )
    for index, threshold in enumerate(thresholds[:3]):
        exact = np.quantile(r[tops == index], 1 - alpha)
        assert threshold / (1 - threshold) == pytest.approx(exact / (1 - exact), rel=0.01)
        assert alpha <= np.mean(r[tops == index] >= threshold) < alpha + 0.01
    assert thresholds[3] == 0


def test_confidence_ranks_the_pixels_where_the_prior_is_zero():
    prediction = {"top": np.zeros((1, 4), np.uint8), "confidence": np.float32([[0.5, 0.9, 0.6, 0.8]])}
    prior = np.zeros((2, *GRID), np.float32)
    easy = Separation(prior, class_thresholds([prediction], prior, 2, 0.4))(prediction)["label"] == 0
    assert easy.tolist() == [[False, True, False, True]]


@pytest.mark.parametrize(("alpha", "confidence"), [(1.0, [0.5, 0.7, 0.9]), (0.5, [1.0, 1.0, 1.0])])
def test_all_are_easy_at_alpha_one_or_in_a_tie(alpha, confidence):
    prediction = {"top": np.zeros((1, 3), np.uint8), "confidence": np.float32([confidence])}
    assert not Separation(None, class_thresholds([prediction], None, 2, alpha))(prediction)["label"].any()
