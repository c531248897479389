"""Label-to-image synthesis on CamVid at 128x128, sized for a CPU.

python main.py --config=configs/camvid_synthesis.py --config.data.root=~/data/CamVid
"""

from ml_collections import ConfigDict

from semseg_jax.config import defaults


def get_config() -> ConfigDict:
    config = defaults()
    config.method.name = "slnp_gan"
    config.data.update(name="camvid", eval_split="test", crop_size=(128, 128), scale_range=(1.0, 1.2))
    config.train.update(steps=13_000, batch_size=2, log_every=500, evaluations=4)
    config.optimizer.update(name="amm_damped", learning_rate=1e-3, momentum=0.0, amm_momentum=0.5)
    config.slnp_gan.discriminator_optimizer.update(momentum=0.0, amm_momentum=0.5)
    config.slnp_gan.update(width=16, global_blocks=3, local_blocks=2, instances=12, discriminator_width=24)
    # The paper's losses alone need far more steps than a CPU has time for. The backbone serves the perceptual loss.
    config.slnp_gan.update(w_pixels=5.0, w_perceptual=40.0)
    config.model.backbone = "resnet18"
    config.loss.class_balance = 0.5
    return config
