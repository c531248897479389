import contextlib
import shutil

import numpy as np
import pytest

from semseg_jax.data.dataset import prepare
from semseg_jax.data.domains import Domains
from semseg_jax.data.examples import FileExample
from semseg_jax.data.inference import check_values
from semseg_jax.data.settings import DataSettings
from semseg_jax.data.survey import summarize
from semseg_jax.errors import UserError
from tests.fixtures import VOC_PALETTE, make_folder, save, scene


def load(root, seed=0, **settings):
    folders = {"images": root / "images", "masks": root / "masks"} | settings
    folders = {key: str(value) if hasattr(value, "exists") else value for key, value in folders.items()}
    return prepare(Domains(DataSettings("folder", **folders)), seed, with_unlabeled=True)


def names(dataset, role):
    return {example.name for example in dataset[role]}


@pytest.mark.parametrize(
    ("values", "settings", "classes", "labels"),
    [
        ((0, 1, 2), {}, (0, 1, 2), (0, 1, 2)),
        ((0, 1, 255), {}, (0, 1), (0, 1, 255)),
        ((0, 255, 0), {}, (0, 255), (0, 1, 0)),
        ((0, 255, 0), {"classes": "ground,sky"}, (0, 255), (0, 1, 0)),
        ((0, 128, 255), {}, (0, 128, 255), (0, 1, 2)),
        ((0, 128, 255), {"ignore": (255,)}, (0, 128), (0, 1, 255)),
        ((0, 3, 7), {}, (0, 3, 7), (0, 1, 2)),
        ((0, 3, 7), {"ignore": (7,), "classes": "a,b,c,d"}, (0, 1, 2, 3), (0, 3, 255)),
        ((0, 1, 2), {"ignore": (0,), "classes": "a,b"}, (1, 2), (255, 0, 1)),
        ((0, 1000, 65535), {}, (0, 1000, 65535), (0, 1, 2)),
    ],
)
def test_classes_are_read_off_the_masks(tmp_path, values, settings, classes, labels):
    make_folder(tmp_path, values=values)
    found = load(tmp_path, **settings).classes
    assert found.values == classes
    assert tuple(found.encode(np.array(values), "mask")) == labels
    written = np.asarray(found.to_image(np.arange(len(classes), dtype=np.uint8)[None]))
    assert tuple(written[0]) == classes


def test_palette_masks_keep_their_colours(tmp_path):
    make_folder(tmp_path, values=(0, 20, 255), palette=VOC_PALETTE)
    classes = load(tmp_path).classes
    assert (classes.values, classes.colors, classes.ignore) == ((0, 20), ((0, 0, 0), (0, 64, 128)), (255,))


@pytest.mark.parametrize(
    ("mask", "palette", "message"),
    [
        (np.arange(43 * 64).reshape(43, 64) % 200, None, "soft edges"),
        (255 * (scene(0)[1] == 1), None, "255 looks like a class"),
        (scene(0)[1], VOC_PALETTE[3:], "one palette"),
    ],
)
def test_ambiguous_masks_are_refused(tmp_path, mask, palette, message):
    make_folder(tmp_path, palette=VOC_PALETTE)
    save(tmp_path / "masks/0.png", mask.astype(np.uint8), palette)
    with pytest.raises(UserError, match=message):
        load(tmp_path)


def test_roles_do_not_overlap_and_validation_does_not_follow_the_seed(tmp_path):
    make_folder(tmp_path, labeled=10, unlabeled=2)
    first, second = (load(tmp_path, seed, labeled_fraction=0.49) for seed in (0, 2))
    assert [len(first[role]) for role in ("labeled", "unlabeled", "val")] == [3, 7, 2]
    assert len(names(first, "labeled") | names(first, "unlabeled") | names(first, "val")) == 12
    assert names(first, "val") == names(second, "val")
    assert names(first, "labeled") != names(second, "labeled")
    assert names(first, "labeled") < names(load(tmp_path, labeled_fraction=0.75), "labeled")
    assert len(load(tmp_path, labeled_fraction=0.001)["labeled"]) == 1


