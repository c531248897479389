"""The commands from end to end, on one small run."""

import dataclasses
import json
import shutil

import numpy as np
import pytest
from PIL import Image

import semseg_jax
from semseg_jax.cli import main
from semseg_jax.data.classes import Classes
from semseg_jax.errors import UserError
from tests.fixtures import contents, make_folder, metrics, results, save, scene, tiny

VALUES = np.array([0, 128, 255])


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    root = tmp_path_factory.mktemp("trained")
    data = make_folder(root, labeled=10, values=VALUES)
    command = tiny(
        "folder",
        **data,
        data__long_side=0,
        data__classes="other,[red]$\\sky$,road",
        train__steps=60,
        optimizer__learning_rate=5e-3,
    )
    assert main([*command, f"--workdir={root / 'run'}"]) == 0
    return root


def test_the_work_directory(trained):
    run, final = trained / "run", results(trained / "run")
    assert (final["split"], final["images"], list(final["stages"])) == ("val", 2, ["main"])
    assert list(final["per_class_iou"]) == ["other", "[red]$\\sky$", "road"]
    assert final["miou"] == metrics(run)[-1]["val_miou"] > 50
    assert [(line["stage"], line["step"]) for line in metrics(run)] == [("main", step) for step in range(1, 61)]
    assert all(line["step_seconds"] > 0 for line in metrics(run))
    assert metrics(run)[0]["loss_d"] == pytest.approx(np.log(2), abs=0.02)
    assert "auto" not in (run / "config.json").read_text().replace(str(trained), "")
    for pattern in ("tensorboard/main/events.*", "pictures/main_000060.png", "checkpoints/main/60", "parameters.txt"):
        assert list(run.glob(pattern)), pattern


def test_evaluate_repeats_the_score_and_changes_nothing(cli, trained, tmp_path):
    before = contents(trained)
    status, printed = cli("evaluate", "--workdir", trained / "run", "--output", tmp_path / "scores.json")
    assert status == 0
    assert "[red]$\\sky$" in printed
    assert json.loads((tmp_path / "scores.json").read_text()) == results(trained / "run")["stages"]["main"]
    assert cli("evaluate", "--workdir", trained / "run", "--output", trained / "run/results.json")[0] == 2
    assert contents(trained) == before


def test_predictions_are_masks_in_the_users_own_values(cli, trained, tmp_path):
    photos = {"a.png": scene(20)[0], "deep/b c.bmp": scene(21)[0][:30, :41]}
    for name, image in photos.items():
        save(tmp_path / "new" / name, image)
    model = shutil.copytree(trained / "run/model", tmp_path / "deployed")
    assert cli("predict", "--workdir", model, "--images", tmp_path / "new", "--output", tmp_path / "out")[0] == 0
    for name, image in photos.items():
        mask = Image.open((tmp_path / "out/masks" / name).with_suffix(".png"))
        assert mask.mode == "L"
        np.testing.assert_array_equal(mask, VALUES[semseg_jax.load(model).predict(image)])
        assert Image.open((tmp_path / "out/overlays" / name).with_suffix(".jpg")).size == mask.size
    status, printed = cli(
        "evaluate", "--workdir", model, "--images", tmp_path / "new", "--masks", tmp_path / "out/masks"
    )
    assert (status, "mIoU 100.0" in printed) == (0, True)


def test_predict_goes_on_past_a_bad_file_and_keeps_namesakes_apart(cli, trained, tmp_path):
    save(tmp_path / "a.png", scene(0)[0]), save(tmp_path / "a.jpg", scene(1)[0])
    (tmp_path / "0.jpg").write_text("not a photo")
    for _ in range(2):  # The second time, the results lie inside the input folder and must not be read.
        status, printed = cli(
            "predict", "--workdir", trained / "run", "--images", tmp_path, "--output", tmp_path / "out"
        )
        assert (status, "0.jpg" in printed) == (1, True)
        assert sorted(path.name for path in (tmp_path / "out/masks").iterdir()) == ["a.jpg.png", "a.png.png"]


def test_predict_never_overwrites_labels_or_another_models_results(cli, trained, tmp_path):
    command = ["predict", "--workdir", trained / "run", "--images", trained / "images/0.png"]
    assert cli(*command, "--output", tmp_path)[0] == 0
    before = contents(trained), contents(tmp_path)
    for arguments in (["--output", trained], ["--output", tmp_path, "--flip"]):
        status, printed = cli(*command, *arguments)
        assert (status, "another --output" in printed) == (2, True)
    assert (contents(trained), contents(tmp_path)) == before


def test_predict_never_overwrites_a_mask_that_was_corrected(cli, trained, tmp_path):
    command = ["predict", "--workdir", trained / "run", "--images", trained / "images/0.png", "--output", tmp_path]
    assert cli(*command)[0] == 0
    corrected = save(tmp_path / "masks/0.png", VALUES[scene(0)[1]].astype(np.uint8)).read_bytes()
    status, printed = cli(*command)
    assert (status, "0.png" in printed) == (1, True)
    assert (tmp_path / "masks/0.png").read_bytes() == corrected


def test_predict_keeps_the_mask_of_another_image_with_the_same_name(cli, trained, tmp_path):
    for seed, status in ((0, 0), (1, 1)):
        image = save(tmp_path / f"day{seed}/a.png", scene(seed)[0])
        assert (
            cli("predict", "--workdir", trained / "run", "--images", image, "--output", tmp_path / "out")[0] == status
        )


def test_evaluate_refuses_white_objects_for_a_model_that_ignores_white(cli, trained, tmp_path):
    model = semseg_jax.load(trained / "run")
    dataclasses.replace(model, classes=Classes.indexed("abc", model.classes.colors)).saved().write(tmp_path / "model")
    make_folder(tmp_path, values=(0, 255, 0))
    status, printed = cli(
        "evaluate", "--workdir", tmp_path, "--images", tmp_path / "images", "--masks", tmp_path / "masks"
    )
    assert (status, "ignores 255" in printed) == (2, True)


def test_load(trained, tmp_path):
    model = semseg_jax.load(str(trained / "run"))
    mask = model.predict(scene(30)[0][::-1])
    assert (mask.shape, mask.dtype, model.class_names[2]) == ((43, 64), np.uint8, "road")
    with pytest.raises(ValueError, match="uint8"):
        model.predict(scene(30)[0] / 255)
    with pytest.raises(UserError, match="no trained model"):
        semseg_jax.load(tmp_path)
    (tmp_path / "model.json").write_text('{"format": 99}')
    with pytest.raises(UserError, match="Upgrade"):
        semseg_jax.load(tmp_path)


def test_check(cli, tmp_path):
    status, printed = cli("check", *tiny("folder", **make_folder(tmp_path)))
    assert (status, "4 labeled, 3 unlabeled, 1 val" in printed) == (0, True)
