"""Does any α withstand wrong labels better than Shannon?

Each seed draws 435 Rotterdam patients and flips a share of their labels. The whole grid is swept on the
flipped labels, and the out-of-fold predictions are scored against the true ones. A test patient's label
has no part in that patient's prediction, so this is training on noise and testing on clean labels.
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from shared import five_year_recurrence, study_of
from sklearn.metrics import roc_auc_score

from thc_nb import sweep

SEEDS, NOISE = 3, (0.0, 0.15, 0.3)


def scores(noise: float, seed: int) -> list[dict[str, object]]:
    table = five_year_recurrence(435, seed)
    truth = table.set_index(table["pid"].astype(str))["recur"]
    flipped = table.assign(
        recur=table["recur"] ^ (np.random.default_rng(seed).random(len(table)) < noise).astype(int)
    )
    with tempfile.TemporaryDirectory() as name:
        every = sweep(study_of(flipped, Path(name), seed=seed), out=Path(name) / "runs").predictions
        by_auc = sweep(
            study_of(flipped, Path(name), seed=seed, metric="auc"), out=Path(name) / "runs"
        ).predictions
    every = pd.concat([every, by_auc.query("model == 'auto'").assign(model="auto, by AUC")])
    every = every.assign(
        label=every["patient"].map(truth),
        model=every["model"].mask(every["model"] == "network", every["alpha"].astype(str)),
    )
    return [
        {
            "noise": noise,
            "seed": seed,
            "model": model,
            "auc": roc_auc_score(fit["label"], fit["logit"]),
            "accuracy": np.mean((fit["logit"] > 0) == fit["label"]),
        }
        for (model, _), fit in every.groupby(["model", "fold"])
    ]


def main() -> None:
    fits = pd.DataFrame([row for noise in NOISE for seed in range(SEEDS) for row in scores(noise, seed)])
    for metric in ("auc", "accuracy"):
        means = fits.pivot_table(metric, ["noise", "seed"], "model")
        gains = means.sub(means["1.0"], axis=0).groupby("noise")
        table = pd.concat(
            {metric: means.groupby("noise").mean().T, "gain": gains.mean().T, "its SE": gains.sem().T}, axis=1
        )
        print(table.round(3).to_string())


if __name__ == "__main__":
    main()
