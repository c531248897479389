"""Street scenes drawn from a seed: the data set that ships with the library.

The pixels are frozen by a checksum, so they must not depend on the machine or the NumPy version. The code in this
package therefore draws only from `RandomState.random_sample` and uses only exactly rounded arithmetic: no
transcendental functions, no matrix products and no floating-point reductions.
"""

from semseg_jax.data.scenes.canvas import SIZE
from semseg_jax.data.scenes.looks import LOOKS, Scene, draw
from semseg_jax.data.scenes.street import COLORS, NAMES

__all__ = ["COLORS", "LOOKS", "NAMES", "SIZE", "Scene", "draw"]
