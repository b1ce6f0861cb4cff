import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import IMAGES
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.spatial.distance import pdist

from ccrl_avalanche import InputError, load_stream
from ccrl_avalanche.runs.plan import RunPlan
from ccrl_benchmarks.sprites import Sprites
from ccrl_benchmarks.tunnel_images import TunnelImages

AREAS = {"disc": np.pi, "ellipse": 0.6 * np.pi, "triangle": 3 * np.sqrt(3) / 4, "square": 2}


def test_sprites_have_three_of_four_latents_changing_unless_the_run_says_otherwise():
    plans = list(RunPlan.many({"strategy": "naive", "stream": IMAGES} | asked for asked in ({}, {"changing": 2}, {})))
    assert [plan.domains[0].train.changing.shape[1] for plan in plans] == [3, 2, 3]
    assert (plans[0].settings.latents, plans[0].settings.changing, plans[0].data.image_shape) == (4, 3, (16, 16, 3))
    location, scale = np.hstack([Sprites().distribution(u) for u in range(100)])
    assert stats.kstest(location, stats.uniform(-1, 2).cdf).pvalue > 0.01
    assert stats.kstest(scale, stats.uniform(0.3, 0.9).cdf).pvalue > 0.01


@pytest.mark.parametrize("shape", AREAS)
@settings(max_examples=3)
@given(seed=st.integers(0, 99))
def test_every_latent_can_be_measured_from_a_sprites_moments(shape, seed):
    stream = Sprites(shape=shape, latents=4 + (shape != "disc"), pixels=64, noise=0, rows=8, test_rows=8, seed=seed)
    rows = stream.domain(seed).train
    true, images = np.tanh(np.hstack([rows.changing, rows.invariant]) / 2.5).T, rows.x.reshape(-1, 64, 64, 3)
    cover, grid = images.sum(3) / 1.5, np.linspace(-1, 1, 64)
    place, mass = grid + 1j * grid[:, None], cover.sum((1, 2))
    centre = (cover * place).sum((1, 2)) / mass
    hue = np.angle(images.sum((1, 2)) @ np.exp(-2j * np.pi * np.arange(3) / 3)) / 2
    radius = np.sqrt(mass / AREAS[shape]) * 2 / 63
    measured = [centre.imag / 0.55, centre.real / 0.55, hue, (radius - 0.3) / 0.12]
    if order := {"ellipse": 2, "triangle": 3, "square": 4}.get(shape):
        moment = (cover * (place - centre[:, None, None]) ** order).sum((1, 2))
        measured.append(np.angle(moment if shape == "ellipse" else -moment) * 3 / (2 * np.pi))
    np.testing.assert_allclose(measured, true, atol=0.04)


@pytest.mark.parametrize("shape", ["ellipse", "triangle", "square"])
def test_the_ends_of_every_range_give_different_images_inside_the_frame(shape):
    corners = 99 * np.reshape(np.meshgrid(*[[-1, 1]] * 5), (5, -1)).T
    images = Sprites(shape=shape, latents=5, pixels=64).images(corners)
    assert pdist(images.reshape(32, -1)).min() > 1
    assert not images[:, [0, -1]].any() and not images[:, :, [0, -1]].any()


def test_the_background_is_fixed_and_noise_is_added_to_the_same_images():
    clean, noisy = (Sprites(background="texture", noise=n, rows=8, test_rows=8).domain(1).train.x for n in (0, 0.1))
    top = clean[:, : 32 * 3]
    assert not np.ptp(top, axis=0).any() and top.std() > 0.05 and 0 <= clean.min() < clean.max() <= 1
    assert (noisy - clean).std() == pytest.approx(0.1, rel=0.02) and noisy.dtype == np.float32


@pytest.mark.parametrize(
    ("stream", "latents", "reason"),
    [
        ("sprites", 6, "has only 5"),
        ("sprites[shape=disc]", 5, "a disc does not show"),
        ("sprites[rows=200000]", 4, "would pass the limit"),
        ("tunnel_images", 4, "determines the 3 lights"),
        ("mpi3d[file=a.npz]", 5, "only these factors have an order"),
    ],
)
def test_what_images_cannot_show_is_refused(stream, latents, reason):
    with pytest.raises(InputError, match=reason):
        load_stream(stream, latents=latents)


