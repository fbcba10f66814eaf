import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from studies import clinical, run, scan_study, stored_fits, write_study

from thc_nb import (
    InputError,
    explain,
    importance,
    load_results,
    plot_history,
    plot_reconstruction,
    plot_sweep,
    reconstruct,
    sweep,
)
from thc_nb.commands.phantoms import write_phantoms


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return sweep(write_study(tmp_path_factory.mktemp("study"), training={"alphas": [0.5, 3.9], "repeats": 2}))


def test_the_summary_follows_from_the_predictions(results):
    predictions, summary = (
        pd.read_csv(results.folder / f"{name}.csv") for name in ("predictions", "summary")
    )
    assert " ".join(predictions.columns[:9]) == "patient outcome model alpha repeat fold label logit risk"
    assert " ".join(summary.columns[:12]) == (
        "outcome model alpha accuracy sd p_paper better_paper p_adjusted better auc brier collapsed_folds"
    )
    assert summary["model"].tolist() == ["network"] * 3 + ["auto", "majority", "clinical", "boosting"]
    for row in summary.itertuples():
        own = predictions[
            (predictions["model"] == row.model) & (predictions["alpha"].eq(row.alpha) | np.isnan(row.alpha))
        ]
        assert own.groupby("repeat")["patient"].nunique().to_dict() == {1: 120, 2: 120}
        fits = [fit for _, fit in own.groupby(["repeat", "fold"])]
        accuracy = [metrics.accuracy_score(fit["label"], fit["logit"] > 0) for fit in fits]
        assert (row.accuracy, row.sd) == pytest.approx((np.mean(accuracy), np.std(accuracy, ddof=1)))
        assert row.auc == pytest.approx(
            np.mean([metrics.roc_auc_score(fit["label"], fit["logit"]) for fit in fits])
        )
        assert row.brier == pytest.approx(
            np.mean([metrics.brier_score_loss(fit["label"], fit["risk"]) for fit in fits])
        )
        assert row.collapsed_folds == sum((fit["logit"] > 0).nunique() == 1 for fit in fits)
        assert all(fit.sort_values("logit")["risk"].is_monotonic_increasing for fit in fits)
    assert predictions.groupby(["patient", "repeat"])["fold"].nunique().max() == 1


def test_every_metric_can_be_compared_and_the_papers_figures_stay(results):
    analysis = results["relapse"]
    paper = analysis.summary["p_paper"][:3]
    for metric in ("accuracy", "auc", "balanced_accuracy", "brier"):
        table = analysis.compare_alphas(metric)
        assert table["p_paper"].equals(paper)
        assert table["gain"][0] == pytest.approx(
            (table["mean"][0] - table["mean"][1]) * (-1 if metric == "brier" else 1)
        )
    table = analysis.metrics(0.5, "clinical", by="stage")
    assert len(table) == 2 * 3 * 9
    assert table.query("model == 'clinical' and metric == 'auc'")["patients"].sum() == 120
    assert set(analysis.compare_models("auto", "clinical", by="stage")["test"]) == {"DeLong", "McNemar"}
    assert analysis.compare_models(1, 1)["p"].eq(1).all()
    with pytest.raises(InputError, match="no complete results"):
        analysis.metrics(2.0)


def test_results_and_figures_need_no_torch(results):
    script = (
        "import sys, thc_nb; r = thc_nb.load_results(sys.argv[1]); a = r['relapse']; a.metrics(); "
        "thc_nb.plot_sweep(a); print(r)"
    )
    done = run("python", "-c", script + "; assert 'torch' not in sys.modules", results.folder)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("No α beats Shannon on this cohort; gains in accuracy above")


def test_only_missing_fits_are_made_and_the_verdict_waits_for_the_grid(tmp_path):
    path = write_study(tmp_path, training={"alphas": [1.5, 2.3]})
    first = sweep(path, alphas=[2.3])
    before = stored_fits(first.folder)
    assert "provisional: 1 of the 3" in first.verdict
    second = sweep(path, alphas=1.5)
    assert "provisional" not in second.verdict
    assert second["relapse"].alphas == [1, 1.5, 2.3]
    assert before.items() < stored_fits(first.folder).items()
    assert len(stored_fits(first.folder)) == len(before) + 3


