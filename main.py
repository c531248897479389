"""python main.py --config=configs/voc_semi.py --workdir=runs/voc. See `python main.py --help`."""

from semseg_jax.cli import program

if __name__ == "__main__":
    program()
