"""The best that we get from few labels on CamVid, on a CPU. docs/results.md scores it on a fixed list of 12.

python main.py --config=configs/camvid_few_labels.py --config.data.root=~/data/CamVid
"""

from ml_collections import ConfigDict

from semseg_jax.config import defaults


def get_config() -> ConfigDict:
    config = defaults()
    config.method.name = "weak_to_strong"
    config.data.update(name="camvid", labeled_fraction=1 / 30, eval_split="test", long_side=728, crop_size=(224, 224))
    config.model.update(backbone="dinov2_small", frozen=True, head="guided", head_width=128)
    config.train.update(steps=600, batch_size=4, feature_scales=(1.0,), feature_views=355, evaluations=1, log_every=200)
    config.optimizer.update(name="adamw", learning_rate=4e-3, weight_decay=0.01, warmup=0.05)
    config.loss.class_balance = 0.5
    return config