def test_a_list_wins_over_the_fraction(tmp_path):
    make_folder(tmp_path)
    make_folder(tmp_path / "val", labeled=9, unlabeled=0)
    for seed in range(8):
        (tmp_path / f"val/images/{seed}.png").unlink(), (tmp_path / f"val/masks/{seed}.png").unlink()
    (tmp_path / "list.txt").write_text("1\n3\n")
    val = {"val_images": tmp_path / "val/images", "val_masks": tmp_path / "val/masks"}
    dataset = load(tmp_path, labeled_fraction=0.2, labeled_list=tmp_path / "list.txt", **val)
    assert (names(dataset, "labeled"), names(dataset, "val")) == ({"1", "3"}, {"8"})


def test_copies_of_validation_images_are_not_trained_on(tmp_path):
    make_folder(tmp_path)
    shutil.copytree(tmp_path / "images", tmp_path / "everything")
    dataset = load(tmp_path, unlabeled=tmp_path / "everything")
    trained_on = {example.image().tobytes() for example in dataset["labeled"] + dataset["unlabeled"]}
    assert len(trained_on) == 7
    assert dataset["val"][0].image().tobytes() not in trained_on


def test_masks_inside_the_image_folder_are_not_images(tmp_path):
    make_folder(tmp_path)
    dataset = load(tmp_path, masks=(tmp_path / "masks").rename(tmp_path / "images/masks"))
    assert names(dataset, "unlabeled") == {"5", "6", "7"}


def test_a_mask_without_an_image_is_refused(tmp_path):
    make_folder(tmp_path)
    (tmp_path / "masks/2.png").rename(tmp_path / "masks/two.png")
    with pytest.raises(UserError, match=r"no image for .*two\.png"):
        load(tmp_path)


@pytest.mark.parametrize(("values", "stray"), [((0, 255, 0), 1), ((0, 255, 0), 254), ((0, 255, 128), 130)])
def test_a_stray_pixel_never_turns_a_white_class_into_ignored_pixels(tmp_path, values, stray):
    make_folder(tmp_path, values=values)
    mask = np.array(values, np.uint8)[scene(3)[1]]
    mask[0, 0] = stray
    save(tmp_path / "masks/3.png", mask)
    with pytest.raises(UserError, match=r"255 looks like a class.*3\.png has"):
        load(tmp_path)


def test_too_few_names_for_the_levels(tmp_path):
    make_folder(tmp_path, values=(0, 255, 0))
    with pytest.raises(UserError, match="the background too"):
        load(tmp_path, classes="cell")


def test_listed_images_are_not_held_out(tmp_path):
    make_folder(tmp_path)
    for spare in "01234":
        (tmp_path / "list.txt").write_text("\n".join(set("01234") - {spare}))
        assert names(load(tmp_path, labeled_list=tmp_path / "list.txt"), "val") == {spare}


def test_our_own_output_is_not_taken_for_photos(tmp_path):
    make_folder(tmp_path)
    for picture, record in (("out/masks/0.png", "out/prediction.json"), ("run/pictures/0.png", "run/run.json")):
        save(tmp_path / "images" / picture, scene(0)[1])
        (tmp_path / "images" / record).write_text("{}")
    assert names(load(tmp_path), "unlabeled") == {"5", "6", "7"}


def test_a_renumbered_palette_does_not_pass_for_the_models(tmp_path):
    make_folder(tmp_path, palette=VOC_PALETTE)
    classes, labels = load(tmp_path).classes, scene(0)[1]
    for name, values, palette in (
        ("same", labels, VOC_PALETTE),
        ("other", 2 - labels, np.reshape(VOC_PALETTE, (-1, 3))[2::-1].ravel().tolist()),
    ):
        path = save(tmp_path / f"{name}.png", values, palette)
        with pytest.raises(UserError, match="renumbered") if name == "other" else contextlib.nullcontext():
            check_values([summarize(FileExample(name, path, path))], classes, "masks")
