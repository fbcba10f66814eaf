"""Can a network see? Cross-validate arms on outcomes planted on the Lung1 scans, or on the real one.

python benchmarks/planted.py --out DIR --arms default scan radiomics --seed 1
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from shared import public_study
from sklearn.metrics import roc_auc_score

from thc_nb import Cohort, Network, cross_validate

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from planting import KNOWN, plant

OFF = ["soft_tissue", "mask", "regions", "normalise", "warm_start", "rejoin", "augmentation", "one_cycle"]
ARMS = {
    "volume": "volume",
    "radiomics": "radiomics",
    "default": Network(),
    "default, no reconstruction": Network(reconstruction_weight=0),
    "scan": Network(inputs="scan"),
    "scan, no reconstruction": Network(inputs="scan", reconstruction_weight=0),
    "scan, heavy reconstruction": Network(inputs="scan", reconstruction_weight=100),
    "scan, untrained": Network(inputs="scan", epochs=1, learning_rate=1e-9),
    **{f"scan, no {key}": Network(inputs="scan", **{key: False}) for key in OFF},
    "paper": Network(preset="paper"),
}


def lung1(table: pd.DataFrame, outcome: str, options: argparse.Namespace) -> Cohort:
    "The scans with a planted outcome and a column of noise or, for `real`, as the public study has them."
    study = public_study("lung1")
    folder, real = study.path.parent, outcome == "real"
    return Cohort.from_frame(
        pd.read_csv(folder / study.cohort.table) if real else table,
        study.cohort.id if real else "id",
        study.outcomes["death_2y"].model_dump(exclude_defaults=True) if real else outcome,
        quantitative=study.cohort.quantitative if real else ["noise"],
        qualitative=study.cohort.qualitative if real else [],
        scans=folder / "ct/{id}.nii.gz",
        masks=None if options.no_masks else folder / "mask/{id}.nii.gz",
        shape=options.shape,
        cache=Path(options.out) / "scans",
        synthetic=not real,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=["default", "scan", "radiomics"])
    parser.add_argument("--outcomes", nargs="+", default=KNOWN, help="planted properties, or real")
    parser.add_argument("--seed", type=int, default=1, help="of the planted labels and of the folds")
    parser.add_argument("--shape", type=int, nargs=3, default=[64, 64, 32])
    parser.add_argument("--folds", type=int, default=5)
    parser.add_argument("--no-masks", action="store_true")
    parser.add_argument("--shuffle", action="store_true", help="permute the planted labels")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--out", required=True, help="a folder for the prepared scans")
    options = parser.parse_args()
    planted = options.outcomes != ["real"]
    table = plant(public_study("lung1").path.parent, options.seed) if planted else pd.DataFrame()
    arms, found, seconds = {name: ARMS[name] for name in options.arms}, {}, {}
    for outcome in options.outcomes:
        if options.shuffle:
            table[outcome] = np.random.default_rng(options.seed).permutation(table[outcome])
        cohort = lung1(table, outcome, options)
        [analysis] = cross_validate(
            cohort, arms, folds=options.folds, seed=options.seed, workers=options.workers
        ).values()
        found[outcome] = analysis.summary.set_index("model")["auc"]
        if outcome in table:
            found[outcome]["best possible"] = roc_auc_score(table[outcome], table[f"{outcome}_truth"])
        for name in analysis.networks:
            seconds[name] = np.mean([fit.note["seconds"] for fit in analysis.fits[name].values()])
    result = pd.DataFrame(found)
    print(f"AUC, {'synthetic' if planted else 'real'} labels: {' '.join(sys.argv[1:])}")
    print(
        result.assign(mean=result.mean(axis=1), seconds=pd.Series(seconds)).round(3).to_string(), flush=True
    )


if __name__ == "__main__":
    main()
