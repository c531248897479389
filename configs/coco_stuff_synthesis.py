"""Paper E on COCO-Stuff, at 256x256. The paper gives no run length; this is about 50 epochs.

python main.py --config=configs/coco_stuff_synthesis.py --workdir=runs/coco_stuff --config.data.root=~/data
python main.py evaluate --workdir=runs/coco_stuff --inception=fid --segmenter=runs/a_segmenter
"""

from ml_collections import ConfigDict

from semseg_jax.config import defaults


def get_config() -> ConfigDict:
    config = defaults()
    config.method.name = "slnp_gan"
    config.data.update(name="coco_stuff", crop_size=(256, 256), scale_range=(286 / 256, 286 / 256))
    config.train.update(steps=370_000, batch_size=16)
    config.optimizer.update(name="amm_damped", learning_rate=1e-4)
    return config