def test_the_tunnels_lights_can_be_read_from_its_images_up_to_the_brightest():
    pytest.importorskip("causalchamber")
    stream = TunnelImages(pixels=64, noise=0, rows=32, test_rows=8, seed=100)
    rows = stream.domain(0).train
    colours, lights = rows.x.reshape(-1, 64, 64, 3)[:, 32, 32], (1 + np.tanh(rows.changing / 2.5)) / 2
    np.testing.assert_allclose(colours @ np.linalg.lstsq(colours, lights)[0], lights, atol=1e-5)
    brightest = stream.images(np.full((1, 3), 99))
    assert brightest.max() < 1
    assert brightest.any(3).mean() == pytest.approx(3 * np.sqrt(3) / 2 * 0.22**2, rel=0.05)  # a hexagon's area
    assert sys.modules["causalchamber.simulators.lt.image.models_f"].np is np


class Trap:
    def __reduce__(self):
        return Path("unpickled").touch, ()


def save_dsprites(sizes=(1, 3, 3, 12, 7, 8), **changes):
    """Each image spells its own position in 16 bits."""
    classes = np.indices(sizes).reshape(6, -1).T
    images = np.unpackbits(np.arange(len(classes), dtype=">u2").view(np.uint8)).reshape(-1, 4, 4)
    arrays = {"imgs": images, "latents_classes": classes, "metadata": np.array(Trap())}
    np.savez_compressed("d.npz", **arrays | {name: change(arrays[name]) for name, change in changes.items()})
    return classes


def latents_of(rows):
    return np.hstack([rows.changing, rows.invariant])


def test_dsprites_rows_are_the_images_of_their_latents_and_no_test_image_is_trained_on():
    classes, seen = save_dsprites(), {}
    for domain in load_stream("dsprites[file=d.npz,shape=ellipse,rows=200,test_rows=50]", domains=4, seed=100):
        for split, rows in vars(domain).items():
            positions = (rows.x @ 2 ** np.arange(16)[::-1]).astype(int)
            np.testing.assert_array_equal(classes[positions, :1:-1], latents_of(rows))
            assert (classes[positions, 1] == 1).all()
            seen.setdefault(split, set()).update(positions)
    assert len(set.union(*seen.values())) == sum(map(len, seen.values())) > 100
    assert set(classes[list(seen["train"]), 3]) == {0, 1, 2, 3}  # an ellipse repeats itself from the sixth on
    assert not Path("unpickled").exists()


@pytest.mark.parametrize(("sizes", "option"), [((4, 4, 2, 3, 3, 40, 40), ""), ((2, 3, 2, 3, 2, 9, 8), ",levels=")])
def test_mpi3d_rows_are_the_images_of_their_latents(sizes, option):
    """Each image spells its own position in its three channels."""
    spelt = np.arange(np.prod(sizes), dtype="<u4").view(np.uint8).reshape(-1, 1, 1, 4)[..., :3]
    np.savez("m.npz", images=np.tile(spelt, (1, 2, 2, 1)))
    option += "x".join(map(str, sizes)) if option else ""
    first, second = load_stream(f"mpi3d[file=m.npz,shrink=2,colour=1,shape=2,background=1{option}]", domains=2)
    positions = ((255 * first.train.x).round() @ 256 ** np.arange(3)).astype(int)
    colour, shape, size, height, background, across, down = np.unravel_index(positions, sizes)
    np.testing.assert_array_equal(np.transpose([down, across, height, size]), latents_of(first.train))
    assert [set(colour), set(shape), set(background)] == [{1}, {2}, {1}]
    assert stats.ks_2samp(down, second.train.changing[:, 0]).pvalue < 1e-6


@pytest.mark.parametrize(
    ("stream", "changes", "reason"),
    [
        ("dsprites[file=absent.npz]", {}, "absent.npz: cannot read imgs"),
        ("mpi3d[file=d.npz]", {}, "no array named images"),
        ("dsprites[file=d.npz,shrink=3]", {}, "does not divide"),
        ("dsprites[file=d.npz]", {"imgs": lambda a: np.array([Trap()])}, "must hold uint8 images"),
        ("dsprites[file=d.npz]", {"latents_classes": lambda a: np.array([Trap()])}, "cannot read latents_classes"),
        ("dsprites[file=d.npz]", {"latents_classes": lambda a: a[1:]}, "6 whole numbers for each image"),
        ("dsprites[file=d.npz]", {"latents_classes": lambda a: a[[1, *range(1, len(a))]]}, "each combination"),
        ("dsprites[file=d.npz]", {"sizes": (1, 2, 1, 1, 2, 2)}, "shape=heart is level 2"),
        ("dsprites[file=d.npz]", {"sizes": (1, 3, 1, 1, 2, 2)}, "too few images"),
    ],
)
def test_a_file_that_will_not_do_is_refused_with_the_reason(stream, changes, reason):
    save_dsprites(**changes)
    with pytest.raises(InputError, match=reason):
        load_stream(stream)
    assert not Path("unpickled").exists()
