"""`custom`'s recipe on 12 of CamVid's labels, with more detail, images and steps, sized for a CPU.

python main.py --config=configs/camvid_few_labels.py --config.data.root=~/data/CamVid
"""

from ml_collections import ConfigDict

from semseg_jax.config import defaults


def get_config() -> ConfigDict:
    config = defaults()
    config.method.name = "weak_to_strong"
    config.data.update(name="camvid", labeled_fraction=1 / 30, eval_split="test")
    config.data.update(long_side=728, crop_size=(168, 168), focus=0.7, max_unlabeled=240)
    config.model.update(backbone="dinov2_base", frozen=True, head="guided", head_width=128)
    config.train.update(steps=2000, batch_size=6, feature_scales=(1.0, 0.75), feature_views=240)
    config.train.update(log_every=200, evaluations=1)
    config.optimizer.update(name="adamw", learning_rate=5e-3, weight_decay=0.01, warmup=0.05)
    config.loss.update(class_balance=0.2, jaccard=1.0)
    config.weak_to_strong.update(strong_views=1, class_mix=True, dropout_exempt=0.0, cutmix=0.0)
    config.weak_to_strong.update(jitter=0.0, grey=0.0, blur=0.0)
    config.weak_to_strong.update(start=0.25, ema_decay=0.99, threshold=0.0, jaccard=1.0)
    return config
