"""Images and other wide, curved rows."""

import base64
import re
import shutil
import struct
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import cli
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from plants import Plant
from scipy.stats import norm

import ccrl_avalanche
from ccrl_avalanche import ContinualICA, InputError
from ccrl_avalanche.data.embedding import Embedding
from ccrl_avalanche.data.images import ImageFiles, image_folders
from ccrl_avalanche.evaluation.scores import matched_within
from ccrl_avalanche.ica import pipeline
from ccrl_avalanche.ica.pictures import Pictures
from ccrl_avalanche.ica.reduce import autoencoder
from ccrl_avalanche.ica.signals import is_signal
from ccrl_avalanche.ica.traversals import traversals

MEANS = np.array([[0, 0], [0.8, -0.5], [-0.7, 0.3], [0.2, 0.9], [-0.3, -0.8], [0.6, 0.6]])
SCALES = np.array([[1, 0.4], [0.4, 1], [0.7, 0.7], [0.3, 0.6], [1, 0.9], [0.6, 0.3]])
QUICK = {"effort": 0.02, "n_latents": 2, "n_changing": 2, "random_state": 0}


def blobs(domain, rows, seed=0):
    """Grey images of 16 × 16 bytes, and the blob's two coordinates."""
    rng, grid = np.random.default_rng([seed, domain]), np.linspace(-1, 1, 16)
    z = rng.normal(MEANS[domain], SCALES[domain], (rows, 2))
    down, across = 0.7 * np.tanh(z / 2).T[..., None, None]
    light = np.exp(-((grid[:, None] - down) ** 2 + (grid - across) ** 2) / 0.08)
    return np.rint(10 + 230 * light + rng.normal(0, 2, light.shape)).astype(np.uint8), z


def folder(name, images, start=0):
    Path(name).mkdir(parents=True, exist_ok=True)
    for number, image in enumerate(images, start):
        Image.fromarray(image).save(f"{name}/frame{number}.png")
    return name


@pytest.fixture(scope="module")
def fitted():
    """Five domains at once, then a sixth."""
    x = np.concatenate([blobs(u, 250)[0] for u in range(5)])
    first = ContinualICA(effort=0.4, random_state=0).fit(x, domain=np.repeat(range(5), 250))
    before = first.transform(blobs(2, 200, seed=1)[0])
    return first.partial_fit(blobs(5, 250)[0], domain=5), before


def test_an_autoencoder_finds_the_causes_and_keeps_their_places(fitted):
    model, before = fitted
    assert "autoencoder" in model.steps_["reduce"] and (model.n_latents_, model.n_changing_) == (2, 2)
    images, causes = zip(*(blobs(u, 200, seed=1) for u in range(6)), strict=True)
    latents = list(map(model.transform, images))
    assert matched_within(latents, causes).min() > 0.95
    assert np.diagonal(np.corrcoef(before.T, latents[2].T), 2).min() > 0.9
    assert np.abs(model.inverse_transform(latents[0]) - images[0]).mean() < 4


def test_every_form_of_the_same_images_gives_the_same_latents(fitted):
    model, images = fitted[0], blobs(1, 20, seed=2)[0]
    model.save("model")
    expected = model.transform(images)
    for form in (images.reshape(20, -1), images[..., None], list(images), images.astype(float), torch.tensor(images)):
        np.testing.assert_allclose(ContinualICA.load("model").transform(form), expected, atol=1e-9)
    larger = images.repeat(3, 1).repeat(2, 2)[..., None].repeat(3, 3)
    np.testing.assert_allclose(model.transform(larger), expected, atol=0.15)
    with pytest.raises(InputError, match=r"go up to 0\.9.*about 255"):
        model.transform(images / 255)
    with pytest.raises(InputError, match="channels last"):
        model.transform(images[:, None].repeat(3, 1))


def test_unlike_images_are_flagged_and_a_moved_cause_is_drift(fitted):
    model, images = fitted[0], blobs(3, 200, seed=3)[0]
    assert model.outside(images).mean() < 0.03 and not model.drift(images).is_new
    doubled = np.maximum(images, images[:, ::-1, ::-1])
    assert model.outside(doubled).mean() > 0.8 and model.drift(doubled).is_new
    assert model.drift(np.roll(images, 3, 2), since=3).latents["moved"].any()
    found = model.drift(model.align(images, like=1), since=1).latents
    assert found["shift"].abs().max() < 0.2


def test_a_row_of_decoded_images_moves_the_blob_along_one_axis(fitted):
    model = fitted[0]
    images = traversals(model.learner_.representation, model.summary_["quantiles"]).reshape(2, -1, 16, 16)
    weights = (images - 60).clip(min=0)
    travel = np.array([np.ptp(weights.sum(axis) @ np.arange(16) / weights.sum((2, 3)), axis=1) for axis in (2, 3)])
    assert (travel.max(0) > 5).all() and (travel.min(0) < 1.5).all() and set(travel.argmax(0)) == {0, 1}


