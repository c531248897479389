"""One labelling gives the same arrays, however it was saved."""

import numpy as np
import pytest

from semseg_jax.data import survey
from semseg_jax.data.classes import Classes
from semseg_jax.data.examples import FileExample
from semseg_jax.data.masks import read_mask
from semseg_jax.errors import UserError
from tests.data.encoded import BINARY_WRITERS, COLORS, WRITERS, assert_labelling, labelling, load, photos, read, write
from tests.fixtures import VOC_PALETTE, make_folder, save, scene


@pytest.mark.parametrize(("way", "classes"), [*((w, 3) for w in WRITERS), *((w, 2) for w in WRITERS | BINARY_WRITERS)])
def test_each_encoding_alone(tmp_path, way, classes):
    write(tmp_path, [way], classes)
    dataset = load(tmp_path)
    assert_labelling(dataset, classes)
    assert_labelling(load(tmp_path, classes="a,b,c"[: 2 * classes - 1]), classes)

    # What we write is read back, also by classes that were stored.
    stored = Classes.from_json(dataset.to_json()["classes"])
    dataset.classes.to_image(labelling(0, classes)).save(tmp_path / "ours.png")
    np.testing.assert_array_equal(stored.encode(read_mask(tmp_path / "ours.png"), "ours"), labelling(0, classes))


@pytest.mark.parametrize(
    ("ways", "classes"),
    [
        (["palette", "colors"], 3),
        (["shrunk_palette", "colors", "layer", "clear_palette"], 3),
        (["indices", "voc_colors"], 3),
        (["indices", "voc_palette", "indices_16", "indices_rgb"], 3),
        (["levels", "levels_16", "levels_rgb", "levels_gif"], 3),
        (["indices", "palette", "levels", "colors", "levels_16", "levels_rgb"], 3),
        (["indices", "palette", "levels", "colors", "levels_16", "one_bit"], 2),
        (["levels", "colors"], 2),
        (["indices", "one_bit"], 2),
    ],
)
def test_encodings_mixed_in_one_folder(tmp_path, ways, classes):
    write(tmp_path, ways, classes)
    assert_labelling(load(tmp_path), classes)


def test_colours_beside_numbers_are_ambiguous_until_the_classes_say(tmp_path):
    write(tmp_path, ["levels", "colors", "indices"])
    with pytest.raises(UserError, match=r"data\.classes"):
        load(tmp_path)
    assert_labelling(load(tmp_path, classes="a=0|#000000,b=1|128|#FF0000,c=2|255|(30, 200, 90)"))


def test_scales_with_unequal_numbers_of_classes_are_ambiguous(tmp_path):
    write(tmp_path, ["indices"])
    save(tmp_path / "masks/0.png", 255 * labelling(0, 2))
    with pytest.raises(UserError, match=r"different kinds.*0\.png.*data\.ignore=255"):
        load(tmp_path)
    assert set(np.unique(read(load(tmp_path, ignore=(255,)))["0"])) == {0, 255}


def test_palettes_that_differ_are_ambiguous(tmp_path):
    write(tmp_path, ["palette", "voc_palette"])
    with pytest.raises(UserError, match="whether indices count"):
        load(tmp_path)
    assert_labelling(load(tmp_path, classes="a=0,b=1,c=2"))


@pytest.mark.parametrize(
    ("values", "settings", "classes", "labels"),
    [
        ((0, 1, 255), {}, (0, 1), (0, 1, 255)),
        ((0, 255, 0), {"classes": "ground,sky"}, (0, 255), (0, 1, 0)),
        ((0, 128, 255), {"ignore": (255,)}, (0, 128), (0, 1, 255)),
        ((0, 128, 255), {"classes": "c=255,a=0,__ignore__=128"}, (255, 0), (1, 255, 0)),
        ((0, 128, 255), {"classes": "a,b,c", "ignore": ("b",)}, (0, 255), (0, 255, 1)),
        ((0, 3, 7), {}, (0, 3, 7), (0, 1, 2)),
        ((0, 3, 70), {}, (0, 3, 70), (0, 1, 2)),
        ((0, 3, 7), {"ignore": (7,), "classes": "a,b,c,d"}, (0, 1, 2, 3), (0, 3, 255)),
        ((0, 3, 7), {"classes": "a=0,b=3|7"}, (0, 3), (0, 1, 1)),
        ((1, 2, 3), {"classes": "a,b,c"}, (1, 2, 3), (0, 1, 2)),
        ((0, 1, 2), {"ignore": (0,), "classes": "a,b"}, (1, 2), (255, 0, 1)),
        ((0, 1000, 65535), {}, (0, 1000, 65535), (0, 1, 2)),
    ],
)
def test_values_names_and_ignoring(tmp_path, values, settings, classes, labels):
    make_folder(tmp_path, values=values)
    dataset = load(tmp_path, **settings)
    assert dataset.classes.values == classes
    np.testing.assert_array_equal(read(dataset)["1"], np.array(labels)[scene(1)[1]])


