"""Self-training on drawn street scenes, 32 of 512 labelled. Nothing is downloaded.

python main.py --config=configs/scenes_spns.py
"""

from ml_collections import ConfigDict

from semseg_jax.config import defaults


def get_config() -> ConfigDict:
    config = defaults()
    config.method.name = "spns"
    config.data.update(name="scenes", labeled_fraction=1 / 16, crop_size=(65, 97), scale_range=(0.8, 1.3))
    config.model.update(backbone="resnet10_slim", head="deeplabv3", head_width=32, dropout=0.1)
    config.train.update(steps=1000, batch_size=4, log_every=100, evaluations=1)
    config.optimizer.update(name="adamw", learning_rate=1e-2, weight_decay=0.01, warmup=0.05)
    config.loss.class_balance = 0.3
    config.spns.update(rounds=1, scales=(1.0, 1.5), dropout=0.05, tau_p=0.45, class_balance=0.15)
    return config
