"""Named arms: in a study file, through `cross_validate`, and as predictions made elsewhere."""

import os
import tempfile

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from studies import (
    COLUMNS,
    ENDS,
    clinical,
    cohort_of,
    control,
    pictures,
    run,
    scan_study,
    simulated,
    stored_fits,
    write_study,
)

import thc_nb
from thc_nb import Cohort, InputError, Network, cross_validate, evaluate, load_results, sweep
from thc_nb.models import classifiers

TIMED = {"column": "relapse", "event": ["yes"], "time": "days"}


def test_a_frame_and_a_study_file_give_the_same_fits_and_the_same_test(tmp_path, monkeypatch):
    path = write_study(tmp_path, training={"metric": "auc"}, arms={"same": {"alpha": 2.3}})
    swept = sweep(path)
    (empty := tmp_path / "empty").mkdir()
    monkeypatch.chdir(empty)
    monkeypatch.setattr(tempfile, "tempdir", str(empty))
    arms = {"shannon": Network(epochs=6), "same": Network(2.3, epochs=6), "clinical": "clinical"}
    found = cross_validate(cohort_of(clinical().sample(frac=1, random_state=0)), arms, folds=3, workers=1)
    assert not [file for file in empty.iterdir() if "torchinductor" not in file.name] and found.folder is None
    for table in ("predictions", "summary"):
        assert list(getattr(found, table)) == list(getattr(swept, table))
    logits = [results.predictions.query("model == 'same'")["logit"] for results in (found, swept)]
    np.testing.assert_array_equal(*logits)
    np.testing.assert_array_equal(
        logits[0], swept.predictions.query("model == 'network' and alpha == 2.3")["logit"]
    )
    # Each family has one member, so neither pays for the other.
    tests = swept.summary.dropna(subset="gain")[["gain", "gain_low", "p_adjusted", "p_paper"]]
    np.testing.assert_allclose(*tests.to_numpy())
    again = evaluate(found.predictions, control="shannon")
    pd.testing.assert_frame_equal(again.summary, found.summary)
    assert again.verdict == found.verdict


@pytest.mark.report
def test_an_ablation_is_in_every_table_plot_and_tab(tmp_path, phantoms):
    arms = {
        "table <b>": {"inputs": ["clinical"]},
        "scan.only": {"inputs": "scan", "reconstruction_weight": 0},
    }
    results = sweep(scan_study(tmp_path, phantoms, arms=arms))
    analysis = results["relapse"]
    for name in ("predictions", "summary", "paper_table", "tables/metrics-relapse"):
        assert set(arms) < set(pd.read_csv(results.folder / f"{name}.csv")["model"])
    assert results.summary.set_index("model").loc[list(arms), "p_adjusted"].notna().all()
    page = (results.folder / "report.html").read_text()
    assert "table &lt;b&gt;: the network with inputs" in page and "<b>" not in page
    for name in ("arms", "sweep", "performance"):
        assert "scan.only" in (results.folder / "figures" / f"{name}-relapse.svg").read_text()
    assert set(thc_nb.importance(analysis, "table <b>")["variable"]) == {"hemoglobin", "N"}
    assert thc_nb.importance(analysis, "scan.only")["variable"].tolist() == ["scan as a whole"]

    tabs = thc_nb.dashboard(results).children[-1]
    for title in ("Against Shannon", "Training", "Slices", "Importance"):
        tabs.selected_index = tabs.titles.index(title)
        tab = tabs.children[tabs.selected_index]
        control(tab, "Arm").value = ""
        before, control(tab, "Arm").value = pictures(tab), "scan.only"
        assert pictures(tab) != before and tab.children[1].value == ""

    new = scan_study(tmp_path / "new", phantoms, outcomes={"relapse": None})
    for place, model in enumerate([*arms, "boosting"]):
        file = thc_nb.export(results.folder, out=tmp_path / f"{place}.safetensors", model=model)
        risks = thc_nb.predict(file, new, out=tmp_path / str(place)).predictions["risk"]
        fits = [
            analysis.stored.model(model, fit).outputs(analysis.dataset)[1] for fit in analysis.fits[model]
        ]
        np.testing.assert_allclose(risks, np.mean(fits, axis=0)[:, 0], atol=1e-6)


