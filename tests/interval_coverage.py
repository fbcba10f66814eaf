"""How often each kind of interval covers its truth. As a script, it is the full simulation:

python tests/interval_coverage.py [COHORTS]

Cohorts are drawn from a synthetic population with known risks. Three ridge regressions are fitted, in
cross-validation or else on other patients, and a figure's truth is the same fits' in the population.
"""

import sys
from itertools import product

import numpy as np
import pandas as pd
from scipy.special import expit
from threadpoolctl import threadpool_limits

from thc_nb import compare_alphas
from thc_nb.dataset import Dataset, Encoder
from thc_nb.models.regression import select_regression
from thc_nb.results.predictions import long_table, part_of, subgroups
from thc_nb.stats.censoring import censoring_weights, followed
from thc_nb.stats.metrics import calibration_groups, fold_scores, metric_table
from thc_nb.stats.paired import at_least_chance, delong, mcnemar, nadeau_bengio, patient_error
from thc_nb.stats.scores import adjusted_for_selection, score

INPUTS = np.random.default_rng(0).normal(size=(1000, 6))
WOMAN = np.arange(1000) % 5 < 2
ARMS = [(slice(6), 2), (slice(6), 30), (slice(1, 6), 2)]  # the columns and the penalty
THRESHOLD = 0.3
CELLS = list(product([15, 60, 400], [False, True], ["cross-validation", "new patients"]))


def true_auc(risk, logit):
    """The AUC in a population whose members have an event with the chance `risk`."""
    level = np.unique(logit, return_inverse=True)[1]
    events, others = np.bincount(level, risk), np.bincount(level, 1 - risk)
    return events @ (others.cumsum() - others / 2) / events.sum() / others.sum()


def true_scores(risk, logit):
    sensitivity, specificity = np.average(logit > 0, weights=risk), np.average(logit <= 0, weights=1 - risk)
    return {
        "auc": true_auc(risk, logit),
        "accuracy": np.where(logit > 0, risk, 1 - risk).mean(),
        "balanced_accuracy": (sensitivity + specificity) / 2,
        "sensitivity": sensitivity,
        "specificity": specificity,
        "brier": np.mean((expit(logit) - risk) ** 2 + risk * (1 - risk)),
        "net_benefit": np.mean((expit(logit) >= THRESHOLD) * (risk - THRESHOLD) / (1 - THRESHOLD)),
    }


def true_regression(design, risk, offset=0):
    """The coefficients that a logistic regression tends to. The intercept comes first."""
    design = np.column_stack([np.ones(len(risk)), design])
    slopes = np.zeros(design.shape[1])
    for _ in range(12):
        fitted = expit(design @ slopes + offset)
        step = np.linalg.solve((design.T * fitted * (1 - fitted)) @ design, (risk - fitted) @ design)
        slopes += step
    return slopes


def draw_cohort(rng, risk, count, censored, folds):
    """Members of the population, as many as `check` asks for in each fold, and their dataset."""
    while True:
        members = rng.integers(len(risk), size=count)
        time = np.where(rng.random(count) < risk[members], rng.random(count), np.inf)
        lost = rng.uniform(0, 2.5, count) if censored else np.full(count, np.inf)
        label = np.where(lost < np.minimum(time, 1), np.nan, time < 1)
        time = np.where(np.isnan(label), lost, time)
        if min(np.sum(label == 0), np.sum(label == 1)) >= 2 * folds and followed(
            label, censoring_weights(label, time)
        ):
            patients = pd.DataFrame(
                {"patient": range(count), "group": range(count), "label": label, "time": time}
            )
            sex = pd.DataFrame({"sex": np.where(WOMAN[members], "F", "M")})
            return members, Dataset(patients, pd.DataFrame(INPUTS[members]).rename(columns=str), sex)


def ridge(members, label, columns, penalty):
    """A fit, as a function from inputs to logits."""
    inputs, label = INPUTS[members[~np.isnan(label)], columns], label[~np.isnan(label)]
    centred = inputs - inputs.mean(axis=0)
    slopes = np.linalg.solve(centred.T @ centred + penalty * np.eye(inputs.shape[1]), centred.T @ label)
    return lambda new: 4 * (label.mean() - 0.5 + (new[:, columns] - inputs.mean(axis=0)) @ slopes)