def test_every_alpha_has_the_same_start_and_batches(tmp_path, phantoms):
    logits = sweep(scan_study(tmp_path, phantoms), alphas=[1 + 1e-7, 2.3]).predictions.query(
        "model == 'network'"
    )
    shannon, near, far = (rows["logit"].to_numpy() for _, rows in logits.groupby("alpha"))
    assert np.abs(near - shannon).max() < np.abs(far - shannon).max() / 10


@pytest.mark.parametrize("scans", [False, True])
def test_nothing_is_learned_from_a_test_fold(tmp_path, phantoms, scans):
    rng = np.random.default_rng(0)
    table = pd.read_csv(phantoms / "clinical.csv") if scans else clinical()
    column, number, state = ("recurrence", "hemoglobin", "N") if scans else ("relapse", "age", "stage")
    table = table.assign(fold=np.arange(len(table)) % 2 + 1, days=rng.integers(1, 3000, len(table)))
    table.loc[table[column] == "yes", "days"] //= 6
    changes = {
        "cohort": {"fold": "fold"},
        "arms": {"balanced": {"class_weights": "balanced", "loss": "focal"}},
        "outcomes": {"relapse": {"column": column, "event": ["yes"], "time": "days", "horizon": 600}},
    }
    changed, in_fold = table.copy(), table["fold"] == 1
    changed.loc[in_fold, [column, "days"]] = table.loc[in_fold, [column, "days"]].to_numpy()[::-1]
    changed.loc[0, [number, state]] = [1e4, "never seen"]
    found = []
    for name, rows in (("before", table), ("after", changed)):
        path = (
            scan_study(tmp_path / name, phantoms, rows, **changes)
            if scans
            else write_study(tmp_path / name, rows, **changes)
        )
        found.append(sweep(path).predictions.fillna({"alpha": 0}))
    both = found[0].merge(found[1], on=["patient", "model", "alpha", "fold"])
    tested = both[(both["fold"] == 1) & (both["patient"] != table.iloc[0, 0])]
    assert (tested["label_x"] != tested["label_y"]).any()
    assert {"auto", "network", "majority", "clinical", "boosting", "balanced"} <= set(tested["model"])
    for output in ("logit", "risk"):
        np.testing.assert_allclose(tested[f"{output}_x"], tested[f"{output}_y"], atol=1e-6, rtol=0)
    assert not np.allclose(*both[both["fold"] == 2][["logit_x", "logit_y"]].to_numpy().T)


def test_brochets_own_protocol_has_no_risk_and_no_auto(tmp_path):
    results = sweep(write_study(tmp_path, training={"patience": 0, "validation": 0, "epochs": 7}))
    assert "auto" not in set(results.summary["model"])
    assert results.predictions.query("model == 'network'")["risk"].isna().all()
    assert results["relapse"].history(2.3).query("kept")["epoch"].tolist() == [7, 7, 7]
    assert results["relapse"].metrics(1).set_index("metric")["estimate"].isna().sum() == 4
    assert len(plot_history(results["relapse"], 2.3).axes) == 1


def test_images_alone_without_masks_and_the_ablation(tmp_path, phantoms):
    cohort = {"masks": None, "quantitative": None, "qualitative": None}
    analysis = sweep(scan_study(tmp_path, phantoms, cohort=cohort, training={"epochs": 25, "patience": 0}))[
        "relapse"
    ]
    assert set(analysis.summary["model"]) == {"network", "auto", "majority"}
    found = reconstruct(analysis, 2.3, "SYN-007")
    assert np.mean((found.rebuilt - found.original) ** 2) < found.original.var() / 2
    assert found.extent == [240, 192, 160]
    assert plot_reconstruction(found).axes[0].images
    without = sweep(scan_study(tmp_path, phantoms, cohort=cohort, network={"reconstruction_weight": 0}))[
        "relapse"
    ]
    assert without.history(1)["reconstruction"].eq(0).all()


