import numpy as np

from semseg_jax.evaluation.suggestions import Judged, choose


def test_the_choice_is_uncertain_and_varied():
    judged = [
        Judged("sure", None, 0.01, np.array([0.0, 9.0])),
        Judged("twin", None, 0.49, np.array([1.0, 0.01])),
        Judged("most unsure", None, 0.5, np.array([1.0, 0.0])),
        Judged("another kind", None, 0.3, np.array([-1.0, 0.0])),
    ]
    assert [one.name for one in choose(judged, 9)] == ["most unsure", "another kind", "sure", "twin"]