def test_a_changed_arm_is_trained_alone_and_its_earlier_results_stay_open(tmp_path):
    first = sweep(write_study(tmp_path, arms={"mine": {"loss": "focal"}}))
    before = stored_fits(first.folder)
    second = sweep(write_study(tmp_path, arms={"mine": {"class_weights": "balanced"}}))
    assert (
        before.items() < stored_fits(first.folder).items()
        and len(stored_fits(first.folder)) == len(before) + 3
    )
    [earlier] = first.folder.glob("earlier/*")
    assert load_results(earlier).predictions.equals(first.predictions)
    assert not second.predictions.equals(first.predictions)


def test_balanced_classes_move_the_cutoff_and_leave_the_risks_true():
    table = clinical(1500)
    table = table[(table["relapse"] == "no") | (table.index % 4 == 0)]
    arms = {"plain": Network(epochs=8), "balanced": Network(epochs=8, class_weights="balanced")}
    rows = cross_validate(cohort_of(table), arms, folds=3).predictions
    sensitivity = rows[rows["label"] == 1].groupby("model")["predicted"].mean()
    assert sensitivity["plain"] < 0.3 < 0.6 < sensitivity["balanced"]
    np.testing.assert_allclose(rows.groupby("model")["risk"].mean(), rows["label"].mean(), atol=0.02)


@pytest.mark.parametrize(
    ("arms", "message"),
    [
        ({"a": {"loss": "focl"}}, 'arms.a.loss is "focl".*Did you mean "focal"'),
        ({"a": {"encoder": "os.system"}}, '"encoder" is not a key'),
        ({"a": {"inputs": ["scan"]}}, 'the cohort has only "clinical"'),
        ({"a": {"inputs": []}}, "arms.a.inputs"),
        ({"a": {"alpha": 0}}, "above 0"),
        ({"clinical": {}}, "name of another model"),
    ],
)
def test_a_bad_arm_is_refused_before_any_fit(tmp_path, arms, message):
    with pytest.raises(InputError, match=message):
        sweep(write_study(tmp_path, arms=arms))
    assert not stored_fits(tmp_path / "runs")


def test_results_with_a_focal_arm_load_without_torch(tmp_path):
    folder = sweep(write_study(tmp_path, arms={"focal": {"loss": "focal"}})).folder
    script = "import sys, thc_nb; r = thc_nb.load_results(sys.argv[1]); print(r); thc_nb.plot_arms(r)"
    done = run("python", "-c", script + "; assert 'torch' not in sys.modules", folder)
    assert done.returncode == 0 and "No arm beats Shannon" in done.stdout, done.stderr


def test_a_classifier_gives_what_scikit_learn_gives_on_the_same_folds():
    table = clinical(200).assign(dose=np.random.default_rng(1).normal(size=200))
    cohort = cohort_of(table, quantitative=["age", "dose"], qualitative=[])
    rows = cross_validate(cohort, {"lr": LogisticRegression()}, workers=1).predictions.set_index("patient")
    table = table.set_index("id").join(rows[["fold", "risk"]])
    for _, test in table.groupby("fold"):
        train = table.drop(test.index)
        peer = make_pipeline(StandardScaler(), LogisticRegression()).fit(
            train[["age", "dose"]], train["relapse"]
        )
        np.testing.assert_allclose(test["risk"], peer.predict_proba(test[["age", "dose"]])[:, 1], atol=1e-6)


@pytest.mark.parametrize("ends", [{"horizon": 1095}, {"intervals": ENDS}])
def test_any_classifier_learns_the_true_risk_under_censoring(ends):
    table, truth = simulated(2500)
    arms = {
        "weighted": LogisticRegression(),
        "piped": make_pipeline(StandardScaler(), LogisticRegression()),
        "resampled": KNeighborsClassifier(150),
        "no probabilities": LinearSVC(),
        "boosting": "boosting",
    }
    results = cross_validate(
        Cohort.from_frame(table, "id", TIMED | ends, **COLUMNS), arms, folds=2, workers=1
    )
    for name in arms:
        risk = results["relapse"].parts(name)[-1][1]["risk"].sort_index()
        assert abs(np.mean(risk - truth[:, -1])) < 0.04 and np.corrcoef(risk, truth[:, -1])[0, 1] > 0.9, name


