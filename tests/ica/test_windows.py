"""Time as the domain."""

import numpy as np
import pandas as pd
import pytest
from drift_plants import Running
from plants import Plant

from ccrl_avalanche import InputError, fit, update
from ccrl_avalanche.ica.change_points import change_points

TIMES = pd.date_range("2025-01-20", "2025-04-20 23:00", freq="3h")


def logged(times, levels=0):
    plant = Running(Plant(8, 3, 2, 1, noise=0.2), 200)
    return pd.DataFrame(plant.read(plant.causes(0, len(times), levels)), columns=list("abcdefgh")).assign(when=times)


def counts(times, form):
    return pd.Series(times.strftime(form)).value_counts().to_dict()


@pytest.mark.parametrize(
    "form",
    ["%Y-%m-%d %H:%M:%S", "%d.%m.%Y %H:%M", "%m/%d/%Y %I:%M %p", "%d %b %Y %H:%M", "%Y-%m-%dT%H:%M:%S+01:00", "unix"],
)
def test_months_are_cut_however_dates_are_written_and_ordered(form):
    written = (TIMES - pd.Timestamp(0)) // pd.Timedelta(seconds=1) if form == "unix" else TIMES.strftime(form)
    logged(written).rename(columns={"when": "time"}).sample(frac=1, random_state=0).to_csv("log.csv", index=False)
    assert fit("log.csv", window="1M", out="m").domains_ == counts(TIMES, "%Y-%m")


def test_weeks_are_those_of_the_calendar_and_days_end_at_the_zones_midnight():
    logged(TIMES).to_csv("log.csv", index=False)
    assert fit("log.csv", window="1W", out="weeks").domains_ == counts(TIMES, "%G-W%V")
    hours = pd.date_range("2025-03-28 23:00", periods=95, freq="1h", tz="UTC")
    logged(hours).to_csv("utc.csv", index=False)
    days = fit("utc.csv", window="1D", zone="Europe/Berlin", out="days").domains_
    assert days == counts(hours.tz_convert("Europe/Berlin"), "%Y-%m-%d") and days["2025-03-30"] == 23


def test_a_day_and_month_that_could_be_swapped_are_asked_about():
    hours = pd.date_range("2025-03-01", periods=96, freq="1h")
    logged(hours.strftime("%d/%m/%Y %H:%M")).to_csv("log.csv", index=False)
    with pytest.raises(InputError, match="day and month could be swapped"):
        fit("log.csv", window="1D", out="m")
    assert fit("log.csv", window="1D", dates="day-first", out="m").domains_ == counts(hours, "%Y-%m-%d")


@pytest.mark.parametrize("window", ["1M", 200])
def test_an_update_continues_the_open_window_and_adds_no_row_twice(window):
    frame = logged(TIMES)
    frame[:450].to_csv("log.csv", index=False)
    fit("log.csv", window=window, out="m")
    frame.to_csv("log.csv", index=False)
    expected = counts(TIMES, "%Y-%m") if window == "1M" else dict(enumerate([200, 200, 200, len(TIMES) - 600]))
    assert sorted(update("m", "log.csv").domains_.values()) == sorted(expected.values())


def test_steps_are_found_and_a_steady_series_is_left_whole():
    levels = np.repeat([[0, 0, 0], [2, 0, 0], [2, -2, 0]], [250, 280, len(TIMES) - 530], 0)
    logged(TIMES, levels).to_csv("log.csv", index=False)
    lengths = list(fit("log.csv", window="auto", out="m").domains_.values())
    np.testing.assert_allclose(np.cumsum(lengths), [250, 530, len(TIMES)], atol=5)
    slow = Running(Plant(8, 3, 2, 1, noise=0.2, persistence=0.9), 200)
    assert change_points(slow.read(slow.causes(0, 5000))) == []


def test_a_step_in_slow_rows_is_placed_by_its_jump_and_a_spike_is_no_step():
    plant = Running(Plant(20, 3, 2, 1, noise=0.2, persistence=0.9), 200)
    levels = np.repeat([[0, 0, 0], [2, 0, 0], [2, 2, 0], [0, 2, 0]], 500, 0)
    levels[250, 2] = 4
    np.testing.assert_allclose(change_points(plant.read(plant.causes(0, 2000, levels))), [500, 1000, 1500], atol=2)