def test_the_density_beside_the_code_allows_for_the_surfaces_volume(fitted):
    clean, reduce = fitted[0].learner_.representation.clean, fitted[0].learner_.representation.reduce
    x = clean.forward(blobs(0, 3)[0].reshape(3, -1))
    for row, y, found in zip(x, reduce.forward(x), reduce.log_rest(x), strict=True):
        slopes = (reduce.inverse(y + 1e-5 * np.eye(2)) - reduce.inverse(y - 1e-5 * np.eye(2))) / 2e-5
        noise = norm(0, reduce.level**0.5)
        rest = noise.logpdf(row - reduce.inverse(y[None])).sum() - 2 * noise.logpdf(0)
        assert found == pytest.approx(rest - np.log(np.linalg.svdvals(slopes)).sum(), abs=0.01)


def test_the_verdicts_fresh_starts_train_an_autoencoder_of_their_own(fitted, monkeypatch):
    made, fit = [], autoencoder.fit
    monkeypatch.setattr(
        pipeline.CHOICES["reduce"]["autoencoder"], "fit", lambda context: made.append(fit(context)) or made[-1]
    )
    model = fitted[0]
    assert not model.diagnose(refit=False).trusted.any() and not made
    assert model.diagnose().trusted.all()
    assert not np.allclose(made[0].encoder[0], model.learner_.representation.reduce.encoder[0])


@given(st.integers(1, 5), st.integers(0, 1000))
def test_the_dimension_of_a_curved_surface_is_guessed(count, seed):
    rng = np.random.default_rng(seed)
    points = np.tanh(rng.normal(size=(600, count)) @ rng.normal(0, 0.5, (count, 30)))
    assert autoencoder.dimension(points) == pytest.approx(count, rel=0.25)


def test_only_smooth_rows_are_signals_and_linear_ones_need_no_autoencoder():
    rng, table = np.random.default_rng(0), Plant(columns=300, domains=8, rows=150).draw(0)[0]
    assert not is_signal(table.x) and not is_signal(table.x / table.x.std(0))
    assert not is_signal(table.causes[:, :1] + rng.normal(size=table.x.shape))  # alike, but in no order
    images = blobs(0, 100)[0].reshape(100, -1)
    assert is_signal(images) and is_signal(
        images.repeat(3, 1) * rng.uniform(0, 1, (100, 3)).repeat(256, 0).reshape(100, -1)
    )
    peaks = np.exp(-np.square(np.arange(300) - np.array([[80], [150], [200]])) / 500)
    spectra = table.causes @ peaks + rng.uniform(0.02, 0.1, 300) * rng.normal(size=table.x.shape)
    spectra[5, 40] = -999
    model = ContinualICA(random_state=0).fit(spectra, domain=table.domain)
    assert model.steps_["clean"] == "300 columns on one scale" and model.steps_["reduce"].startswith("3 factors")
    assert matched_within(np.split(model.transform(spectra), 8), np.split(table.causes, 8)).min() > 0.9
    with pytest.raises(InputError, match="5,000 columns, and the limit is 4,096"):
        ContinualICA().fit(rng.normal(size=(20, 5000)))


def test_files_as_people_save_them_give_the_same_picture():
    grid = np.linspace(0, 1, 24)
    grey = np.rint(200 * np.outer(grid, grid**2)[:, :18] + 20).astype(np.uint8)
    upright, turned, folder = Image.fromarray(grey), Image.Exif(), Path("mixed")
    turned[0x0112] = 6  # turn it clockwise to view it
    folder.mkdir()
    upright.save("mixed/1.png")
    upright.convert("RGB").save("mixed/2.JPG", quality=98)
    upright.rotate(90, expand=True).save("mixed/3.jpeg", exif=turned, quality=98)
    upright.rotate(90, expand=True).save("mixed/4.png", exif=turned)
    upright.resize((180, 240)).convert("CMYK").save("mixed/5.jpg", quality=98)
    upright.convert("P").save("mixed/6.png")
    Image.fromarray(grey.astype(np.uint16) * 257).save("mixed/7.png")
    Image.fromarray(np.dstack([0 * grey, 255 - grey])).save("mixed/10.png")  # black ink on nothing
    for stray in ("notes.txt", ".DS_Store", "._1.png"):
        (folder / stray).write_text("no image")
    files = ImageFiles(image_folders(folder)[folder])
    assert [path.stem for path in files.paths] == [*"1234567", "10"]
    pictures = Pictures.suited_to(files, None)
    assert pictures.shape == (24, 18, 3)
    assert np.abs(pictures.images(pictures.rows(files)) - grey[..., None].astype(int)).max() <= 4


def png_header(width, height):
    chunks = (b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0), b"IDAT")
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(one) - 4) + one + struct.pack(">I", zlib.crc32(one)) for one in chunks
    )


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: data[: len(data) // 2], "cannot be read"),
        (lambda data: b"", "cannot be read"),
        (lambda data: png_header(13_000, 13_000), "more than 150,000,000 pixels"),
        (lambda data: png_header(50_000, 50_000), "more than 150,000,000 pixels"),
    ],
)
def test_a_broken_or_huge_image_is_named(spoil, message):
    bad = Path(folder("site", blobs(0, 10)[0]), "frame7.png")
    bad.write_bytes(spoil(bad.read_bytes()))
    result = cli("fit", "site", "--out", "model")
    assert result.exit_code == 1 and re.search(f"frame7.png.*{message}", result.output) and not Path("model").exists()


