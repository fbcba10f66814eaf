import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit
from sklearn import metrics
from statsmodels.stats import contingency_tables

from thc_nb.models.ridge import fit_logistic
from thc_nb.stats.calibration import calibrate
from thc_nb.stats.censoring import censoring_weights
from thc_nb.stats.metrics import calibration_groups, metric_table
from thc_nb.stats.paired import delong, mcnemar
from thc_nb.stats.scores import score

seeds = st.integers(0, 10_000)


def predictions(seed, count=200):
    rng = np.random.default_rng(seed)
    logit = rng.normal(size=count).round(1)  # with ties
    table = pd.DataFrame({"group": range(count), "repeat": 1, "fold": 1, "weight": 1.0, "logit": logit})
    table = table.assign(risk=expit(logit), label=(rng.random(count) < expit(logit)).astype(int))
    return with_logit(table, logit).assign(second=(logit + rng.normal(size=count)).round(1))


def with_logit(table, logit):
    return table.assign(
        logit=logit, predicted=logit > 0, true_class=table["label"], predicted_class=logit > 0
    )


@given(seeds)
def test_scores_match_scikit_learn(seed):
    label, logit, risk = predictions(seed)[["label", "logit", "risk"]].to_numpy().T
    weight = np.random.default_rng(seed).uniform(1, 2, len(label))
    expected = {
        "accuracy": metrics.accuracy_score(label, logit > 0, sample_weight=weight),
        "balanced_accuracy": metrics.balanced_accuracy_score(label, logit > 0, sample_weight=weight),
        "sensitivity": metrics.recall_score(label, logit > 0, sample_weight=weight),
        "specificity": metrics.recall_score(label, logit > 0, sample_weight=weight, pos_label=0),
        "auc": metrics.roc_auc_score(label, logit, sample_weight=weight),
        "brier": metrics.brier_score_loss(label, risk, sample_weight=weight),
    }
    assert {name: float(score(name, label, logit, risk, weight)) for name in expected} == pytest.approx(
        expected
    )


@given(seeds)
def test_weighted_prevalence_is_kaplan_meier_even_with_ties(seed):
    event_time, last_seen = np.random.default_rng(seed).integers(0, 20, (2, 150))
    seen, time = event_time <= last_seen, np.minimum(event_time, last_seen)
    label = np.select([seen & (time <= 10), time >= 10], [1, 0], np.nan)
    weight = censoring_weights(label, np.where(label == 0, np.inf, time))
    expected = 1 - sm.SurvfuncRight(time, seen).surv_prob[np.unique(time[seen]) <= 10][-1]
    assert np.average(np.nan_to_num(label), weights=weight) == pytest.approx(expected)


@given(seeds)
def test_delong_matches_the_pairwise_definition(seed):
    pairs = predictions(seed)
    events, others = pairs[pairs["label"] == 1], pairs[pairs["label"] == 0]
    first, second = (
        np.sign(events[one].to_numpy()[:, None] - others[one].to_numpy()) / 2 for one in ("logit", "second")
    )
    kernel = first - second
    error = np.sqrt(kernel.mean(1).var(ddof=1) / len(events) + kernel.mean(0).var(ddof=1) / len(others))
    found = delong(pairs, with_logit(pairs, pairs["second"]))
    assert (found.estimate, found.p) == pytest.approx(
        (kernel.mean(), 2 * stats.norm.sf(abs(kernel.mean()) / error))
    )
    twice = pd.concat([pairs, pairs.assign(repeat=2)])
    assert delong(twice, with_logit(twice, twice["second"])).p >= found.p


@given(seeds)
def test_mcnemar_matches_statsmodels(seed):
    pairs = predictions(seed)
    counts = pd.crosstab(*[(pairs[one] > 0) == pairs["label"] for one in ("logit", "second")])
    assert mcnemar(pairs, with_logit(pairs, pairs["second"])).p == pytest.approx(
        contingency_tables.mcnemar(counts).pvalue
    )


def test_intervals_match_textbook_ones_and_do_not_shrink_with_repeats():
    rows = predictions(0, 800)
    table = metric_table(rows, 0.3).set_index("metric")
    exact = stats.binomtest(int(((rows["logit"] > 0) == rows["label"]).sum()), 800).proportion_ci()
    assert table.loc["accuracy", ["low", "high"]].tolist() == pytest.approx(exact)
    fit = sm.Logit(rows["label"], sm.add_constant(rows["logit"])).fit(disp=0)
    assert table.loc["calibration_slope"].tolist() == pytest.approx(
        [fit.params["logit"], *fit.conf_int().loc["logit"]], abs=0.02
    )
    treated = rows[rows["risk"] >= 0.3]["label"]
    assert table.loc["net_benefit", "estimate"] == pytest.approx(
        (treated.sum() - (1 - treated).sum() * 3 / 7) / 800
    )
    thrice = metric_table(pd.concat([rows.assign(repeat=n) for n in (1, 2, 3)]), 0.3).set_index("metric")
    np.testing.assert_allclose(thrice, table, atol=0.015)
    assert (thrice["low"] <= table["low"]).all()


@given(seeds, st.floats(0.01, 1000), st.floats(-50, 50), st.sampled_from([-1, 1]))
def test_risk_rises_with_the_logit_whatever_the_validation_patients_say(seed, scale, shift, sign):
    rows = predictions(seed, 25)
    logits = sign * rows["logit"].to_numpy() * scale + shift
    calibration = calibrate(logits, rows["label"].to_numpy(), np.ones(25), 0.3)
    assert calibration.slope > 0
    assert calibration.risk(logits).mean() == pytest.approx(0.3, abs=1e-4)


@pytest.mark.parametrize("signal", [0, 0.5, 2])
def test_calibration_on_25_patients_is_nearly_as_good_as_the_truth(signal):
    rng, excess = np.random.default_rng(0), []
    for _ in range(100):
        logit = rng.normal(size=2025)
        truth = expit(signal * logit - 0.5)
        label = rng.random(2025) < truth
        risk = calibrate(logit[:25], label[:25], np.ones(25), truth.mean()).risk(logit[25:])
        excess.append(np.mean((risk - truth[25:]) ** 2))
    assert np.mean(excess) < 0.015


def test_constant_logits_give_the_prevalence():
    assert calibrate(np.full(25, 7.0), np.arange(25) % 2, np.ones(25), 0.4).risk(
        np.array([7.0])
    ) == pytest.approx(0.4)


def test_logistic_regression_tends_to_maximum_likelihood():
    rng = np.random.default_rng(0)
    inputs, weight = rng.normal(size=(5000, 3)), rng.uniform(1, 2, 5000)
    label = (rng.random(5000) < expit(inputs @ [1, -0.5, 0] + 0.3)).astype(float)
    expected = sm.GLM(
        label, sm.add_constant(inputs, prepend=False), sm.families.Binomial(), var_weights=weight
    ).fit()
    found = fit_logistic(inputs, (np.eye(2)[label.astype(int)] * weight[:, None])[:, None])
    np.testing.assert_allclose(np.append(found.slopes, found.intercept), expected.params, atol=0.01)


def test_tied_risks_leave_no_calibration_group_of_a_few_patients():
    risk = np.repeat([0.2, 0.3, 0.4, 0.5], [100, 2, 98, 100])
    groups = calibration_groups(predictions(0, 300).assign(risk=risk))
    assert len(groups) == 3 and (groups["high"] - groups["low"]).max() < 0.25
