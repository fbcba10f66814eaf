"""When does α matter? Train each loss under each condition, and score it on right labels that it never saw.

python benchmarks/when_alpha.py table nbs/studies/when_alpha_table.csv
python benchmarks/when_alpha.py scans nbs/studies/when_alpha_scans.csv
"""

import argparse
import sys
import tempfile
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy.special import expit
from shared import changed, public_study
from sklearn.metrics import roc_auc_score

from thc_nb import Network
from thc_nb.base.errors import Problems
from thc_nb.dataset import Dataset
from thc_nb.io.cohort import read_cohort

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from planting import plant

LOSSES = {
    "Shannon": {},
    "THC 1.5": {"alpha": 1.5},
    "THC 2.3": {"alpha": 2.3},
    "score 2.3": {"alpha": 2.3, "loss": "tsallis_score"},
    "focal": {"loss": "focal"},
}


@dataclass(frozen=True)
class Condition:
    wrong: float = 0.2  # the share of training labels that are flipped
    events: float = 0.5
    size: float = 1  # the share of the training patients that are used
    epochs: int | None = None  # with no early stopping; by default the preset's own rule


CONDITIONS = {
    "right labels": Condition(wrong=0),
    "20% wrong": Condition(),
    "20% wrong, 15% events": Condition(events=0.15),
    "right labels, 15% events": Condition(wrong=0, events=0.15),
    "20% wrong, a quarter of the patients": Condition(size=0.25),
    "20% wrong, 10 epochs": Condition(epochs=10),
    "20% wrong, 100 epochs": Condition(epochs=100),
}


def table(seed: int) -> tuple[Dataset, np.ndarray, int]:
    "Twenty columns, of which five decide the outcome; its score; and how many patients are for training."
    columns = pd.DataFrame(np.random.default_rng(seed).normal(size=(4800, 20))).add_prefix("x")
    score = columns.iloc[:, :5].sum(axis=1) + columns["x0"] * columns["x1"]
    patients = pd.DataFrame({"patient": columns.index, "group": columns.index, "time": 0.0})
    return Dataset(patients, columns, columns[[]]), score.to_numpy() / score.std(), 800


def scans(seed: int, cache: Path) -> tuple[Dataset, np.ndarray, int]:
    "Lung1's tumour boxes, whole and with no clinical column, and their planted density."
    study = changed(public_study("lung1"), images={"shape": (16, 16, 8), "crop": False})
    dataset = read_cohort(study, cache, Problems()).everyone(None)[0].only([])
    score = plant(study.path.parent, 0).set_index("id")["density_truth"][dataset.patients["patient"]]
    order = np.random.default_rng(seed).permutation(len(dataset))
    return dataset[order], score.to_numpy()[order], 200


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", choices=["table", "scans"])
    parser.add_argument("out", help="a CSV file, with a row for each fit")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    options, rows, cache = parser.parse_args(), [], tempfile.TemporaryDirectory()
    torch.set_num_threads(1)
    for seed, (name, condition) in product(options.seeds, CONDITIONS.items()):
        dataset, score, count = table(seed) if options.data == "table" else scans(seed, Path(cache.name))
        rng = np.random.default_rng([seed, 1])
        latent = 8 * score + rng.logistic(size=len(score))
        right = latent > np.quantile(latent, 1 - condition.events)
        given = right ^ (rng.random(len(right)) < condition.wrong)
        dataset = replace(dataset, patients=dataset.patients.assign(label=1.0 * given))
        train, test = dataset[np.arange(int(condition.size * count))], np.arange(count, len(dataset))
        for preset, (loss, keys) in product(["paper", "default"], LOSSES.items()):
            if (preset, condition.epochs) == ("paper", 100):  # that is its own rule
                continue
            length = {"epochs": condition.epochs, "patience": 0} if condition.epochs else {}
            arm = Network(preset=preset, inputs=["clinical", "scan"], **keys, **length)
            logits = arm.fit(train, [seed]).logits(dataset[test])
            rows.append(
                {"condition": name, "preset": preset, "loss": loss, "seed": seed}
                | {
                    "accuracy": np.mean((logits > 0) == right[test]),
                    "auc": roc_auc_score(right[test], logits),
                }
                | {
                    "brier": np.mean((expit(logits) - right[test]) ** 2),
                    "collapsed": int(not np.ptp(1 * (logits > 0))),
                }
            )
        pd.DataFrame(rows).round(3).to_csv(options.out, index=False)


if __name__ == "__main__":
    main()