def test_folders_are_domains_and_an_image_is_learned_once():
    images = [blobs(u, 60)[0] for u in range(3)]
    folder("all/a.1", images[0][:50]), folder("all/b", images[1]), folder("new/b", images[2])
    model = ccrl_avalanche.fit("all", out="model", effort=0.02, latents=2, changing=2)
    same = ContinualICA(**QUICK).fit(np.r_[images[0][:50], images[1]], domain=["a.1"] * 50 + ["b"] * 60)
    np.testing.assert_array_equal(model.transform(images[2]), same.transform(images[2]))

    ccrl_avalanche.rename_domain("model", "a.1", "first")
    folder("all/a.1", images[0][50:], 50), shutil.copytree("all/b", "copy")
    counts = ccrl_avalanche.update("model", "all", "copy", "new/b").domains_
    assert counts == {"first": 60, "b": 60, "new/b": 60}
    assert ccrl_avalanche.undo("model").domains_ == {"first": 50, "b": 60}

    Path("all/b/frame3.png").rename("all/b/=frame3.png")
    assert ccrl_avalanche.transform("model", "all", out="latents.csv") == 120
    table = pd.read_csv("latents.csv", index_col="file")
    np.testing.assert_allclose(
        table.loc[[f"a.1/frame{i}.png" for i in range(60)]], model.transform(images[0]), atol=1e-5
    )
    ccrl_avalanche.transform("model", "all/b", out="latents.csv")
    assert "'=frame3.png" in set(pd.read_csv("latents.csv")["file"])

    Path("table.csv").write_text("a,b\n" + "1,2\n" * 9)
    for arguments, message in (
        (["update", "model", "table.csv"], "fitted to images"),
        (["fit", "all", "table.csv", "--out", "other"], "not both"),
        (["fit", "all", "--window", "1D", "--out", "other"], "--window is for tables"),
        (["fit", "all/b/frame1.png", "--out", "other"], "give its folder"),
    ):
        assert message in cli(*arguments).output


def test_nothing_that_is_meant_to_be_shared_holds_an_image(fitted, monkeypatch):
    model = fitted[0]
    model.save("model", memory=False)
    ccrl_avalanche.inspect("model")
    drawn = re.search(
        r'What each factor does</h2>\s*<img src="[^,]*,([^"]*)', Path("model/inspection.html").read_text()
    )
    assert base64.b64decode(drawn[1]).count(b"<image") == 14  # though the folder has no rows to draw them from
    stored, row = Path("model/model.safetensors").read_bytes(), model.learner_.memory["0"].fit[0]
    assert not any(row.astype(kind)[100:140].tobytes() in stored for kind in (np.uint8, np.float32, np.float64))


def test_an_embedding_is_recorded_and_must_stay_the_same_and_no_pickle_is_read():
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    network = transformers.ViTForImageClassification(
        transformers.ViTConfig(image_size=16, patch_size=8, **sizes)
    ).eval()
    network.save_pretrained("net")
    transformers.ViTImageProcessor(size={"height": 16, "width": 16}).save_pretrained("net")
    images = blobs(0, 20)[0]
    model = ccrl_avalanche.fit(folder("a", images), folder("b", blobs(1, 20)[0]), out="model", embed="net", effort=0.02)
    pictures = Pictures.of(ContinualICA.load("model").sources_)
    assert pictures.embed.name == str(Path("net").resolve())
    expected = network.vit(torch.tensor(images / 127.5 - 1).float()[:, None].expand(-1, 3, -1, -1))[0][:, 0]
    np.testing.assert_allclose(pictures.rows(images), expected.detach(), atol=1e-4)
    np.testing.assert_allclose(model.transform(images), model.transform(expected.detach().numpy()), atol=1e-2)

    ccrl_avalanche.data.embedding._loaded.cache_clear()
    Path("net/config.json").write_text(Path("net/config.json").read_text() + " ")
    with pytest.raises(InputError, match="no longer the one"):
        model.transform(images)
    Path("net/model.safetensors").rename("net/pytorch_model.bin")
    with pytest.raises(InputError, match="can run code"):
        ContinualICA(embed="net").fit(images)


def test_a_network_from_the_hub_is_pinned_and_gives_what_its_own_library_does():
    timm = pytest.importorskip("timm")
    try:
        embedding = Embedding.named("timm/resnet18.a1_in1k")
    except InputError as error:
        pytest.skip(f"the hub is out of reach: {error}")
    assert re.fullmatch("[0-9a-f]{40}", embedding.revision)
    image = np.random.default_rng(0).integers(0, 256, (40, 60, 3), dtype=np.uint8)
    network = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    np.testing.assert_allclose(embedding([image]), network(prepare(Image.fromarray(image))[None]).detach(), atol=1e-4)