def of_one_model(table, dataset, risk, logits, truth):
    part, pooled, each = part_of(table, dataset, 0), np.concatenate(logits), np.tile(risk, len(logits))
    truth = truth.to_dict() | {
        "calibration_slope": true_regression(pooled, each)[1],
        "calibration_intercept": true_regression(np.empty((len(each), 0)), each, pooled)[0],
    }
    for row in metric_table(part, THRESHOLD).itertuples():
        yield row.metric, row.low, row.high, truth[row.metric]
    for row in subgroups(table, dataset, None).itertuples():
        if row.subgroup in ("F", "M"):
            own = np.tile(WOMAN ^ (row.subgroup == "M"), len(logits))
            yield "subgroup AUC", row.low, row.high, true_auc(each[own], pooled[own])
    edges = np.quantile(part["risk"], np.linspace(0, 1, np.clip(len(part) // 40, 3, 10) + 1)[1:-1])
    for row in calibration_groups(part).itertuples():
        own = np.searchsorted(edges, expit(pooled)) == np.searchsorted(edges, row.predicted)
        yield "observed risk", row.low, row.high, each[own].mean()


def of_differences(parts, truths):
    first, second = parts[0], parts[2]
    rival = at_least_chance(second)
    found, true = delong(first, rival), truths[0]["auc"] - (truths[2]["auc"] if rival is second else 0.5)
    yield "DeLong", found.low, found.high, true
    found = mcnemar(first, second)
    yield "McNemar", found.low, found.high, truths[0]["accuracy"] - truths[2]["accuracy"]


def over_folds(parts, truths):
    scores = [fold_scores(part) for part in parts]
    for metric in ("auc", "accuracy", "balanced_accuracy", "brier"):
        errors = {alpha: patient_error(part, parts[0], metric) for alpha, part in enumerate(parts, 1)}
        gains = np.array([truth[metric] - truths[0][metric] for truth in truths[1:]])
        found = nadeau_bengio((scores[2][metric] - scores[0][metric]).to_numpy()[None], errors[3])
        yield "Nadeau–Bengio", found.low, found.high, gains[1]
        arms = [
            table.reset_index().assign(alpha=place, score=table[metric].to_numpy())
            for place, table in enumerate(scores, 1)
        ]
        bounds = compare_alphas(pd.concat(arms), errors)[1:]
        yield "gain_low, all α at once", (bounds["gain_low"] - gains).max(), np.inf, 0
        yield "gain_high, all α at once", -np.inf, (bounds["gain_high"] - gains).min(), 0


def of_importance(rng, fits, tests, members, dataset, risk):
    def shuffled(inputs):
        return np.column_stack([rng.permutation(inputs[:, 0]), inputs[:, 1:]])

    weight, label, falls = censoring_weights(dataset.label, dataset.time), np.nan_to_num(dataset.label), []
    for fit, rows in zip(fits, tests, strict=True):
        inputs = INPUTS[members[rows]]
        aucs = [
            score("auc", label[rows], fit(one), None, weight[rows])
            for one in (inputs, *map(shuffled, [inputs] * 20))
        ]
        falls.append(aucs[0] - np.mean(aucs[1:]))
    found = nadeau_bengio(np.array([falls]), 1 / dataset.analysed.sum())
    true = np.mean([true_auc(risk, fit(INPUTS)) - true_auc(risk, fit(shuffled(INPUTS))) for fit in fits])
    yield "importance", found.low, found.high, true


def of_odds_ratios(dataset, risk):
    rows = np.flatnonzero(dataset.analysed)
    rows, dataset = rows[: round(0.7 * len(rows))], dataset.only([*"012345"])
    encoder, weight = Encoder.learn(dataset[rows], unit=True), censoring_weights(dataset.label, dataset.time)
    found = select_regression(encoder, encoder.encode(dataset)[rows], dataset.label[rows], weight[rows])
    table = adjusted_for_selection(found.odds_ratios, 6, dataset.label)
    slopes = true_regression(INPUTS[:, table["variable"].to_numpy(int)], risk)[1:]
    for row, slope in zip(table.itertuples(), slopes, strict=True):
        yield "odds ratio", row.adjusted_low, row.adjusted_high, np.exp(slope * float(row.term.split()[1]))


def intervals(count, censored, design, seed):
    """The kind, the bounds and the truth of every interval for one cohort."""
    rng, signal = np.random.default_rng([seed, count, censored]), [0, 0.5, 1, 2][seed % 4]
    risk = expit(signal * INPUTS[:, :2] @ [0.8, 0.6] - 0.5)
    folds = 1 if design == "new patients" else 5 if count > 15 else 2 if censored else 3
    members, dataset = draw_cohort(rng, risk, count, censored, folds)
    if folds > 1:
        strata = np.nan_to_num(dataset.label, nan=2)
        order = np.lexsort([rng.random(count), strata])
        tests = [order[fold::folds] for fold in range(folds)]
        learning = [(np.delete(members, rows), np.delete(dataset.label, rows)) for rows in tests]
    else:
        others, old = draw_cohort(rng, risk, 100, False, 1)
        tests, learning = [np.arange(count)], [(others, old.label)]
    arms = [[ridge(*patients, *arm) for patients in learning] for arm in ARMS]
    tables, truths = [], []
    for fits in arms:
        logit = np.concatenate([fit(INPUTS[members[rows]]) for fit, rows in zip(fits, tests, strict=True)])
        fold = np.repeat(range(1, folds + 1), list(map(len, tests)))
        tables.append(long_table(dataset, np.concatenate(tests), logit, expit(logit), repeat=1, fold=fold))
        truths.append(pd.DataFrame([true_scores(risk, fit(INPUTS)) for fit in fits]).mean())
    parts = [part_of(table, dataset, 0) for table in tables]
    yield from of_one_model(tables[0], dataset, risk, [fit(INPUTS) for fit in arms[0]], truths[0])
    yield from of_differences(parts, truths)
    if folds > 1:
        yield from over_folds(parts, truths)
        yield from of_importance(rng, arms[0], tests, members, dataset, risk)
    elif count > 15:
        yield from of_odds_ratios(dataset, risk)


def simulate(cohorts):
    """A row for each interval that is printed, and whether it `covers`."""
    with threadpool_limits(1):
        rows = [
            (*cell, seed, *found)
            for cell in CELLS
            for seed in range(cohorts)
            for found in intervals(*cell, seed)
        ]
    table = pd.DataFrame(
        rows, columns=["patients", "censored", "design", "seed", "kind", "low", "high", "truth"]
    ).dropna()
    return table.assign(covers=table["truth"].between(table["low"] - 1e-9, table["high"] + 1e-9))


if __name__ == "__main__":
    found = simulate(int(sys.argv[1]) if sys.argv[1:] else 500)
    cells = found.groupby(["design", "kind", "patients", "censored"])["covers"]
    print(
        (100 * cells.mean()).unstack([2, 3]).round(1).to_string(),
        cells.size().unstack([2, 3]).to_string(),
        sep="\n",
    )
