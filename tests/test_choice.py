"""Training under censoring, the choice of α, and comparisons that a reader can trust."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from studies import ENDS, clinical, run, simulated, write_study

from thc_nb import load_results, select, sweep
from thc_nb.base.files import Record
from thc_nb.prediction.model_files import load_predictors
from thc_nb.results.alphas import choose_alpha, recommend

TIMED = {"column": "relapse", "event": ["yes"], "time": "days"}


def test_a_network_learns_the_risk_at_the_horizon_and_not_that_of_the_uncensored(tmp_path):
    table, truth = simulated(2000)
    lost = np.random.default_rng(1).uniform(0, 1700, len(table))
    table = table.assign(
        relapse=table["relapse"].mask(lost < table["days"], "no"), days=table["days"].clip(upper=lost)
    )
    rows = sweep(
        write_study(tmp_path, table, outcomes={"relapse": TIMED | {"horizon": 1095}}), alphas=[1]
    ).predictions
    rows = rows[rows["model"] == "network"]
    assert rows["label"].mean() > truth[:, 2].mean() + 0.15
    assert np.mean(expit(rows["logit"]) - truth[rows["patient"].astype(int), 2]) == pytest.approx(0, abs=0.05)


@pytest.mark.parametrize("alphas", [[1, 2.3, 3.9], [1, 1.5, 2.3], [1, 1.1, 1.3]])
def test_a_clear_winner_is_chosen_on_any_grid(alphas):
    noise = np.random.default_rng(0).normal(0, 0.04, (3, 200))
    merits = np.array([[0.6], [0.9], [0.6]]) + np.c_[np.zeros(3), noise]
    assert choose_alpha(alphas, merits, np.ones(3, bool)) == alphas[1]
    overruled = recommend(alphas, [1] * 5, merits[:, None, 1:6])
    assert (overruled.plateau, overruled.higher) == ((1, 1), (alphas[1],))


@pytest.mark.report
def test_a_true_winner_from_the_study_file_to_the_report(tmp_path):
    """Left to train on these synthetic patients, Shannon's network learns the wrong labels by heart."""
    rng, count = np.random.default_rng(0), 1500
    markers, wrong = rng.normal(size=(count, 20)), rng.random(count) < 0.2
    table, event = pd.DataFrame(markers).add_prefix("m"), (markers[:, 0] + markers[:, 1] > 0) ^ wrong
    path = write_study(
        tmp_path,
        table.assign(id=range(count), relapse=np.where(event, "yes", "no")),
        cohort={"quantitative": list(table), "qualitative": None},
        network={"preset": "paper"},
        training={"epochs": 100, "folds": 5, "batch_size": 100, "validation": 0.5},
    )
    terminal = run("thc-nb", "sweep", path).stdout
    results, page = load_results(tmp_path / "runs"), (tmp_path / "runs" / "report.html").read_text()
    for text in (terminal, results.verdict, page):
        assert "α = 2.3 beats Shannon" in text and "Recommended: α = 2.3" in text
    summary = results.summary
    assert summary["alpha"][summary["better"]].tolist() == [2.3]
    shannon, auto = (summary.query(rule)["accuracy"].item() for rule in ("alpha == 1", "model == 'auto'"))
    assert auto > shannon + 0.015
    assert load_predictors(results.folder)[0].card.alpha == 2.3


def test_a_regression_with_nothing_to_learn_is_at_chance_and_not_below(tmp_path):
    table = clinical(300)
    table["relapse"] = np.resize(["yes", "no"], 300)[np.lexsort([table["age"], table["stage"]]).argsort()]
    results = sweep(write_study(tmp_path, table, training={"folds": 5}), alphas=[1])
    assert results.summary.query("model == 'clinical'")["auc"].item() == 0.5
    assert results["relapse"].compare_models(1, "clinical")["note"].str.contains("clinical").all()


def test_beating_a_model_below_chance_shows_nothing(tmp_path):
    analysis = sweep(write_study(tmp_path, clinical(300)), alphas=[1])["relapse"]
    for name in analysis.experiment.fits("clinical", 1):
        fit = Record.read(file := analysis.experiment.file(name))
        Record(fit.note, fit.arrays | {"test.logit": -fit.arrays["test.logit"]}).write(file)
    analysis = load_results(tmp_path / "runs")["relapse"]
    found, chance = (
        analysis.compare_models(1, name).query("metric == 'auc'") for name in ("clinical", "majority")
    )
    np.testing.assert_allclose(found[["estimate", "p"]], chance[["estimate", "p"]])
    assert found["note"].str.contains("below chance").all()


def test_a_selection_ignores_three_centres_as_folds(tmp_path):
    table = clinical(300).assign(centre=np.resize([*"ABC"], 300))
    path = write_study(
        tmp_path,
        table,
        cohort={"group": "centre", "fold": "centre"},
        training={"folds": None},
        selection={"runs": 1, "population": 4, "generations": 2},
    )
    assert select(path).comparison["auc"][0] > 0.6


def test_times_are_judged_by_the_auc_unless_the_study_says_otherwise(tmp_path):
    outcomes = {"relapse": TIMED | {"intervals": ENDS}, "once": TIMED | {"horizon": 730}}
    for metric, expected in [(None, ["auc", "accuracy"]), ("accuracy", ["accuracy"] * 2)]:
        path = write_study(tmp_path, simulated(200)[0], outcomes=outcomes, training={"metric": metric})
        assert (
            sweep(path, alphas=[1]).summary.groupby("outcome", sort=False)["metric"].first().tolist()
            == expected
        )
