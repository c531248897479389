import dataclasses
import hashlib
import shutil
import tracemalloc

import numpy as np
import pooch
import pytest
import safetensors.numpy
import scipy.linalg

from semseg_jax.errors import UserError
from semseg_jax.evaluation import frechet
from semseg_jax.evaluation.frechet import Inception, Statistics, frechet_distance
from semseg_jax.models import inception
from tests.references import inception_features as reference

KEY = "score.inception"


def cloud(seed, count, width):
    random = np.random.RandomState(seed)
    return random.normal(size=(count, width)) @ random.normal(size=(width, width)) + random.normal(size=width)


def distance(x, y):
    return frechet_distance(Statistics.of(x), Statistics.of(y))


@pytest.mark.parametrize("count", [2, 256, 257, 700])
def test_statistics_match_numpy_far_from_zero(count):
    x = (cloud(0, count, 5) + 1e6).astype(np.float32)
    found = Statistics.of(iter(x))
    assert found.count == count
    np.testing.assert_allclose(found.mean, x.mean(0, dtype=np.float64), rtol=1e-14)
    np.testing.assert_allclose(found.covariance, np.cov(x.T), rtol=1e-10)


def test_memory_does_not_grow_with_the_count():
    def peak(count):
        tracemalloc.start()
        try:
            Statistics.of(np.full(128, index, np.float32) for index in range(count))
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(10_000) < 1.2 * peak(1000)


@pytest.mark.parametrize(("counts", "tolerance"), [((300, 200), 1e-9), ((8, 200), 1e-6), ((8, 12), 1e-6)])
@pytest.mark.filterwarnings("ignore::scipy.linalg.LinAlgWarning")
def test_distance_matches_the_matrix_root(counts, tolerance):
    x, y = cloud(0, counts[0], 24), cloud(1, counts[1], 24)
    a, b = np.cov(x.T), np.cov(y.T)
    expected = np.square(x.mean(0) - y.mean(0)).sum() + np.trace(a + b - 2 * scipy.linalg.sqrtm(a @ b).real)
    assert distance(x, y) == pytest.approx(expected, rel=tolerance)
    assert distance(y, x) == pytest.approx(expected, rel=tolerance)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ([1, 4, 9], [4, 4, 1], 1 + 0 + 4),
        ([4, 0, 0], [0, 9, 0], 4 + 9),
        ([0, 0, 0], [1, 4, 0], 1 + 4),
        ([0, 0, 0], [0, 0, 0], 0),
    ],
)
def test_with_shared_axes_the_deviations_subtract(first, second, expected):
    axes = np.linalg.qr(cloud(0, 3, 3))[0]
    a = Statistics(9, np.zeros(3), axes * first @ axes.T)
    b = Statistics(9, np.array([1.0, 2.0, 2.0]), axes * second @ axes.T)
    assert frechet_distance(a, b) == pytest.approx(9 + expected, rel=1e-7)


def test_few_images_at_the_full_width():
    x = np.random.RandomState(0).exponential(size=(64, inception.FEATURES))
    x[:, ::7] = 0  # dead channels
    assert 0 <= distance(x, x[::-1]) < 1e-8
    assert distance(x, 3 * x) == pytest.approx(4 * (np.square(x.mean(0)).sum() + x.var(0, ddof=1).sum()), rel=1e-10)


@pytest.fixture
def batches(monkeypatch):
    """Puts each input's mean colour in the network's place, and collects the shapes that it is given."""
    shapes = []

    def mean_colour(weights, images, of_2015):
        shapes.append(images.shape)
        return images.mean((1, 2), dtype=np.float64)

    monkeypatch.setattr(inception, "features", mean_colour)
    return shapes


def test_images_of_any_size_share_one_shape_and_the_filling_is_not_counted(batches):
    colours = np.random.RandomState(0).randint(256, size=(frechet.BATCH_SIZE + 3, 3)).astype(np.uint8)
    images = (np.broadcast_to(colour, (1 + 60 * index, 1 + index, 3)) for index, colour in enumerate(colours))
    found = Inception({}, False, "").statistics(images)
    assert batches == [(frechet.BATCH_SIZE, 299, 299, 3)] * 2
    assert found.count == len(colours)
    np.testing.assert_allclose(found.mean, colours.mean(0) / 127.5 - 1, atol=1e-6)
    np.testing.assert_allclose(found.covariance, np.cov(colours.T / 127.5), atol=1e-6)


