"""What the tests on small folders start from."""

from ml_collections import ConfigDict

from semseg_jax.config import defaults


def get_config() -> ConfigDict:
    config = defaults()
    config.method.name = "adversarial"
    config.data.update(name="folder", long_side=480, crop_size=(193, 193), scale_range=(0.75, 1.5))
    config.model.update(backbone="resnet18", head="encoder_decoder", output_stride=16)
    config.train.update(steps=1000, batch_size=4, evaluations=4)
    config.optimizer.update(name="adamw", learning_rate=2e-3, weight_decay=0.01, warmup=0.05)
    config.loss.class_balance = 0.5
    config.adversarial.update(discriminator_width=32, w_adv=0.01)
    return config
