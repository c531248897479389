"""python main.py --config=configs/voc_semi.py --workdir=runs/voc. See `python main.py --help`."""

import sys

from semseg_jax.cli import main

if __name__ == "__main__":
    sys.exit(main())
