"""Measure `drift`, `align` and `--window auto`, and fill the tables of docs/results/drift.md.

    python benchmarks/studies/drift.py plants|changes|speed [--models FOLDER]
    python benchmarks/studies/drift.py tunnel --tunnel FOLDER [--models FOLDER]

Fitted models are kept in `--models`, so that a second run need not fit them again.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from drift_oracle import oracle_miss
from drift_plants import FAULTS, Running, broken
from pages import markdown, replace_block
from plants import Plant
from scipy.linalg import fractional_matrix_power
from scipy.stats import chi2, ks_2samp
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from ccrl_avalanche import ContinualICA
from ccrl_avalanche.ica.change_points import change_points
from ccrl_avalanche.ica.monitor.baseline import Baseline
from ccrl_benchmarks.light_tunnel import DOMAINS, LATENTS, SENSORS

PAGE = "results/drift.md"
SIZES = {8: 4, 20: 6, 50: 6}
"""Causes, by the number of sensors. Three of them change."""
SENSING = {"linear": 0.0, "saturating": 0.7}
ORDERS = {"independent": 0.0, "in time order": 0.9}
KEYS = ["sensors", "rows", "columns"]
BATCH, CASES, LEVEL = 300, 80, 0.01
SEEDS, EFFORT = {"linear": 5, "saturating": 2}, 0.25
"""A saturating plant needs a flow, which takes minutes at full effort."""
REGRESSIONS = {"ridge": Ridge, "nearest neighbours": KNeighborsRegressor}


def plants() -> Iterator[tuple[dict[str, Any], Plant]]:
    for sensing, order, columns in product(SENSING, ORDERS, SIZES):
        recipe = {"persistence": ORDERS[order], "saturation": SENSING[sensing]}
        yield (
            dict(zip(KEYS, (sensing, order, columns), strict=True)),
            Plant(columns, SIZES[columns], domains=8, noise=0.2, **recipe),
        )


def fitted(folder: Path, fit: Callable[[], ContinualICA]) -> ContinualICA:
    if not folder.exists():
        fit().save(folder)
    model = ContinualICA.load(folder)
    model.baseline_ = Baseline.of(model.learner_)  # by today's code
    return model


def rivals(known: np.ndarray, causes: int) -> Callable[[np.ndarray, np.ndarray], dict[str, tuple[int, bool]]]:
    """Each gives the column that it puts first, and whether it blames any. Both are told what they need to know: the
    test the batch's own domain, and PCA the number of causes."""
    pca = make_pipeline(StandardScaler(), PCA(causes)).fit(known)

    def contributions(x: np.ndarray) -> np.ndarray:
        return np.square(x - pca.inverse_transform(pca.transform(x))).mean(0)

    usual = contributions(known)

    def judge(x: np.ndarray, own: np.ndarray) -> dict[str, tuple[int, bool]]:
        test, ratios, level = ks_2samp(x, own, method="asymp"), contributions(x) / usual, LEVEL / x.shape[1]
        return {
            "KS": (test.statistic.argmax(), test.pvalue.min() < level),
            "PCA": (ratios.argmax(), ratios.max() > chi2.isf(level, len(x)) / len(x)),
        }

    return judge


def drift_cases(running: Running, model: ContinualICA, x: np.ndarray, domain: np.ndarray, count: int) -> Iterator[dict]:
    judge, rng = rivals(x, running.plant.latents), running.rng
    for u in np.arange(count) % running.plant.domains:
        fresh, moved, far = (running.read(running.causes(u, BATCH, running.shift(size))) for size in (0, 1, 3))
        found, culprit = model.drift(moved), rng.integers(x.shape[1])
        case = {"false alarm": model.drift(fresh).is_new, "detected": found.is_new, "blamed": bool(found.suspects)}
        case |= {"blamed, 3 deviations": bool(model.drift(far).suspects)}
        case |= {f"{name} blamed": blames for name, (_, blames) in judge(moved, x[domain == u]).items()}
        for fault in FAULTS:
            found = model.drift(faulty := broken(moved, culprit, fault, rng))
            case[fault] = found.columns.argmax() == culprit
            case[f"{fault} suspect"] = [one.column for one in found.suspects[:1]] == [f"x{culprit}"]
            case |= {f"{name} {fault}": first == culprit for name, (first, _) in judge(faulty, x[domain == u]).items()}
        yield case


