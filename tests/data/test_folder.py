"""Which of a folder's images are trained on, scored or left out."""

import shutil

import cv2
import pytest
from PIL import Image

from semseg_jax.data import scenes
from semseg_jax.errors import UserError
from tests.data.encoded import labelling, load
from tests.fixtures import make_folder, save, scene


def names(dataset, role):
    return {example.name for example in dataset[role]}


def test_roles_do_not_overlap_and_validation_does_not_follow_the_seed(tmp_path):
    make_folder(tmp_path, labeled=10, unlabeled=2)
    first, second = (load(tmp_path, seed, labeled_fraction=0.49) for seed in (0, 2))
    assert [len(first[role]) for role in ("labeled", "unlabeled", "val")] == [3, 7, 2]
    assert len(names(first, "labeled") | names(first, "unlabeled") | names(first, "val")) == 12
    assert names(first, "val") == names(second, "val")
    assert names(first, "labeled") != names(second, "labeled")
    assert names(first, "labeled") < names(load(tmp_path, labeled_fraction=0.75), "labeled")
    assert len(load(tmp_path, labeled_fraction=0.001)["labeled"]) == 1


def test_the_split_stays_put_when_masks_are_added_and_grows_only_by_new_ones(tmp_path):
    splits = []
    for labeled in (10, 14, 20, 60):
        make_folder(tmp_path, labeled, unlabeled=2)
        splits.append(load(tmp_path))
    first, second, third, outgrown = (names(dataset, "val") for dataset in splits)
    assert first == second == third < outgrown
    assert len(outgrown) == 12
    assert outgrown.isdisjoint(names(splits[2], "labeled"))


def test_a_list_wins_over_the_fraction(tmp_path):
    make_folder(tmp_path)
    make_folder(tmp_path / "val", labeled=9, unlabeled=0)
    for seed in range(8):
        (tmp_path / f"val/images/{seed}.png").unlink(), (tmp_path / f"val/masks/{seed}.png").unlink()
    (tmp_path / "list.txt").write_text("1\n3\n")
    val = {"val_images": tmp_path / "val/images", "val_masks": tmp_path / "val/masks"}
    dataset = load(tmp_path, labeled_fraction=0.2, labeled_list=tmp_path / "list.txt", **val)
    assert (names(dataset, "labeled"), names(dataset, "val")) == ({"1", "3"}, {"8"})


def test_listed_images_are_not_held_out(tmp_path):
    make_folder(tmp_path)
    for spare in "01234":
        (tmp_path / "list.txt").write_text("\n".join(set("01234") - {spare}))
        assert names(load(tmp_path, labeled_list=tmp_path / "list.txt"), "val") == {spare}


def test_copies_of_validation_images_are_reported_and_not_trained_on(tmp_path):
    make_folder(tmp_path)
    shutil.copytree(tmp_path / "images", tmp_path / "everything")
    dataset = load(tmp_path, unlabeled=tmp_path / "everything")
    trained_on = {example.image().tobytes() for example in dataset["labeled"] + dataset["unlabeled"]}
    assert len(trained_on) == 7
    assert dataset["val"][0].image().tobytes() not in trained_on
    assert "8 images are there more than once" in dataset.findings.notes[0]


def test_a_validation_image_that_was_saved_again_is_not_trained_on(tmp_path):
    for seed in range(5):
        save(tmp_path / f"images/{seed}.png", cv2.resize(scenes.draw(seed, "day").image, (640, 430)))
        save(tmp_path / f"masks/{seed}.png", labelling(seed).repeat(10, 0).repeat(10, 1))
    (name,) = names(load(tmp_path), "val")
    photo = Image.open(tmp_path / f"images/{name}.png")
    photo.resize((320, 215)).save(tmp_path / "images/small.jpg", quality=70)
    photo.transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(tmp_path / "images/mirrored.jpg")
    photo.save(tmp_path / "images/labelled.jpg"), shutil.copy(tmp_path / "masks/0.png", tmp_path / "masks/labelled.png")
    dataset = load(tmp_path)
    assert (names(dataset, "val"), names(dataset, "unlabeled")) == ({name}, set())
    assert names(dataset, "labeled") == {*"01234"} - {name}


def test_a_fixed_cameras_photos_are_no_copies(tmp_path):
    for seed in range(14):
        photo = cv2.resize(scenes.draw(0, "day").image, (640, 430))
        save(tmp_path / f"images/{seed}.png", cv2.line(photo, (9 * seed, 300), (9 * seed + 20, 300), (0, 0, 0)))
        if seed < 10:
            save(tmp_path / f"masks/{seed}.png", labelling(0).repeat(10, 0).repeat(10, 1))
    dataset = load(tmp_path)
    assert [len(dataset[role]) for role in ("labeled", "unlabeled", "val")] == [8, 4, 2]
    assert "fixed camera" in dataset.findings.notes[0]


def test_the_split_follows_photos_that_are_renamed(tmp_path):
    make_folder(tmp_path, labeled=10, unlabeled=0)
    before = names(load(tmp_path), "val")
    for path in list(tmp_path.glob("*/*.png")):
        path.rename(path.with_stem(f"new{path.stem}"))
    assert names(load(tmp_path), "val") == {f"new{name}" for name in before}


def test_a_dangling_link_is_skipped(tmp_path):
    make_folder(tmp_path)
    (tmp_path / "images/gone.jpg").symlink_to(tmp_path / "nowhere")
    assert list(load(tmp_path).findings.unreadable) == ["train/gone"]


def test_only_so_many_unlabelled_images_are_used(tmp_path):
    make_folder(tmp_path, unlabeled=9)
    dataset = load(tmp_path, max_unlabeled=4)
    assert (len(dataset["unlabeled"]), dataset.unused) == (4, 5)


def test_masks_inside_the_image_folder_are_not_images(tmp_path):
    make_folder(tmp_path)
    dataset = load(tmp_path, masks=(tmp_path / "masks").rename(tmp_path / "images/masks"))
    assert names(dataset, "unlabeled") == {"5", "6", "7"}


def test_too_few_names_for_the_levels(tmp_path):
    make_folder(tmp_path, values=(0, 255, 0))
    with pytest.raises(UserError, match="the background too"):
        load(tmp_path, classes="cell")


def test_our_own_output_is_not_taken_for_photos(tmp_path):
    make_folder(tmp_path)
    ours = {"out/masks": "out/prediction.json", "run/pictures": "run/run.json", "next/images": "next/suggestions.json"}
    for folder, record in ours.items():
        save(tmp_path / "images" / folder / "0.png", scene(9)[0])
        (tmp_path / "images" / record).write_text("{}")
    save(tmp_path / "images/run/contact_sheet.png", scene(9)[0])
    assert names(load(tmp_path), "unlabeled") == {"5", "6", "7"}


def test_a_folder_of_volumes_is_refused(tmp_path):
    (tmp_path / "images").mkdir(), (tmp_path / "images/brain.nii.gz").touch()
    with pytest.raises(UserError, match=r"brain\.nii\.gz is a volume"):
        load(tmp_path)
