"""A frozen DINOv2-small under a light head, on 12 of CamVid's labels: the most mask for a minute of a CPU.

python main.py --config=configs/camvid_one_minute.py --config.data.root=~/data/CamVid
"""

from ml_collections import ConfigDict

from semseg_jax.config import defaults


def get_config() -> ConfigDict:
    config = defaults()
    config.data.update(name="camvid", labeled_fraction=1 / 30, eval_split="test")
    config.data.update(long_side=616, crop_size=(112, 112), focus=0.7)
    config.model.update(backbone="dinov2_small", frozen=True, head="guided", head_width=128)
    config.train.update(steps=450, batch_size=8, evaluations=1)
    config.optimizer.update(name="adamw", learning_rate=8e-3, weight_decay=0.01, warmup=0.05)
    config.loss.update(class_balance=0.2, jaccard=1.0)
    return config
