"""Domain adaptation on drawn street scenes, from 256 by day to 256 others at dusk. Nothing is downloaded.

python main.py --config=configs/scenes_adaptation.py
"""

from ml_collections import ConfigDict

from semseg_jax.config import defaults


def get_config() -> ConfigDict:
    config = defaults()
    config.method.name = "multilevel_adaptation"
    config.data.update(name="scenes", look="day", labeled_fraction=1 / 2, crop_size=(65, 97), scale_range=(0.8, 1.3))
    config.target.update(name="scenes", look="dusk")
    config.model.update(backbone="resnet10_slim", head="encoder_decoder", output_stride=16)
    config.train.update(steps=1000, batch_size=4, log_every=200, evaluations=1)
    config.optimizer.update(name="adamw", learning_rate=1e-2, weight_decay=0.01, warmup=0.05)
    config.loss.class_balance = 0.3
    config.multilevel_adaptation.update(discriminator_width=16, w_confidence=1.5, class_balance=0.3)
    return config
