"""Times to event, competing events and classes."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import softmax
from sklearn.metrics import roc_auc_score
from statsmodels.duration.survfunc import CumIncidenceRight
from studies import ENDS, clinical, scan_study, simulated, write_study

from thc_nb import explain, plot_performance, plot_survival, sweep
from thc_nb.results.predictions import subgroups
from thc_nb.stats.censoring import concordance, incidence

TIMED = {"column": "relapse", "event": ["yes"], "time": "days"}


@pytest.mark.parametrize("competing", [False, True])
def test_curves_match_the_true_ones(tmp_path, competing):
    table, truth = simulated(3000, competing / 1200)
    outcomes = {"relapse": TIMED | {"intervals": ENDS, "competing": "death" if competing else None}}
    outcomes["death"] = (
        {"column": "dead", "event": [1], "time": "days", "horizon": 1095} if competing else None
    )
    results = sweep(write_study(tmp_path, table, outcomes=outcomes), alphas=[1], outcome="relapse")
    for model in ("network", "cox"):
        risk = results.predictions[results.predictions["model"] == model].pivot(
            index="patient", columns="interval", values="risk"
        )
        assert np.abs(risk - truth).mean(axis=None) < 0.035
        np.testing.assert_allclose(risk.mean(), truth.mean(axis=0), atol=0.02)
        assert (np.diff(risk, axis=1) >= 0).all()
    found = pd.read_csv(results.folder / "summary.csv").set_index("model")["concordance"]
    assert found["network"] > found["cox"] - 0.01 > 0.63
    assert plot_survival(results["relapse"]).axes[0].get_ylabel() == (
        "cumulative incidence" if competing else "free of the event"
    )


def test_a_horizon_with_a_competing_event_gives_aalen_and_johansens_risk(tmp_path):
    table, _ = simulated(1500, 1 / 1200)
    death = {"column": "dead", "event": [1], "time": "days", "horizon": 730}
    outcomes = {"relapse": TIMED | {"horizon": 730, "competing": "death"}, "death": death}
    rows = sweep(
        write_study(tmp_path, table, outcomes=outcomes), alphas=[1], outcome="relapse"
    ).predictions.query("model == 'network'")
    curve = CumIncidenceRight(table["days"], table["relapse"].eq("yes") + 2 * table["dead"])
    expected = curve.cinc[0][curve.times <= 730][-1]
    assert np.average(rows["label"], weights=rows["weight"]) == pytest.approx(expected)
    assert np.average(rows["risk"], weights=rows["weight"]) == pytest.approx(expected, abs=0.02)


def test_one_interval_without_censoring_is_the_binary_model(tmp_path):
    table = clinical().assign(days=lambda rows: np.where(rows["relapse"] == "yes", 100, 900))
    outcomes = {"hazard": TIMED | {"intervals": [365]}}
    found = sweep(write_study(tmp_path, table, outcomes=outcomes)).predictions.query("model != 'cox'")
    binary, hazard = (
        found[found["outcome"] == name][["label", "logit", "risk"]].astype(float)
        for name in ("relapse", "hazard")
    )
    np.testing.assert_allclose(binary, hazard, atol=1e-6)


def test_classes_have_risks_that_sum_to_one(tmp_path):
    rng, table = np.random.default_rng(0), clinical(600)
    truth = softmax(
        np.column_stack([0 * table["age"], (table["age"] - 62) / 7, 2 * table["stage"].eq("III") - 1]), axis=1
    )
    table["relapse"] = [rng.choice(["no", "Local", "distant"], p=one) for one in truth]
    classes = {"none": ["no"], "local": ["local"], "distant": ["distant"]}
    results = sweep(
        write_study(tmp_path, table, outcomes={"relapse": {"column": "relapse", "classes": classes}})
    )
    rows = results.predictions.query("model == 'network' and alpha == 1")
    risk = rows.pivot(index="patient", columns="class", values="risk")[list(classes)]
    np.testing.assert_allclose(risk.sum(axis=1), 1)
    assert np.abs(risk - truth).mean(axis=None) < 0.05
    auc = np.mean([roc_auc_score(one["label"], one["logit"]) for _, one in rows.groupby(["fold", "class"])])
    assert results.summary["auc"][0] == pytest.approx(auc)
    assert 'class "local"' in plot_performance(results["relapse"], 2.3, view=1).get_suptitle()


def test_the_u_net_learns_hazards(tmp_path, phantoms):
    outcomes = {"relapse": TIMED | {"column": "recurrence", "intervals": [365, 1095]}}
    analysis = sweep(scan_study(tmp_path, phantoms, outcomes=outcomes), alphas=[1])["relapse"]
    found, stored = (
        explain(analysis, "SYN-001", 1),
        analysis.tables[analysis.model(1)].query("patient == 'SYN-001'"),
    )
    np.testing.assert_allclose(found.risk, stored["risk"], atol=1e-5)
    assert found.scan.saliency.shape == (16, 16, 8)


@given(st.integers(0, 999))
def test_concordance_and_incidence_match_their_definitions(seed):
    rng = np.random.default_rng(seed)
    time, seen, logit = rng.integers(1, 15, 30) * 1.0, rng.random(30) < 0.6, rng.integers(0, 6, 30) * 1.0
    label = np.where(seen, 1, np.nan)
    pairs = seen[:, None] & ((time[:, None] < time) | (time[:, None] == time) & ~seen)
    right = (np.sign(logit[:, None] - logit) + 1) / 2
    assert concordance(label, time, logit[:, None]) == pytest.approx(right[pairs].mean(), abs=1e-6)
    steps = incidence(label, time)
    np.testing.assert_allclose(
        steps, stats.ecdf(stats.CensoredData.right_censored(time, ~seen)).cdf.evaluate(steps.index)
    )


def test_a_subgroup_with_shorter_follow_up_has_its_own_kaplan_meier_risk(tmp_path):
    table, _ = simulated(600)
    lost = table["stage"].eq("I") & (table.index % 2 == 0) & table["days"].gt(300)
    table.loc[lost, ["days", "relapse"]] = [300, "no"]
    analysis = sweep(
        write_study(tmp_path, table, outcomes={"relapse": TIMED | {"horizon": 730}}), alphas=[1]
    )["relapse"]
    found = subgroups(analysis.tables[analysis.model(1)], analysis.experiment.dataset, None)
    for (_, own), observed in zip(table.groupby("stage"), found["observed"], strict=True):
        curve = stats.ecdf(stats.CensoredData.right_censored(own["days"], own["relapse"] == "no")).cdf
        assert observed == pytest.approx(curve.evaluate(730))
