"""Label-to-image synthesis on drawn street scenes at 64x96. Nothing is downloaded.

python main.py --config=configs/scenes_synthesis.py
"""

from ml_collections import ConfigDict

from semseg_jax.config import defaults


def get_config() -> ConfigDict:
    config = defaults()
    config.method.name = "slnp_gan"
    config.data.update(name="scenes", crop_size=(64, 96), scale_range=(1.0, 1.2))
    config.train.update(steps=3000, batch_size=2, log_every=200, evaluations=2)
    config.optimizer.update(name="amm_damped", learning_rate=1e-3, momentum=0.0, amm_momentum=0.5)
    config.slnp_gan.discriminator_optimizer.update(momentum=0.0, amm_momentum=0.5)
    config.slnp_gan.update(width=12, global_blocks=2, local_blocks=1, instances=16, discriminator_width=12)
    config.slnp_gan.w_pixels = 20.0
    return config
