"""`drift`, `align` and names, on plants whose causes and faults are known."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from drift_plants import FAULTS, Running, broken
from helpers import ROOT, cli
from plants import Plant

from ccrl_avalanche import ContinualICA, InputError
from ccrl_avalanche.ica.moments import Moments
from ccrl_avalanche.ica.monitor.effects import _leak
from ccrl_avalanche.ica.monitor.responses import Responses
from ccrl_avalanche.ica.time_order import Blocks

NAMES = ["<b>flow$", *"bcdefghijkl"]


def running(persistence=0.0, seed=200):
    plant = Running(Plant(12, 4, 2, 6, 600, 0.2, persistence=persistence), seed)
    x, domain = plant.history()
    return plant, ContinualICA(random_state=0).fit(pd.DataFrame(x, columns=NAMES), domain=domain)


def read(plant, domain, moved=0, rows=300):
    return pd.DataFrame(plant.read(plant.causes(domain, rows, moved)), columns=NAMES)


@pytest.mark.parametrize("persistence", [0, 0.9])
def test_fresh_rows_of_a_known_domain_seldom_raise_an_alarm(persistence):
    plant, model = running(persistence)
    found = [model.drift(read(plant, u % 6)) for u in range(40)]
    assert sum(one.is_new for one in found) <= 2
    assert persistence or [one.nearest for one in found] == [str(u % 6) for u in range(40)]


def test_a_moved_cause_is_measured_and_blames_no_sensor():
    plant, model = running()
    found = model.drift(read(plant, 3, np.array([2, 0, 0, 0]), 2000), since=3)
    moved = found.latents[found.latents["moved"]]
    assert found.is_new and not found.suspects and "Since 3, the factor that drives" in str(found)
    assert moved["shift"].abs().max() == pytest.approx(2, abs=0.25)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_sensor_is_named_with_its_fault_while_a_cause_moves(fault):
    plant, model = running()
    column = int(plant.noise.argmin())
    x = broken(read(plant, 1, plant.shift(), 1000).to_numpy(), column, fault, plant.rng)
    found = model.drift(pd.DataFrame(x, columns=NAMES))
    assert found.columns.idxmax() == NAMES[column]
    assert [(one.column, one.fault) for one in found.suspects] == [(NAMES[column], fault)]


def test_aligned_rows_are_what_the_same_disturbances_give_in_the_other_domain():
    plant, model = running()
    standard, noise = plant.standard(3000), plant.rng.bit_generator.state

    def rows(domain, moved=0):
        plant.rng.bit_generator.state = noise
        return pd.DataFrame(plant.read((standard + moved) * plant.scales[domain] + plant.means[domain]), columns=NAMES)

    source, expected = rows(0, np.array([1, 0, 0, 0])), rows(4)
    source.iloc[5, 2] = np.nan
    error = (model.align(source, like=4) - expected) / expected.std()
    assert np.sqrt(np.nanmean(error**2)) < 0.2 * np.sqrt(np.nanmean(((source - expected) / expected.std()) ** 2))
    assert error.isna().to_numpy().sum() == 1


def test_a_slow_batch_that_no_test_tells_from_a_known_domain_is_still_moved():
    plant, model = running(0.9)
    standard = plant.standard(300)
    moved = (standard - standard.mean(0) + [0, 0.8, 0, 0]) * plant.scales[1] + plant.means[1]
    x = pd.DataFrame(plant.read(moved), columns=NAMES)
    assert not model.drift(x).is_new
    assert model.drift(model.align(x, like=1), since=1).latents["shift"][:2].abs().max() < 0.1


@pytest.mark.parametrize("persistence", [0, 0.9])
def test_aligning_says_when_slow_rows_leave_its_direction_in_doubt(persistence, caplog):
    plant, model = running(persistence)
    model.align(read(plant, 0, np.array([2, 0, 0, 0])), like=0)
    assert ("may also move the unchanging causes" in caplog.text) == bool(persistence)


def test_quick_movements_mend_a_direction_that_leaks_into_an_unchanging_cause():
    plant = Running(Plant(3, 3, 2, 100, 700, persistence=0.9), 200)
    causes = [plant.causes(u, 700) for u in range(100)]
    leaking = np.array([[0.1], [-0.1], [1]])
    leak = _leak(list(map(Moments.of, causes)), list(map(Blocks.of, causes)), np.eye(3)[:, :2], leaking)
    np.testing.assert_allclose(leak[:, 2], [0.1, -0.1], atol=0.03)


def test_the_curves_of_saturating_sensors_predict_cells_and_moves_far_from_the_known_rows():
    plant = Running(Plant(12, 3, 2, 4, 200, 0.1, saturation=0.7), 200)
    y = (plant.history()[0] - plant.zeros) / plant.units
    responses, near, far = Responses.of(y, 3), plant.causes(0, 300), np.array([1.5, 0, 0])
    x = (plant.read(near + far) - plant.zeros) / plant.units
    x[::7, 0] = np.nan
    residuals, deviations = responses.residuals(None, x)
    assert np.isnan(residuals).sum() == np.isnan(x).sum()
    assert np.nanstd(residuals / deviations) == pytest.approx(1, abs=0.15)
    move = plant.signal(near) - plant.signal(near + far)
    straight = np.tile(-far @ plant.mixing * (1 - np.square(0.7 * y)).mean(0), (300, 1))
    assert np.square(straight + responses.bend(x, straight) - move).mean() < 0.2 * np.square(straight - move).mean()


def test_aligning_says_when_it_extrapolates(caplog):
    plant, model = running()
    model.align(read(plant, 0), like=1)
    assert "extrapolate" not in caplog.text
    model.align(read(plant, 0, np.array([12, 0, 0, 0])), like=1)
    assert "extrapolate" in caplog.text


def test_the_command_has_exit_codes_and_json_and_changes_nothing():
    plant, model = running()
    model.save("m", memory=False)
    stored = Path("m/model.safetensors").read_bytes()
    read(plant, 2).to_csv("same.csv", index=False)
    read(plant, 2, np.array([0, 3, 0, 0])).to_csv("moved.csv", index=False)
    assert [cli("drift", "m", name).exit_code for name in ("same.csv", "moved.csv", "absent.csv")] == [0, 3, 2]
    result = cli("drift", "m", "same.csv", "moved.csv", "--json", "--out=d.html")
    assert [(one["batch"], one["is_new"]) for one in json.loads(result.stdout)["batches"]] == [
        ("same", False),
        ("moved", True),
    ]
    assert "&lt;b&gt;flow$" in (page := Path("d.html").read_text()) and "<b>flow" not in page
    assert cli("transform", "m", "moved.csv", "--like=2", "--out=back.csv").exit_code == 0
    assert cli("drift", "m", "back.csv").exit_code == 0
    assert "choose another name" in cli("transform", "m", "moved.csv", "--like=2", "--out=same.csv").output
    assert Path("m/model.safetensors").read_bytes() == stored


def test_a_name_follows_its_latent_through_an_update_and_a_save():
    plant, model = running()
    x = read(plant, 0)
    before = model.name_latent("changing_2", "wear").transform(x)[:, 1]
    model.partial_fit(read(plant, 0, np.array([1, 1, 0, 0]))).save("m")
    loaded = ContinualICA.load("m")
    assert np.corrcoef(loaded.transform(x)[:, list(loaded.get_feature_names_out()).index("wear")], before)[0, 1] > 0.99
    with pytest.raises(InputError, match="invariant latents may be any mixture"):
        loaded.name_latent("invariant_1", "load")


def test_a_model_of_format_1_checks_rows_by_its_memory():
    folder = ROOT / "tests" / "fixtures" / "format1"
    model = ContinualICA.load(folder / "model")
    rows = pd.read_csv(folder / "rows.csv")[model.feature_names_in_]
    assert model.drift(rows + 50 * rows.std()).is_new