@pytest.mark.parametrize(
    "outcome", [TIMED | {"horizon": 730}, {"column": "site", "classes": {c: [c] for c in "abc"}}]
)
def test_stored_trees_are_scikit_learns(outcome, monkeypatch):
    table, fitted = simulated(300)[0].assign(site=np.resize([*"aabc"], 300)), []
    dataset = Cohort.from_frame(table, "id", outcome, **COLUMNS).of(outcome["column"])
    fit = GradientBoostingClassifier.fit
    monkeypatch.setattr(
        GradientBoostingClassifier,
        "fit",
        lambda self, X, y, sample_weight=None: fitted.append(fit(self, X, y, sample_weight)),
    )
    trees = classifiers.BoostingArm().fit(dataset, [0])
    expected = fitted[0].predict_proba(trees.encoder.encode(dataset))
    risk = trees.outputs(dataset)[1]
    np.testing.assert_allclose(risk, expected[:, -risk.shape[1] :], atol=1e-9)


class Spy(ClassifierMixin, BaseEstimator):
    """Its risk says whether it ran in the process `pid`."""

    def __init__(self, pid=0):
        self.pid = pid

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        return self

    def predict_proba(self, X):
        return np.tile([0.25, 0.75] if os.getpid() == self.pid else [0.75, 0.25], (len(X), 1))


@pytest.mark.parametrize("workers", [1, 2])
def test_one_worker_is_the_callers_process(workers):
    risk = cross_validate(cohort_of(clinical()), {"spy": Spy(os.getpid())}, workers=workers).predictions[
        "risk"
    ]
    np.testing.assert_allclose(risk, 0.75 if workers == 1 else 0.25)


@pytest.mark.report
def test_every_tab_takes_results_with_a_forest_and_its_folder_holds_no_pickle(tmp_path):
    arms = {"forest": RandomForestClassifier(10), "network": Network(epochs=6)}
    for out in (None, tmp_path):
        results = cross_validate(cohort_of(clinical()), arms, folds=3, out=out, workers=1)
        tabs = thc_nb.dashboard(results).children[-1]
        assert tabs.titles == (
            "Arms",
            "Against the control",
            "Training",
            "Patients",
            "Importance",
            "Calculator",
        )
        for place, tab in enumerate(tabs.children):
            tabs.selected_index = place
            for arm in arms:
                control(tabs, "Arm").value = arm
                assert (tab.children[1].value != "") == (
                    arm == "forest" and tabs.titles[place] in ("Training", "Calculator")
                )
        risk = results.predictions.query("model == 'forest' and patient == '007'")["risk"].item()
        assert thc_nb.explain(results, "007").risk.item() == pytest.approx(risk)
    assert load_results(tmp_path).summary.equals(results.summary)
    assert "RandomForestClassifier(n_estimators=10)" in thc_nb.report(tmp_path).read_text()
    with pytest.raises(InputError, match="own code"):
        thc_nb.export(tmp_path, out=tmp_path / "model")
    assert {file.suffix for file in tmp_path.glob("store/*/*")} == {".json", ".safetensors"}


def test_a_frame_is_read_whatever_its_types():
    table = clinical().assign(id=range(120), age=lambda rows: rows["age"] / 100 + 1)  # such as 1.612
    table.loc[0, ["age", "stage"]] = [np.nan, None]
    plain = cohort_of(table).of("relapse")
    typed = table.assign(relapse=1 * table["relapse"].eq("yes")).astype(
        {"age": "Float64", "stage": "category", "relapse": "Int8", "id": float}
    )
    other = Cohort.from_frame(typed.set_index("id"), "id", "relapse", **COLUMNS).of("relapse")
    assert other.fingerprint() == plain.fingerprint()
    np.testing.assert_array_equal(
        plain.quantitative["age"], table["age"][plain.patients["patient"].astype(int)]
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Cohort.from_frame(clinical(), "id", "relapse", **COLUMNS), "is never"),
        (lambda: cohort_of(clinical(), quantitative=["agee"]), 'Did you mean "age"'),
        (lambda: cohort_of(clinical().assign(age=np.inf)), "not a number"),
        (lambda: cohort_of(clinical().assign(id="a")), "earlier row"),
        (
            lambda: cross_validate(cohort_of(clinical(), quantitative=["relapse"]), {"a": "clinical"}),
            "part of the outcome",
        ),
        (
            lambda: cross_validate(cohort_of(clinical()), {"a": RandomForestClassifier}),
            "scikit-learn classifier",
        ),
        (lambda: cross_validate(cohort_of(clinical()), {"a": "volume"}), "allows only"),
        (lambda: cross_validate(cohort_of(clinical()), {"a": "clinical"}, "b"), "not among the arms"),
        (lambda: cross_validate(cohort_of(clinical()), {"a": "clinical"}, folds=1), "folds"),
        (lambda: Network(epoch=3), 'Did you mean "epochs"'),
        (lambda: Network(2, loss=abs), "built-in losses"),
    ],
)
def test_mistakes_in_python_are_named(call, message):
    with pytest.raises(InputError, match=message):
        call()


