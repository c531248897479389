"""Weak-to-strong training on drawn street scenes, 32 of 512 labelled. Nothing is downloaded.

python main.py --config=configs/scenes_weak_to_strong.py
"""

from ml_collections import ConfigDict

from semseg_jax.config import defaults


def get_config() -> ConfigDict:
    config = defaults()
    config.method.name = "weak_to_strong"
    config.data.update(name="scenes", labeled_fraction=1 / 16, crop_size=(65, 97), scale_range=(0.8, 1.3))
    config.model.update(backbone="resnet10_slim", head="encoder_decoder", output_stride=16)
    config.train.update(steps=2000, batch_size=4, log_every=200, evaluations=1)
    config.optimizer.update(name="adamw", learning_rate=1e-2, weight_decay=0.01, warmup=0.05)
    config.loss.class_balance = 0.3
    config.weak_to_strong.update(start=0.4, ema_decay=0.99, threshold=0.8, class_balance=0.3)
    return config
