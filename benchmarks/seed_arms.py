"""False winners with real training: table-only fits whose arms differ only in their seed.

Each of 10 cohorts is 435 Rotterdam patients. On each, 24 arms are trained at α = 1, and 50 sweeps are
made by drawing 21 of them, one to stand for Shannon. The cohorts, not the sweeps, set the standard error.
"""

import tempfile
from pathlib import Path

import loky
import numpy as np
import pandas as pd
from shared import five_year_recurrence, study_of

from thc_nb import compare_alphas
from thc_nb.base.presets import ON_TABLES
from thc_nb.base.values import PAPER_GRID
from thc_nb.commands.planning import plan_study
from thc_nb.cross_validation import splits
from thc_nb.dataset import validation_rows
from thc_nb.stats.scores import score
from thc_nb.training import Network, Training

COHORTS, ARMS, SWEEPS, METRICS = 10, 24, 50, ("accuracy", "auc")


def false_winners(cohort: int) -> dict[tuple[str, str], float]:
    with tempfile.TemporaryDirectory() as name:
        study = study_of(five_year_recurrence(435, cohort), Path(name))
        experiment = plan_study(study, Path(name) / "runs").experiments["recur"]
    dataset, rows = experiment.dataset, []
    for fold, split in enumerate(splits(dataset, study.training), 1):
        train = dataset[split.train]
        held = validation_rows(train.patients, ON_TABLES.validation, np.random.default_rng(split.seed))
        for arm in range(ARMS):
            model = Training(
                Network(), train, np.flatnonzero(~held), np.flatnonzero(held), [arm, 1, fold]
            ).run()
            logit = model.logits(dataset[split.test])
            scores = {
                one: float(score(one, dataset.label[split.test], logit, logit, np.ones(len(logit))))
                for one in METRICS
            }
            rows.append({"arm": arm, "fold": fold, **scores})
    fits, rng, found = pd.DataFrame(rows), np.random.default_rng(cohort), []
    for _ in range(SWEEPS):
        drawn = fits.assign(
            alpha=fits["arm"].map(dict(zip(rng.permutation(ARMS), PAPER_GRID, strict=False)))
        ).dropna()
        tables = {metric: compare_alphas(drawn.assign(score=drawn[metric])) for metric in METRICS}
        found.append(
            {
                (metric, rule): tables[metric][rule].any()
                for metric in METRICS
                for rule in ("better", "better_paper")
            }
        )
    return (100 * pd.DataFrame(found).mean()).to_dict()


def main() -> None:
    pool = loky.get_reusable_executor(
        env={"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "LOKY_MAX_MEMORY_LEAK_SIZE": "1e12"}
    )
    print(
        pd.DataFrame(list(pool.map(false_winners, range(COHORTS))))
        .agg(["mean", "sem"])
        .T.round(1)
        .to_string()
    )


if __name__ == "__main__":
    main()