def own_predictions(seed=0, **noise):
    rng = np.random.default_rng(seed)
    truth = rng.normal(size=400)
    rows = pd.DataFrame(
        {"patient": range(400), "fold": np.arange(400) % 5, "label": rng.random(400) < stats.norm.cdf(truth)}
    )
    return pd.concat(
        rows.assign(model=name, risk=stats.norm.cdf(truth + rng.normal(0, sd, 400)))
        for name, sd in noise.items()
    )


def test_predictions_from_elsewhere_in_any_order():
    rows = own_predictions(usual=1, good=0.1, poor=5)
    results = evaluate(rows.sample(frac=1, random_state=0), "usual")
    summary = results.summary.set_index("model")
    auc = rows.groupby(["model", "fold"]).apply(lambda fold: roc_auc_score(fold["label"], fold["risk"]))
    np.testing.assert_allclose(summary["auc"].sort_index(), auc.groupby("model").mean())
    assert '"good" beats usual' in results.verdict and '"poor" is worse than usual' in results.verdict
    assert summary.sort_index().equals(evaluate(rows).summary.set_index("model").sort_index())
    assert thc_nb.dashboard(results).children[-1].titles == ("Arms", "Against the control")
    assert thc_nb.plot_performance(results, "good").axes and thc_nb.plot_sweep(results).axes
    with pytest.raises(InputError, match="predictions alone"):
        thc_nb.importance(results)


def test_ones_own_rows_join_the_toolkits_and_a_copied_logit_does_not_outrank_them():
    table = clinical().assign(id=range(120), pair=np.arange(120) // 2, wait=pd.Timedelta(days=1))
    results = cross_validate(cohort_of(table, group="pair"), {"a": "clinical", "b": "boosting"}, workers=1)
    ours = results.predictions
    pd.testing.assert_frame_equal(evaluate(ours).summary, results.summary)
    copied = ours.query("model == 'a'").assign(model="copied", risk=np.random.default_rng(0).random(120))
    bare = copied[["patient", "fold", "label", "risk"]].astype({"patient": int}).assign(model="bare")
    auc = evaluate(pd.concat([ours, copied, bare])).summary.set_index("model")["auc"]
    assert auc["copied"] == auc["bare"] < auc["a"] - 0.1


@pytest.mark.slow
def test_equal_arms_seldom_have_a_winner():
    wins = [
        evaluate(own_predictions(seed, **dict.fromkeys("abcde", 1))).summary["better"].any()
        for seed in range(60)
    ]
    assert stats.binomtest(int(sum(wins)), 60, 0.05, "greater").pvalue > 0.05


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda rows: rows.drop(columns="fold"), 'lack the column "fold"'),
        (lambda rows: rows[1:], "another model lacks this patient"),
        (lambda rows: rows.assign(fold=np.arange(800) % 3), "in another fold"),
        (lambda rows: pd.concat([rows, rows[:1]]), "two predictions"),
        (lambda rows: rows.assign(risk=rows["risk"] * 100), "not a probability"),
        (lambda rows: rows.assign(label=rows["model"] == "a"), "label differs"),
        (lambda rows: rows.assign(label="yes"), "not 0 or 1"),
        (lambda rows: rows.assign(fold=1), "two or more"),
        (lambda rows: rows.assign(group=rows["patient"] // 2), "spans several folds"),
    ],
)
def test_predictions_that_cannot_be_paired_are_refused(spoil, message):
    with pytest.raises(InputError, match=message):
        evaluate(spoil(own_predictions(a=1, b=1)))


def test_at_a_high_alpha_the_proper_score_gives_risks_where_thc_collapses():
    table = clinical(1500)
    table = table[(table["relapse"] == "no") | (table.index % 3 == 0)]
    arms = {loss: Network(3.1, loss=loss, epochs=30, patience=0) for loss in ("thc", "tsallis_score")}
    rows = cross_validate(cohort_of(table), arms, folds=2).predictions
    uncalibrated = expit(rows["logit"]).groupby(rows["model"]).mean() - rows["label"].mean()
    assert uncalibrated["thc"] < -0.1 and abs(uncalibrated["tsallis_score"]) < 0.04