def coral(x: np.ndarray, like: np.ndarray) -> np.ndarray:
    """Sun, Feng and Saenko's correlation alignment, of standardised columns, with the means matched too."""
    own, other = np.corrcoef(x.T), np.corrcoef(like.T)
    carrier = fractional_matrix_power(own, -0.5) @ fractional_matrix_power(other, 0.5)
    return (x - x.mean(0)) / x.std(0) @ carrier.real * like.std(0) + like.mean(0)


def align_cases(running: Running, model: ContinualICA) -> Iterator[dict]:
    """The quantity is a cause that never changes. The other domain is one that the model has not seen."""
    for u in range(running.plant.domains):
        v = (u + 1) % running.plant.domains
        causes = [running.causes(u, 1000), running.causes(u, 1000), running.causes(v, 1000, running.shift())]
        train, own, other = map(running.read, causes)
        rows = {"own": own, "other": other, "aligned": model.align(other, like=u), "CORAL": coral(other, train)}
        for name, regression in REGRESSIONS.items():
            predict = make_pipeline(StandardScaler(), regression()).fit(train, causes[0][:, -1]).predict
            errors = {key: np.square(predict(x) - causes[1 + (key != "own")][:, -1]).mean() for key, x in rows.items()}
            yield {"regression": name, **errors}


def shares(cases: pd.DataFrame, columns: dict[str, str], keys: list[str] = KEYS) -> str:
    means = cases.groupby(keys, sort=False)[list(columns)].mean()
    rows = [[*map(str, key), *(f"{value:.0%}" for value in row)] for key, row in means.iterrows()]
    everything = ["**all**", *[""] * (len(keys) - 1), *(f"**{value:.0%}**" for value in cases[list(columns)].mean())]
    return markdown([[*keys, *columns.values()], *rows, everything])