@pytest.mark.parametrize("as_rgb", [False, True])
def test_vocs_outline_is_ignored_as_an_index_and_as_a_colour(tmp_path, as_rgb):
    photos(tmp_path)
    for seed in range(6):
        indices = np.uint8([0, 20, 255])[labelling(seed)]
        colors = np.reshape(VOC_PALETTE, (-1, 3)).astype(np.uint8)[indices]
        save(tmp_path / f"masks/{seed}.png", *((colors,) if as_rgb else (indices, VOC_PALETTE)))
    dataset = load(tmp_path)
    assert dataset.classes.colors == ((0, 0, 0), (0, 64, 128))
    np.testing.assert_array_equal(read(dataset)["2"], np.uint8([0, 1, 255])[labelling(2)])


@pytest.mark.parametrize("way", ["colors", "palette", "shrunk_palette"])
def test_colours_can_be_named_and_ignored(tmp_path, way):
    write(tmp_path, [way])
    named = load(tmp_path, classes="dog=#1ec85a,cat=#ff0000,other=#000000")
    np.testing.assert_array_equal(read(named)["1"], 2 - labelling(1))
    np.testing.assert_array_equal(named.classes.to_image(2 - labelling(1)).convert("RGB"), COLORS[labelling(1)])
    np.testing.assert_array_equal(read(load(tmp_path, ignore=("#FF0000",)))["1"], np.uint8([0, 255, 1])[labelling(1)])
    with pytest.raises(UserError, match="not among the 2 classes"):
        load(tmp_path, classes="cat=#ff0000,other=#000000")


def test_a_colour_mask_with_nothing_on_it(tmp_path):
    write(tmp_path, ["colors"])
    save(tmp_path / "masks/0.png", np.zeros((43, 64), bool)), save(tmp_path / "masks/1.png", COLORS[0 * labelling(1)])
    WRITERS["layer"](tmp_path / "masks/3.png", 0 * labelling(3))
    assert [read(load(tmp_path))[name].max() for name in "0123"] == [0, 0, 2, 0]


@pytest.mark.parametrize(("values", "classes"), [((0, 250, 255), ""), ((0, 1, 255), "a,b,c")])
def test_white_that_may_be_a_class_is_not_ignored_unasked(tmp_path, values, classes):
    make_folder(tmp_path, values=values)
    with pytest.raises(UserError, match="255 looks like a class"):
        load(tmp_path, classes=classes)


def test_two_shades_of_one_colour_are_ambiguous(tmp_path):
    write(tmp_path, ["colors"])
    save(tmp_path / "masks/0.png", np.minimum(COLORS, 254)[labelling(0)])
    with pytest.raises(UserError, match="#fe0000 and #ff0000"):
        load(tmp_path)


def test_new_masks_are_read_by_the_models_colours_and_refused_if_they_have_others(tmp_path):
    write(tmp_path, ["palette"])
    classes = load(tmp_path).classes
    for way in ("shrunk_palette", "colors", "indices", "levels"):
        WRITERS[way](path := tmp_path / "1.png", labelling(1))
        example = FileExample("1", path, path)
        if way == "levels":
            with pytest.raises(UserError, match="value 128"):
                survey.check_fit([example], classes, "masks")
        else:
            survey.check_fit([example], classes, "masks")
            np.testing.assert_array_equal(example.labels(classes), labelling(1))


def test_a_renumbered_palette_does_not_pass_for_a_public_data_sets(tmp_path):
    WRITERS["shrunk_palette"](path := tmp_path / "1.png", labelling(1))
    with pytest.raises(UserError, match="renumbered"):
        survey.check_fit([FileExample("1", path, path)], Classes.indexed("abc", list(map(tuple, COLORS))), "masks")


def test_masks_that_cannot_be_read_rightly_are_refused(tmp_path):
    labels = labelling(0)
    both = np.dstack([COLORS[labels // 2], 255 * (labels > 0).astype(np.uint8)])
    photo = np.random.default_rng(0).integers(0, 256, (300, 300, 3), np.uint8)
    for path, message in [
        (save(tmp_path / "a.jpg", COLORS[labels]), "JPEG"),
        (save(tmp_path / "b.png", both), "black and transparent"),
        (save(tmp_path / "c.png", photo), "looks like a photo"),
        (save(tmp_path / "a.tif", labels / np.float32(4)), "whole numbers"),
    ]:
        with pytest.raises(UserError, match=message):
            read_mask(path)


@pytest.mark.parametrize(
    ("count", "classes", "message"), [(200, "", "soft edges"), (300, ",".join(f"c{i}" for i in range(300)), "255")]
)
def test_too_many_classes_are_refused(tmp_path, count, classes, message):
    write(tmp_path, ["indices"])
    save(tmp_path / "masks/0.png", (np.arange(43)[:, None] // 3 * 22 + np.arange(64) // 3).astype(np.uint16) % count)
    with pytest.raises(UserError, match=message):
        load(tmp_path, classes=classes)