def saliency_on_the_tumour(analysis):
    """Its share there, as a multiple of the tumour's share of the grid."""
    scans = [explain(analysis, row, 1).scan for row in range(15)]
    return np.mean([scan.saliency[scan.mask].mean() / scan.saliency.mean() for scan in scans])


@pytest.mark.parametrize(
    ("size", "texture", "shuffled", "low", "high"),
    [
        pytest.param(2.5, 2.5, False, 0.85, 1, marks=pytest.mark.slow),
        (0, 4, False, 0.75, 1),
        pytest.param(2.5, 2.5, True, 0.4, 0.6, marks=pytest.mark.slow),
    ],
    ids=["the image alone", "texture alone, where volume cannot help", "shuffled labels"],
)
def test_the_network_learns_from_images_and_not_from_noise(tmp_path, size, texture, shuffled, low, high):
    path = write_phantoms(tmp_path, patients=200, size=size, texture=texture, clinical=0)
    table = pd.read_csv(tmp_path / "clinical.csv")
    if shuffled:
        table.assign(recurrence=np.random.default_rng(0).permutation(table["recurrence"])).to_csv(
            tmp_path / "clinical.csv"
        )
    path.write_text(path.read_text() + 'folds = 3\n[network]\ninputs = ["clinical", "scan"]\n')
    analysis = sweep(path, alphas=[1])["recurrence"]
    assert low <= analysis.summary["auc"][0] <= high
    if not size:
        assert importance(analysis)["variable"][0] == "scan as a whole"
        assert saliency_on_the_tumour(analysis) > 3


def test_users_text_stays_text(tmp_path):
    name, table = "../<script>$x_$", clinical()
    table.loc[0, "id"] = "=1+1"
    results = sweep(
        write_study(
            tmp_path / "study",
            table,
            outcomes={
                "relapse": None,
                name: {"column": "relapse", "event": ["yes"]},
                "=b": {"any_of": [name]},
            },
        )
    )
    assert "<script>" not in results._repr_html_() + results.study._repr_html_()
    assert "'=1+1,'=b," in (results.folder / "predictions.csv").read_text()
    assert plot_sweep(results[name]).get_suptitle().startswith(name)
    assert sorted(file.name for file in (tmp_path / "study").iterdir()) == [
        "clinical.csv",
        "runs",
        "study.toml",
    ]
    assert load_results(results.folder).predictions["patient"].eq("=1+1").any()


def test_a_few_centres_give_usable_intervals_and_repeats_of_them_add_no_folds(tmp_path):
    table = clinical(240).assign(centre=np.repeat(list("ABC"), [140, 70, 30]))
    cohort = {"group": "centre", "qualitative": ["stage", "centre"]}
    analysis = sweep(write_study(tmp_path, table, cohort=cohort, training={"repeats": 2}))["relapse"]
    assert analysis.by_fold(1, "auc").shape == (1, 3)
    assert analysis.by_fold(1, "auc").mean() == pytest.approx(analysis.summary["auc"][0])
    for record in analysis.fits[analysis.model(1)].values():
        assert len(record.arrays["validation.row"]) / (240 - len(record.arrays["test.row"])) == pytest.approx(
            0.2, abs=0.02
        )
    intervals = analysis.metrics(1, by="centre").query("metric == 'auc'")
    assert (intervals["high"] - intervals["low"] > 0.1).all()
    delong = analysis.compare_models("clinical", "majority").iloc[0]
    assert delong["high"] - delong["low"] > 0.1


@pytest.mark.report
def test_one_outcome_runs_despite_another_and_no_figure_goes_stale(tmp_path):
    outcomes = {"late": {"column": "stage", "event": ["III"], "no_event": "*"}}
    first = sweep(write_study(tmp_path, outcomes=outcomes, cohort={"qualitative": None}), alphas=[1])
    assert len(list(first.folder.glob("figures/sweep-*"))) == 2
    path = write_study(tmp_path, outcomes=outcomes)  # now a predictor defines the second outcome
    with pytest.raises(InputError, match="part of the outcome late"):
        sweep(path)
    assert list(sweep(path, alphas=[1], outcome="relapse")) == ["relapse"]
    assert [file.name for file in first.folder.glob("figures/sweep-*")] == ["sweep-relapse.svg"]