def study_plants(models: Path) -> None:
    drifts, aligns = list[dict](), list[dict]()
    for key, plant in plants():
        for seed in range(seeds := SEEDS[key["sensors"]]):
            x, domain = (running := Running(plant, seed)).history()
            learner = ContinualICA(effort=EFFORT, random_state=seed)
            model = fitted(models / "-".join(map(str, [*key.values(), seed])), lambda: learner.fit(x, domain=domain))  # noqa: B023
            drifts += [key | case for case in drift_cases(running, model, x, domain, CASES // seeds)]
            aligns += [key | case for case in align_cases(running, model)]
    cases = pd.DataFrame(drifts)
    replace_block(PAGE, "alarms", shares(cases, {"false alarm": "false alarms", "detected": "a shift is detected"}))
    blames = {
        "blamed": "`drift`",
        "KS blamed": "KS",
        "PCA blamed": "PCA",
        "blamed, 3 deviations": "`drift`, 3 deviations",
    }
    replace_block(PAGE, "blames", shares(cases, blames))
    replace_block(PAGE, "first", shares(cases, {fault: fault for fault in FAULTS}))
    replace_block(PAGE, "suspects", shares(cases, {f"{fault} suspect": fault for fault in FAULTS}))
    table = [["sensors", "method", *FAULTS]]
    for (sensing, own), (name, prefix) in product(
        cases.groupby("sensors"), {"`drift`": "", "KS": "KS ", "PCA": "PCA "}.items()
    ):
        table.append([str(sensing), name, *(f"{own[prefix + fault].mean():.0%}" for fault in FAULTS)])
    replace_block(PAGE, "rivals", markdown(table))
    replace_block(PAGE, "align", regained(pd.DataFrame(aligns)))


def regained(cases: pd.DataFrame) -> str:
    keys, errors = ["regression", "sensors", "rows"], ["own", "other", "aligned", "CORAL"]
    table = [[*keys, "own domain", "the other", "aligned", "CORAL", "regained by `align`", "by CORAL"]]
    for key, (own, other, *mended) in cases.groupby(keys)[errors].mean().iterrows():
        back = (f"{(other - error) / (other - own):.0%}" for error in mended)
        table.append([*key, *(f"{error:.3f}" for error in (own, other, *mended)), *back])
    return markdown(table)


def change_cases(plant: Plant, seed: int, segments: int = 8) -> dict[str, float]:
    """One series, in which a cause steps by two deviations after each segment of 500 to 1,000 rows."""
    running = Running(plant, seed)
    lengths, levels = running.rng.integers(500, 1001, segments), [np.zeros(plant.latents)]
    while len(levels) < segments:
        step = running.shift(2)
        levels.append(levels[-1] + (step if np.abs(levels[-1] + step).max() <= 2 else -step))
    path, cuts, shorter = np.repeat(levels, lengths, 0), lengths.cumsum()[:-1], np.minimum(lengths[:-1], lengths[1:])
    found = np.array(change_points(x := running.read(causes := running.causes(0, len(path), path))))
    misses, allowed = np.abs(found[:, None] - cuts) / shorter, (0.02 * shorter).astype(int)
    steady = change_points(running.read(running.causes(0, lengths.sum())))
    return {
        "placed": (misses <= 0.02).any(0).mean(),
        "oracle": np.mean(
            [oracle_miss(running, x, causes, path, cut, n) <= n for cut, n in zip(cuts, allowed, strict=True)]
        ),
        "found": (misses <= 0.2).any(0).mean(),
        "extra": len(found) >= segments,
        "steady": bool(steady),
    }


def study_changes(seeds: range = range(10)) -> str:
    cases = pd.DataFrame(key | change_cases(plant, seed) for key, plant in plants() for seed in seeds)
    titles = {
        "placed": "within 2%",
        "oracle": "the oracle",
        "found": "within 20%",
        "extra": "series with too many cuts",
    }
    return shares(cases, titles | {"steady": "steady series that are cut"})


def study_tunnel(folder: Path, models: Path) -> None:
    files = {name: pd.read_csv(folder / f"uniform_{name}.csv")[SENSORS][:1000] for name in DOMAINS}
    known = pd.concat({name: rows[:-BATCH] for name, rows in files.items()})
    learner = ContinualICA(len(LATENTS), random_state=0)
    model = fitted(models / "tunnel", lambda: learner.fit(known, domain=known.index.get_level_values(0)))
    held_out, rng = [rows[-BATCH:] for rows in files.values()], np.random.default_rng(0)
    found = list(map(model.drift, held_out))
    counts = sum(one.is_new for one in found), sum(bool(one.suspects) for one in found)
    replace_block(
        PAGE, "tunnel", f"Of the {len(files)} batches, {counts[0]} raised an alarm and {counts[1]} blamed a sensor.\n"
    )
    table = [["sensor", "offset of 0.3", "gain of 0.7 or 1.3", "offset of 1", "readings doubled", "another is blamed"]]
    for j, sensor in enumerate(SENSORS):
        cases = [
            [pd.DataFrame(broken(x.to_numpy(), j, fault, rng), columns=SENSORS) for fault in FAULTS[:2]]
            + [x.assign(**{sensor: values}) for values in (x[sensor] + x[sensor].std(), 2 * x[sensor])]
            for x in held_out
        ]
        first = np.array([[(model.drift(x).suspects or [None])[0] for x in case] for case in cases], object)
        names = np.vectorize(lambda one: one.column if one else "")(first)
        table.append([f"`{sensor}`", *map(str, (names == sensor).sum(0)), str((~np.isin(names, ["", sensor])).sum())])
    replace_block(PAGE, "tunnel faults", markdown(table))


def study_speed(models: Path) -> None:
    """The model is the study's largest flow. A batch with a faulty sensor takes longest."""
    key, plant = list(plants())[-1 - len(SIZES)]
    x, domain = (running := Running(plant, 0)).history()
    folder = models / "-".join(map(str, [*key.values(), 0]))
    model = fitted(folder, lambda: ContinualICA(effort=EFFORT, random_state=0).fit(x, domain=domain))
    with tempfile.TemporaryDirectory() as own:
        rows = broken(running.read(running.causes(0, 100_000)), 0, "offset", running.rng)
        pd.DataFrame(rows).add_prefix("x").to_csv(f"{own}/rows.csv", index=False, float_format="%.6g")
        model.save(f"{own}/model")
        script = "from ccrl_avalanche.cli.main import main; main()"
        done = subprocess.run([sys.executable, "-c", script, "drift", f"{own}/model", f"{own}/rows.csv"], check=False)
    assert done.returncode == 3
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    replace_block(PAGE, "speed", f"It took {used.ru_utime + used.ru_stime:.1f} seconds of one core.\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["plants", "changes", "tunnel", "speed"])
    parser.add_argument("--models", type=Path)
    parser.add_argument("--tunnel", type=Path)
    chosen = parser.parse_args()
    with tempfile.TemporaryDirectory() as spare:
        models = chosen.models or Path(spare)
        {
            "plants": lambda: study_plants(models),
            "changes": lambda: replace_block(PAGE, "changes", study_changes()),
            "tunnel": lambda: study_tunnel(chosen.tunnel, models),
            "speed": lambda: study_speed(models),
        }[chosen.study]()


if __name__ == "__main__":
    main()
