import numpy as np
import pytest

from semseg_jax.errors import UserError
from semseg_jax.evaluation.frechet import Inception
from semseg_jax.models import inception
from tests.references import inception_features as reference


@pytest.fixture(scope="module")
def tensors():
    return reference.seeded_tensors(reference.stored_shapes())


def assert_matches(network, name):
    with np.load(reference.STORED) as stored:
        expected = stored[name]
    found = np.stack(list(network.features(reference.images())))
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4 * expected.max())


@pytest.mark.parametrize("variant", ["torchvision", "2015"])
def test_features_match_pytorch_under_seeded_weights(tensors, variant):
    assert_matches(Inception(inception.fold(tensors, "", ""), variant == "2015", ""), variant)


@pytest.mark.full
def test_features_match_timm():
    network = Inception.load(reference.HUB_NAME, "weights")
    assert network.score_name == "inception_distance"
    assert_matches(network, "timm")


@pytest.mark.parametrize(
    ("name", "tensor", "fault"),
    [
        ("Mixed_7c.branch_pool.bn.running_var", None, "is missing"),
        ("Mixed_6b.branch7x7_2.conv.weight", np.zeros((128, 128, 7, 1)), "has another shape"),
        ("Conv2d_1a_3x3.bn.bias", np.zeros(1), "has another shape"),
        ("Conv2d_1a_3x3.bn.weight", np.full(32, np.nan), "is not finite"),
    ],
)
def test_a_bad_tensor_is_named(tensors, name, tensor, fault):
    changed = {key: value for key, value in (tensors | {name: tensor}).items() if value is not None}
    with pytest.raises(UserError, match=rf"^weights=x is not Inception-v3 .*: {name} {fault}.* Do this\.$"):
        inception.fold(changed, "weights=x", "Do this.")
