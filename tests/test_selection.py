import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit
from sklearn import metrics
from studies import clinical, stored_fits, write_study

from thc_nb import InputError, load_results, select, sweep
from thc_nb.selection import Costs, genetic, stepwise

QUICK = {"runs": 2, "population": 8, "generations": 4}


def planted(folder, change=lambda table: table, **settings):
    """`a` and `stage` matter, `b` and `c` only as a product, and `noise` not at all."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(1200, 4)).round(3), columns=["a", "b", "c", "noise"])
    table = table.assign(
        id=[f"{one:04}" for one in table.index], stage=rng.choice(["i", "ii", "iii"], 1200, p=[0.5, 0.3, 0.2])
    )
    odds = table["a"] + 1.6 * table["stage"].eq("iii") + 2 * table["b"] * table["c"] - 1
    table["relapse"] = np.where(rng.random(1200) < expit(odds), "yes", "no")
    cohort = {"quantitative": ["a", "b", "c", "noise"]}
    return write_study(folder, change(table), cohort=cohort, selection=QUICK | settings)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return select(planted(tmp_path_factory.mktemp("planted"), threshold=0.6))


def test_the_searches_find_an_interaction_that_the_regression_misses(results):
    table = pd.read_csv(results.folder / "selection.csv").set_index("variable")
    assert " ".join(table.reset_index().columns[2:5]) == "frequency selected_nn selected_lr"
    assert table["selected_nn"][["a", "b", "c", "stage"]].all()
    assert set(table.index[table["selected_lr"]]) == {"a", "stage"}
    found = pd.read_csv(results.folder / "comparison.csv").set_index("model")
    assert found["auc"]["NN-varNN"] > found["auc"]["LR"] + 0.08
    assert found["auc"]["NN-varLR"] > found["auc"]["LR"] - 0.015
    assert results.verdict.startswith("NN-varNN beats logistic regression")


def test_the_regression_and_its_scores_match_statsmodels_and_scikit_learn(results):
    selection = results.selections["relapse"]
    dataset, tested = selection.experiment.dataset, selection.predictions("LR")
    table = dataset.quantitative.join(dataset.qualitative).assign(y=dataset.label)
    learning = table.drop(index=tested.index)
    assert len(tested) == 360
    assert tested["label"].mean() == pytest.approx(learning["y"].mean(), abs=0.003)
    fit, without = (smf.logit(formula, learning).fit(disp=0) for formula in ("y ~ a + stage", "y ~ a"))
    expected = np.exp(pd.concat([fit.params, fit.conf_int()], axis=1)).loc[
        ["a", "stage[T.ii]", "stage[T.iii]"]
    ]
    np.testing.assert_allclose(
        selection.odds_ratios.sort_values(["variable", "term"])[["odds_ratio", "low", "high"]],
        expected,
        rtol=1e-4,
    )
    p = selection.table.set_index("variable")["p_model"]["stage"]
    assert p == pytest.approx(stats.chi2.sf(2 * (fit.llf - without.llf), 2), rel=1e-3)
    np.testing.assert_allclose(tested["risk"], fit.predict(table.loc[tested.index]), atol=1e-4)
    false, true, cuts = metrics.roc_curve(learning["y"], fit.predict(learning))
    called, row = tested["risk"] >= cuts[(true - false).argmax()], selection.comparison.iloc[0]
    assert row["auc"] == pytest.approx(metrics.roc_auc_score(tested["label"], tested["logit"]))
    assert row["sensitivity"] == pytest.approx(metrics.recall_score(tested["label"], called), abs=0.02)


def test_nothing_is_learned_from_the_test_patients(results, tmp_path):
    before = results.selections["relapse"]
    rows = before.predictions("LR").index

    def change(table):
        table.loc[rows[1:], ["a", "b", "stage"]] = [50.0, np.nan, "unseen"]
        return table

    after = select(planted(tmp_path, change, threshold=0.6)).selections["relapse"]
    assert after.table.equals(before.table)
    for model in ("LR", "NN-varLR", "NN-varNN", "LR-all"):
        first, second = (
            one.predictions(model).iloc[0][["logit", "risk", "cutoff"]].astype(float)
            for one in (before, after)
        )
        np.testing.assert_allclose(first, second, atol=1e-6)


def test_shuffled_labels_are_at_chance_and_an_empty_selection_is_said(tmp_path):
    def shuffle(table):
        return table.assign(relapse=np.random.default_rng(1).permutation(table["relapse"]))

    results = select(planted(tmp_path, shuffle, penalty=0.1, splits=2))
    assert results.comparison["auc"].between(0.44, 0.56).all()
    assert not results.selection["selected_nn"].any()
    assert "NN-varNN predicts the same risk for everyone in 2 of the 2 splits" in results.verdict


def test_a_sweep_and_a_selection_share_a_folder_and_stale_files_go(tmp_path):
    folder = select(write_study(tmp_path, selection=QUICK | {"alpha": 1.5})).folder
    before = stored_fits(folder)
    select(write_study(tmp_path, selection=QUICK | {"alpha": 1.5, "threshold": 0.5}))
    assert stored_fits(folder) == before
    sweep(tmp_path, alphas=[1])
    assert len(load_results(folder).findings) == 2
    sweep(write_study(tmp_path), alphas=[1])
    assert not (folder / "selection.csv").exists()


def test_separation_gives_a_finite_model_and_a_note(tmp_path):
    table = clinical(300)
    table.loc[table.query("relapse == 'no'").index[:35], "stage"] = "0"
    results = select(write_study(tmp_path, table, selection=QUICK))
    assert "Firth" in results.verdict
    assert results.selections["relapse"].odds_ratios[["low", "high"]].stack().between(1e-4, 1e3).all()


def test_a_selection_needs_clinical_columns_and_two_answers(tmp_path):
    outcomes = {"relapse": {"column": "stage", "classes": {"early": ["I"], "late": ["II", "III"]}}}
    with pytest.raises(InputError, match="yes-or-no"):
        select(write_study(tmp_path, outcomes=outcomes, cohort={"qualitative": None}))


@given(st.lists(st.sampled_from([-2.0, -1.0, 0.5, 3.0]), min_size=1, max_size=7), st.integers(0, 99))
def test_each_search_finds_the_best_of_additive_costs_and_fits_no_subset_twice(effects, seed):
    effects = np.array(effects)
    for search in ("forward", "backward", "genetic"):
        seen = []

        def loss(subsets, seen=seen):
            seen += [one.tobytes() for one in subsets]
            return subsets @ effects

        costs = Costs(loss, 0.0001)
        if search == "genetic":
            chosen = genetic(costs, len(effects), 30, 30, np.random.default_rng(seed))
        else:
            chosen = stepwise(costs, len(effects), forward=search == "forward")
        assert chosen.tolist() == (effects < 0).tolist()
        assert len(seen) == len(set(seen))
