"""The commands from end to end, on one small run."""

import dataclasses
import html.parser
import json
import shutil

import jax
import numpy as np
import pytest
from PIL import Image

import semseg_jax
from semseg_jax.cli import main
from semseg_jax.data.classes import Classes
from semseg_jax.errors import UserError
from semseg_jax.evaluation.predictor import extend
from semseg_jax.storage import read_json
from tests.fixtures import contents, make_folder, metrics, results, save, scene, tiny

VALUES = np.array([0, 128, 255])
OTHER = "<blink>&other"


def command(root, **overrides):
    own = {"data__images": root / "images", "data__masks": root / "masks", "data__long_side": 0}
    own |= {"data__classes": f"{OTHER},[red]$\\sky$,road", "train__steps": 60, "optimizer__learning_rate": 5e-3}
    return tiny("folder", **own | overrides)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    root = tmp_path_factory.mktemp("trained")
    make_folder(root, labeled=10, values=VALUES)
    assert main([*command(root), f"--workdir={root / 'run'}"]) == 0
    return root


def test_the_work_directory(trained):
    run, final = trained / "run", results(trained / "run")
    assert (final["split"], final["images"], list(final["stages"])) == ("val", 2, ["main"])
    assert list(final["per_class_iou"]) == [OTHER, "[red]$\\sky$", "road"]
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


def test_predict_goes_on_where_it_stopped_and_adds_confidence(cli, trained, tmp_path):
    command = ["predict", "--workdir", trained / "run", "--images", trained / "images", "--output", tmp_path]
    assert "Wrote 13" in cli(*command)[1]
    whole = contents(tmp_path)
    (tmp_path / "masks/3.png").unlink(), (tmp_path / "overlays/4.jpg").unlink()
    status, printed = cli(*command)
    assert (status, "Wrote 2 " in printed, "beside 11" in printed, contents(tmp_path)) == (0, True, True, whole)
    assert cli(*command, "--confidence")[0] == 0
    predictor = semseg_jax.load(trained / "run").predictor
    logits = predictor.segmenter.logits(predictor.variables, extend(scene(3)[0], (64, 64))[None])[0, :43]
    expected = 255 * jax.nn.softmax(logits).max(-1)
    assert np.abs(np.asarray(Image.open(tmp_path / "confidence/3.png")) - expected).mean() < 1


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text.append(data)


def test_the_report_is_self_contained_and_names_stay_text(trained):
    page, images = Page(trained / "run/report.html"), read_json(trained / "run/image_scores.json")["per_image"]
    sources = [value for _, attributes in page.tags for key, value in attributes.items() if key in ("src", "href")]
    assert [source[:11] for source in sources] == ["data:image/"] * 9  # four panels of two images, and the curves
    assert not {"script", "blink"} & {tag for tag, _ in page.tags}
    assert {OTHER, "[red]$\\sky$", f"{results(trained / 'run')['miou']:.1f} mIoU"} <= set(page.text)
    worst, best = sorted(images, key=lambda image: image["miou"])
    headings = [page.text[i - 1] for i, text in enumerate(page.text) if text.startswith(": ") and "mIoU" in text]
    assert headings == [worst["name"], best["name"]]


def test_a_baseline_has_the_same_images_and_is_compared(cli, trained, tmp_path):
    run = shutil.copytree(trained / "run", tmp_path / "run")
    status, printed = cli(*command(trained), "--workdir", run, "--baseline")
    gain = f"{results(run)['miou'] - results(run / 'baseline')['miou']:+.1f} mIoU"
    assert (status, gain in printed, gain in (run / "report.html").read_text()) == (0, True, True)
    own, baseline = (read_json(folder / "run.json")["files"] for folder in (run, run / "baseline"))
    assert (baseline, len(metrics(run / "baseline"))) == (own | {"unlabeled": {}}, 60)
    status, printed = cli("compare", run / "baseline", run)
    assert (status, gain in printed, "cannot tell" in printed) == (0, True, True)
    assert cli("compare", run, tmp_path)[0] == cli(*command(trained, method__name="supervised"), "--baseline")[0] == 2


