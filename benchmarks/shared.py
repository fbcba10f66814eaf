"""What the benchmarks have in common."""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import pandas as pd

from thc_nb import load_study, read_table
from thc_nb.commands.phantoms import write_phantoms
from thc_nb.io.study import Study

COMMAND = Path(sys.executable).parent / "thc-nb"


def public_study(name: str) -> Study:
    "The study file of a public cohort, in the folder that THC_NB_DATA names."
    if "THC_NB_DATA" not in os.environ:
        sys.exit("Set THC_NB_DATA to the folder of the public cohorts.")
    return load_study(Path(os.environ["THC_NB_DATA"]) / name)


def changed(study: Study, **sections: dict[str, Any]) -> Study:
    "`study` with some keys of some sections replaced."
    return study.model_copy(
        update={name: getattr(study, name).model_copy(update=keys) for name, keys in sections.items()}
    )


def phantom_study(folder: Path, patients: int, settings: str = "") -> Path:
    "A study file for synthetic phantoms, with default settings but for the dotted keys in `settings`."
    path = write_phantoms(folder, patients=patients)
    path.write_text(f"{settings}\n{path.read_text().partition('[images]')[0]}")
    return path


def timed_command(*arguments: object) -> float:
    "The seconds that `thc-nb` takes."
    start = time.perf_counter()
    subprocess.run([COMMAND, *map(str, arguments)], check=True, capture_output=True)
    return time.perf_counter() - start


def five_year_recurrence(patients: int, seed: int) -> pd.DataFrame:
    "A random part of the Rotterdam patients whose five-year status is known, with that status as `recur`."
    study = public_study("rotterdam")
    table = read_table(study.path.parent / study.cohort.table)
    known = table[table["recur"].eq(1) | table["rtime"].ge(1826)]
    return known.assign(recur=known["recur"].where(known["rtime"].le(1826), 0)).sample(
        patients, random_state=seed
    )


def study_of(table: pd.DataFrame, folder: Path, **training: Any) -> Study:
    "Rotterdam's predictors and the outcome `recur`, for a table from `five_year_recurrence`."
    table.to_csv(path := folder / "clinical.csv", index=False)
    cohort = changed(public_study("rotterdam"), cohort={"table": str(path)}).cohort
    outcomes = {"recur": {"column": "recur", "event": [1]}}
    return Study.model_validate({"cohort": cohort, "outcomes": outcomes, "training": training})


def control(widget: Any, description: str) -> Any:
    "The first control in a dashboard that has this description."
    if getattr(widget, "description", "") == description:
        return widget
    return next(
        filter(None, (control(child, description) for child in getattr(widget, "children", ()))), None
    )
