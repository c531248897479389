"""Self-training on CamVid, 1/8 labelled, sized for a CPU. docs/results.md scores it on a fixed list.

python main.py --config=configs/camvid_spns.py --config.data.root=~/data/CamVid
"""

from ml_collections import ConfigDict

from semseg_jax.config import defaults


def get_config() -> ConfigDict:
    config = defaults()
    config.method.name = "spns"
    config.data.update(name="camvid", labeled_fraction=1 / 8, eval_split="test")
    config.data.update(crop_size=(256, 256), scale_range=(0.75, 1.5))
    config.model.update(backbone="efficientnet_b0", head="nas_fpn", head_width=48, pyramid_cells=1, dropout=0.1)
    config.train.update(steps=800, batch_size=3, evaluations=1)
    config.optimizer.update(name="adamw", learning_rate=1e-3, head_multiplier=4.0, weight_decay=0.01, warmup=0.05)
    config.loss.class_balance = 0.5
    config.spns.update(rounds=1, scales=(1.0, 1.5), dropout=0.05, tau_p=0.45, class_balance=0.25)
    return config
