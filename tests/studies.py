"""Small synthetic studies, and the command line as a user calls it."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import ipywidgets as widgets
import numpy as np
import pandas as pd
from scipy.special import expit

from thc_nb import Cohort

BIN = Path(sys.executable).parent
ROOT = Path(__file__).parent.parent
COLUMNS = {"quantitative": ["age"], "qualitative": ["stage"]}
ENDS = [365, 730, 1095]


def clinical(count=120, seed=0):
    rng = np.random.default_rng(seed)
    age, stage = rng.normal(60, 10, count).round(1), rng.choice(["I", "II", "III"], count)
    event = rng.random(count) < expit((age - 60) / 10 + (stage == "III") - 0.7)
    ids = [f"{number:03}" for number in range(count)]
    return pd.DataFrame({"id": ids, "age": age, "stage": stage, "relapse": np.where(event, "yes", "no")})


def simulated(count, death_rate=0.0):
    """Exponential times, with the true incidence at each of `ENDS`."""
    rng, table = np.random.default_rng(0), clinical(count)
    rate = np.exp(0.06 * (table["age"] - 60) + 0.8 * table["stage"].eq("III")).to_numpy() / 1500
    times = np.column_stack(
        [
            rng.exponential(1 / rate),
            rng.exponential(1 / (death_rate + 1e-12), count),
            rng.uniform(0, 2200, count),
        ]
    )
    first, both = times.argmin(axis=1), (rate + death_rate)[:, None]
    table = table.assign(
        days=times.min(axis=1), relapse=np.where(first == 0, "yes", "no"), dead=1 * (first == 1)
    )
    return table.assign(id=[f"{one:05}" for one in table.index]), rate[:, None] / both * -np.expm1(
        -both * ENDS
    )


def _value(value):
    if isinstance(value, dict):
        return (
            "{"
            + ", ".join(f"{json.dumps(key)} = {_value(one)}" for key, one in value.items() if one is not None)
            + "}"
        )
    return json.dumps(value)


def write_study(folder, table=None, **changes):
    """A table-only study. Each keyword is a section whose keys replace the defaults; None drops a key."""
    folder.mkdir(parents=True, exist_ok=True)
    (clinical() if table is None else table).to_csv(folder / "clinical.csv", index=False)
    sections = {
        "cohort": {"table": "clinical.csv", "id": "id", "quantitative": ["age"], "qualitative": ["stage"]},
        "outcomes": {"relapse": {"column": "relapse", "event": ["yes"]}},
        "training": {"alphas": [2.3], "epochs": 6, "folds": 3},
    }
    for name, keys in changes.items():
        sections[name] = sections.get(name, {}) | keys
    (folder / "study.toml").write_text(
        "".join(f"{name} = {_value(keys)}\n" for name, keys in sections.items())
    )
    return folder / "study.toml"


def scan_study(folder, phantoms, table=None, **changes):
    """A study of a copy of the phantoms, at a tiny size."""
    shutil.copytree(phantoms, folder, dirs_exist_ok=True)
    defaults = {
        "cohort": {"id": "patient", "scans": "ct/{id}.nii.gz", "masks": "mask/{id}.nii.gz"}
        | {"quantitative": ["hemoglobin"], "qualitative": ["N"]},
        "outcomes": {"relapse": {"column": "recurrence", "event": ["yes"]}},
        "images": {"shape": [16, 16, 8]},
        "training": {"epochs": 2, "folds": 2},
    }
    sections = {name: defaults.get(name, {}) | changes.get(name, {}) for name in defaults | changes}
    return write_study(folder, pd.read_csv(phantoms / "clinical.csv") if table is None else table, **sections)


def run(program, *arguments, **options):
    options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True, "timeout": 300} | options
    return subprocess.run([BIN / program, *map(str, arguments)], check=False, **options)


def stored_fits(folder):
    return {file: file.stat().st_mtime_ns for file in folder.glob("store/*/*.safetensors")}


def cohort_of(table, **keys):
    return Cohort.from_frame(
        table.assign(relapse=table["relapse"].eq("yes")), "id", "relapse", **COLUMNS | keys
    )


def walk(widget):
    yield widget
    for child in getattr(widget, "children", ()):
        yield from walk(child)


def control(widget, description):
    return next(one for one in walk(widget) if getattr(one, "description", "") == description)


def pictures(widget):
    return [bytes(one.value) for one in walk(widget) if isinstance(one, widgets.Image)]