def test_suggestions_are_unlabelled_images_with_drafts(cli, trained, tmp_path):
    command = ["suggest", "--workdir", trained / "run", "--count", 2, "--output", tmp_path / "next"]
    assert cli(*command)[0] == 0
    chosen = read_json(tmp_path / "next/suggestions.json")
    assert len({one["name"] for one in chosen} & {"10", "11", "12"}) == 2
    assert chosen[0]["uncertainty"] >= chosen[1]["uncertainty"] > 0
    for name in (f"{one['name']}.png" for one in chosen):
        assert (tmp_path / "next/images" / name).read_bytes() == (trained / "images" / name).read_bytes()
        expected = VALUES[semseg_jax.load(trained / "run").predict(scene(int(name[:2]))[0])]
        np.testing.assert_array_equal(Image.open(tmp_path / "next/masks" / name), expected)
    assert "corrected drafts" in cli(*command)[1]
    shutil.copytree(trained / "images", tmp_path / "card"), save(tmp_path / "card/0.png", scene(40)[0])
    for folder, names in (
        (trained / "images", {"10", "11", "12"}),
        (tmp_path / "card", {"card/0", "card/10", "card/11", "card/12"}),
    ):
        output = tmp_path / f"from {folder.name}"
        assert cli(*command[:3], "--images", folder, "--output", output)[0] == 0
        assert {one["name"] for one in read_json(output / "suggestions.json")} == names


def test_evaluate_says_when_the_model_has_learned_the_images(cli, trained):
    folders = "--images", trained / "images", "--masks", trained / "masks"
    assert "learned from 8 of these 10" in cli("evaluate", "--workdir", trained / "run", *folders)[1]


def test_a_new_run_starts_from_the_model_and_is_not_scored_on_what_that_learned(cli, trained, tmp_path):
    data = make_folder(tmp_path, labeled=13, unlabeled=0, values=VALUES)
    for name in range(13):  # Under other names, a fresh split would hold out other images.
        for kind in ("images", "masks"):
            (tmp_path / kind / f"{name}.png").rename(tmp_path / kind / f"n{name}.png")
    again = {"model__weights": trained / "run", "train__steps": 1, "optimizer__learning_rate": 1e-9}
    again |= {"data__classes": f"{OTHER}=0,new=64,sky=128,road=255", "method__name": "supervised"}
    status, printed = cli(*command(tmp_path, **data, **again), "--workdir", tmp_path / "run")
    assert (status, "new: new, sky." in printed) == (0, True)
    assert results(tmp_path / "run")["per_class_iou"]["road"] > 50
    learned = {f"train/n{key[6:]}" for key in read_json(trained / "run/run.json")["files"]["labeled"]}
    assert learned.isdisjoint(read_json(tmp_path / "run/run.json")["files"]["val"])
    assert '--config.model.head="deeplabv2"' in cli("check", *command(tmp_path, **again, model__head="dpt"))[1]
    assert "no trained model" in cli("check", *command(tmp_path, model__weights=trained / "rnu"))[1]


def test_export_finds_a_photo_of_the_run(cli, trained, tmp_path):
    status, printed = cli("export", "--workdir", trained / "run", "--output", tmp_path / "model.stablehlo")
    assert (status, "on a photo" in printed, (tmp_path / "model.stablehlo").exists()) == (0, True, True)


def test_check_names_every_fault_at_once_and_draws_the_masks(cli, tmp_path):
    check = ["check", *tiny("folder", **make_folder(tmp_path)), "--workdir", tmp_path / "run"]
    status, printed = cli(*check)
    assert (status, "4 labeled, 3 unlabeled, 1 val" in printed) == (0, True)
    assert np.asarray(Image.open(tmp_path / "run/contact_sheet.png"))[60:200, 8:264].std() > 20
    (
        (tmp_path / "images/7.png").write_text("no photo"),
        shutil.copy(tmp_path / "images/6.png", tmp_path / "images/x.png"),
    )
    status, printed = cli(*check)
    assert (status, "7.png cannot be read" in printed, "(6, x)" in printed) == (1, True, True)
    (tmp_path / "masks/1.png").write_text("no mask"), save(tmp_path / "masks/lost.png", scene(0)[1])
    status, printed = cli(*check)
    assert (status, [w for w in ("1.png cannot", "lost.png", "7.png", "class_2") if w not in printed]) == (2, [])