@pytest.mark.parametrize(
    ("images", "message"),
    [
        ([], "at least two images on each side, not 0"),
        ([np.zeros((4, 4, 3), np.uint8)], "at least two images on each side, not 1"),
        ([np.zeros((4, 4, 3))] * 2, "uint8 RGB .* not float64"),
        ([np.zeros((4, 3), np.uint8)] * 2, r"not uint8 \[4, 3\]"),
        ([np.zeros((0, 4, 3), np.uint8)] * 2, r"not uint8 \[0, 4, 3\]"),
    ],
)
@pytest.mark.usefixtures("batches")
def test_unusable_images_are_refused(images, message):
    with pytest.raises(UserError, match=message):
        Inception({}, False, "").statistics(images)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inception")
    tensors = {name: np.ones(shape, np.uint8) for name, shape in reference.stored_shapes().items()}  # Small files.
    for name, classes in (("standard", 1008), ("converted", 1008), ("torchvision", 1000)):
        classifier = {"fc.weight": np.zeros((classes, inception.FEATURES), np.uint8)}
        safetensors.numpy.save_file(tensors | classifier, folder / f"{name}.safetensors", metadata={"name": name})
    yield {path.stem: path for path in folder.iterdir()}
    shutil.rmtree(folder)


@pytest.fixture
def server(files, monkeypatch, tmp_path):
    """Makes our own file the standard one. Each download takes the next file from the list, and fails without one."""
    answers = []

    def fetch(self, url, destination, _):
        if not answers:
            raise ConnectionError
        shutil.copyfile(answers.pop(0), destination)

    checksum = f"sha256:{hashlib.sha256(files['standard'].read_bytes()).hexdigest()}"
    archive = dataclasses.replace(frechet.STANDARD, file_name="standard.safetensors", checksum=checksum)
    monkeypatch.setattr(frechet, "STANDARD", archive)
    monkeypatch.setattr(pooch.HTTPDownloader, "__call__", fetch)
    monkeypatch.setenv("SEMSEG_JAX_CACHE", str(tmp_path / "cache"))
    return answers


@pytest.mark.parametrize(
    ("name", "of_2015", "score_name"),
    [
        ("standard", True, "fid"),
        ("converted", True, "inception_distance"),
        ("torchvision", False, "inception_distance"),
    ],
)
@pytest.mark.usefixtures("server")
def test_only_the_standard_checksum_earns_the_name(files, name, of_2015, score_name):
    network = Inception.load(str(files[name]), KEY)
    assert (network.of_2015, network.score_name) == (of_2015, score_name)


def test_the_standard_weights_replace_a_damaged_copy_and_are_fetched_once(files, server, tmp_path, capsys):
    cached = tmp_path / "cache" / "standard.safetensors"
    cached.parent.mkdir()
    cached.write_bytes(b"cut short")
    server.append(files["standard"])
    assert [Inception.load("fid", KEY).score_name for _ in range(2)] == ["fid", "fid"]
    assert cached.read_bytes() == files["standard"].read_bytes()
    assert "".join(capsys.readouterr()).count("Downloading") == 1


@pytest.mark.parametrize("answers", [[], ["converted"]])
def test_a_failed_download_gives_advice_that_fits(files, server, tmp_path, answers):
    server.extend(files[name] for name in answers)
    with pytest.raises(UserError, match=f"could not be downloaded.* set {KEY} to a copy") as caught:
        Inception.load("fid", KEY)
    assert str(tmp_path / "cache") in str(caught.value)
    assert "data.root" not in str(caught.value)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "there is no file"),
        (b"<html>", "is damaged"),
        (safetensors.numpy.save({"conv1.weight": np.zeros(3)}), "is not Inception-v3"),
    ],
    ids=["absent", "damaged", "another network"],
)
def test_bad_files_are_refused(tmp_path, content, message):
    path = tmp_path / "weights.safetensors"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(UserError, match=f"^{KEY}.* {message}.* Set {KEY} to `fid`"):
        Inception.load(str(path), KEY)
