"""Label-to-image synthesis on CamVid at 128x128, sized for a CPU.

python main.py --config=configs/camvid_synthesis.py --config.data.root=~/data/CamVid
"""

from ml_collections import ConfigDict

from semseg_jax.config import defaults


def get_config() -> ConfigDict:
    config = defaults()
    config.method.name = "slnp_gan"
    config.data.update(name="camvid", eval_split="test", crop_size=(128, 128), scale_range=(1.0, 1.2))
    config.train.update(steps=5000, batch_size=2, log_every=250, evaluations=5)
    config.optimizer.update(name="amm_damped", learning_rate=4e-4, momentum=0.5)
    config.slnp_gan.update(width=16, global_blocks=3, local_blocks=2, instances=12, discriminator_width=24)
    config.slnp_gan.discriminator_optimizer.update(momentum=0.5)
    return config
