"""The shipped configs, from start to results.json."""

import json
import subprocess

import pytest

from tests.fixtures import MAIN, ROOT, flags, make_cityscapes, make_voc, results, tiny

FEW_STEPS = flags(model__weights="none", train__steps=2, train__batch_size=2, train__evaluations=1)


@pytest.mark.parametrize(
    ("config", "make", "classes"),
    [("voc_encoder_decoder", make_voc, 21), ("cityscapes_encoder_decoder", make_cityscapes, 19)],
)
def test_on_a_small_network(cli, tmp_path, config, make, classes):
    head = {"voc_encoder_decoder": "encoder_decoder", "cityscapes_encoder_decoder": "deeplabv3"}[config]
    command = tiny(config, data__root=make(tmp_path), data__long_side=0, model__head=head, model__head_width=16)
    assert cli(*command, "--workdir", tmp_path / "run")[0] == 0
    assert len(results(tmp_path / "run")["per_class_iou"]) == classes


def train(config, workdir, *arguments):
    """In a process of its own, which gives the memory back."""
    subprocess.run([*MAIN, f"--config={ROOT}/configs/{config}.py", f"--workdir={workdir}", *arguments], check=True)
    return results(workdir)


@pytest.mark.full
def test_voc_semi_on_real_files(real_data, tmp_path):
    final = train("voc_semi", tmp_path, *FEW_STEPS, *flags(data__root=real_data / "samples/VOC2012"))
    assert (final["images"], len(final["per_class_iou"])) == (2, 21)
    files = json.loads((tmp_path / "run.json").read_text())["files"]
    assert (len(files["labeled"]), len(files["unlabeled"])) == (1, 7)


@pytest.mark.full
def test_cityscapes_semi_at_full_size(tmp_path):
    root = make_cityscapes(tmp_path)
    final = train("cityscapes_semi", tmp_path / "run", *FEW_STEPS, *flags(data__root=root, train__batch_size=1))
    assert (final["images"], len(final["per_class_iou"])) == (1, 19)


@pytest.mark.full
def test_camvid_semi_learns_from_hub_weights(real_data, tmp_path):
    data = flags(data__root=real_data / "camvid", data__labeled_list=real_data / "camvid/lists/labeled_46.txt")
    final = train("camvid_semi", tmp_path, *data, *flags(train__steps=60, train__evaluations=1))
    assert (final["split"], final["images"]) == ("test", 233)
    assert final["miou"] > 25


@pytest.mark.full
def test_the_notebook_runs_the_demo(tmp_path, monkeypatch):
    cells = json.loads((ROOT / "experiments/colab.ipynb").read_text())["cells"]
    commands = [line.split() for cell in cells for line in cell["source"] if line.startswith("!semseg-jax")]
    monkeypatch.chdir(tmp_path)
    for command in commands:
        subprocess.run([*MAIN, *command[1:]], check=True)
    assert results(tmp_path / "runs/demo")["miou"] > 55
