"""Tables of many columns, as radiomics software writes them."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from studies import clinical, write_study

import thc_nb
from thc_nb import Cohort, InputError, Network
from thc_nb.cross_validation import BASELINES
from thc_nb.dataset import Dataset, Encoder
from thc_nb.models.ridge import _fit


def wide_table(seed, per_centre=60, centres=6, columns=1000, signal=0.5):
    """Long-tailed columns from 30 factors. Only the first, the size, matters; centres differ in all else."""
    rng, count = np.random.default_rng(seed), per_centre * centres
    centre = np.arange(count) % centres
    factors = rng.normal(size=(count, 30))
    factors[:, 1:] += 0.7 * rng.normal(size=(centres, 29))[centre]
    loadings = rng.normal(size=(30, columns)) / np.arange(1, 31)[:, None] ** 0.7
    loadings[:, 0] = 3 * np.eye(30)[0]
    values = np.exp(0.7 * (factors @ loadings + 0.5 * rng.normal(size=(count, columns))))
    risk = expit(signal * factors[:, 0] + 0.7 * rng.normal(size=centres)[centre] - 0.7)
    table = pd.DataFrame(values).add_prefix("original_")
    extra = {"id": [f"p{row:05}" for row in range(count)], "centre": centre, "y": rng.random(count) < risk}
    return pd.concat([table, pd.DataFrame(extra)], axis=1)


def on_other_centres(seed, arms):
    """The mean AUC in two new centres: of the column that matters, of a plain ridge, and of each arm."""
    table = wide_table(seed, per_centre=360, centres=7)
    patients = pd.DataFrame(
        {"patient": table["id"], "label": 1.0 * table["y"], "time": 0.0, "fold": table["centre"]}
    )
    dataset = Dataset(patients.assign(group=table["id"]), table.filter(like="original"), table[[]])
    train, test = (
        dataset[np.flatnonzero(table["centre"] < 5)[:300]],
        dataset[np.flatnonzero(table["centre"] > 4)],
    )
    ridge = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)).fit(
        train.quantitative, train.label
    )
    scores = [test.quantitative["original_0"].to_numpy(), ridge.decision_function(test.quantitative)]
    scores += [arm.fit(train, [seed]).logits(test) for arm in arms]
    centres = test.patients.groupby("fold").indices.values()
    return [np.mean([roc_auc_score(test.label[rows], score[rows]) for rows in centres]) for score in scores]


@pytest.mark.parametrize("seeds, within", [(3, 0.05), pytest.param(12, 0.03, marks=pytest.mark.slow)])
def test_a_thousand_columns_do_about_as_well_as_the_one_that_matters(seeds, within):
    arms = [BASELINES["clinical"], Network(), BASELINES["boosting"]]
    best, ridge, *ours, trees = np.mean([on_other_centres(seed, arms) for seed in range(seeds)], axis=0)
    print(f"one column {best:.3f}, ridge {ridge:.3f}, ours {np.round(ours, 3)}, trees {trees:.3f}")
    assert min(ours) > max(best - within, ridge + 0.03)


def test_coxs_model_is_shrunk_on_a_wide_table():
    table, rng = wide_table(0, per_centre=100, columns=150), np.random.default_rng(0)
    time = rng.exponential(table["original_0"] ** -0.4)
    frame = table.assign(days=time, y=1)
    outcome = {"column": "y", "event": [1], "time": "days", "intervals": [0.5, 1]}
    dataset = Cohort.from_frame(frame, "id", outcome, quantitative="original_*").of("y")
    train, test = dataset[np.arange(120)], dataset[np.arange(120, 600)]
    risk = BASELINES["cox"].fit(train, [0]).outputs(test)[1][:, -1]
    assert np.mean((risk - test.label) ** 2) < test.label.var() - 0.03


@given(st.integers(0, 1000), st.sampled_from([3, 39, 40, 41, 200]), st.sampled_from([0.01, 0.3, 2]))
def test_a_fit_under_one_prior_is_scikit_learns_however_many_columns(seed, columns, sd):
    rng = np.random.default_rng(seed)
    inputs, label, weight = rng.normal(size=(40, columns)), np.arange(40.0) % 2, rng.uniform(0.5, 2, 40)
    inputs[:, 0] += 3 * label
    found = _fit(inputs, label, weight, np.full(columns, sd), np.zeros(40))
    expected = LogisticRegression(tol=1e-10, max_iter=5000).fit(sd * inputs, label, weight)
    np.testing.assert_allclose(
        found.coefficients, np.append(sd * expected.coef_, expected.intercept_), atol=2e-3
    )


def test_a_wide_tables_inputs_are_normal_scores_of_the_training_patients():
    table = wide_table(0, columns=60).filter(like="original")
    table.iloc[-1] = [1e12, np.nan] * 30
    dataset = Dataset(pd.DataFrame({"patient": table.index}), table, table[[]])
    inputs = Encoder.learn(dataset[np.arange(300)]).encode(dataset)
    expected = stats.norm.ppf((table[sorted(table)][:300].rank() - 0.5) / 300)
    assert np.abs(inputs[:300] - expected).mean() < 0.06
    assert set(inputs[-1].round(6)) == {0, 2.4}


def test_a_pattern_names_columns_but_never_the_outcome_or_the_identifier(tmp_path):
    table = clinical().assign(**{"Shape [mm] a": np.arange(120) % 7, "shape [mm] B": np.arange(120) % 5})
    study = write_study(tmp_path, table, cohort={"quantitative": ["SHAPE [mm]*", "*"]})
    results = thc_nb.sweep(study, workers=1)
    assert results.study.cohort.quantitative == ("Shape [mm] a", "shape [mm] B", "age")
    assert thc_nb.load_results(tmp_path / "runs").study.cohort == results.study.cohort
    new = write_study(
        tmp_path / "new", table.assign(id="n" + table["id"], more=1), cohort={"quantitative": ["*"]}
    )
    assert len(thc_nb.predict(tmp_path / "runs", new, out=tmp_path / "risks").predictions) >= 120
    with pytest.raises(InputError, match=r'no column matches "wavelet\*"'):
        thc_nb.check(write_study(tmp_path, table, cohort={"quantitative": ["wavelet*"]}))
