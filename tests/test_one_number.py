"""A figure is the same wherever it appears, and is the right one."""

import html
import re
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import accuracy_score, recall_score, roc_auc_score
from studies import ENDS, clinical, run, scan_study, simulated, write_study

import thc_nb
from thc_nb import dashboard, importance, load_results, plot_performance, plot_sweep, sweep

TIMED = {"column": "relapse", "event": ["yes"], "time": "days"}
OUTCOMES = {
    "binary": {"column": "relapse", "event": ["yes"]},
    "censored": TIMED | {"horizon": 730},
    "times": TIMED | {"intervals": ENDS},
    "classes": {"column": "site", "classes": {"none": ["no"], "local": ["local"], "distant": ["distant"]}},
}
SCORES = ["accuracy", "auc", "brier"]


def cohort(count):
    """Synthetic patients of three centres, whose sizes differ."""
    table, rng = simulated(count)[0], np.random.default_rng(1)
    site = np.where(rng.random(count) < expit((table["age"] - 60) / 5), "distant", "local")
    centre = rng.choice([*"ABC"], count, p=[0.55, 0.3, 0.15])
    return table.assign(site=np.where(table["relapse"] == "yes", site, "no"), centre=centre)


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kinds")
    path = write_study(
        folder, cohort(900)[:500], outcomes={"relapse": None} | OUTCOMES, cohort={"fold": "centre"}
    )
    return folder / "runs", run("thc-nb", "sweep", path).stdout


def rows_of(text):
    """The cells of each row of each HTML table."""
    rows = re.findall(r"(?s)<tr.*?</tr>", text.replace("\u200b", ""))
    return [[html.unescape(cell) for cell in re.findall(r"<t[hd]>(.*?)</t[hd]>", row)] for row in rows]


def widget_text(widget):
    own = getattr(widget, "value", "")
    return (own if isinstance(own, str) else "") + "".join(map(widget_text, getattr(widget, "children", ())))


@pytest.mark.parametrize("outcome", OUTCOMES)
def test_a_sweeps_figures_agree(swept, outcome):
    folder, terminal = swept
    analysis, page = load_results(folder)[outcome], (folder / "report.html").read_text()
    summary = pd.read_csv(folder / "summary.csv").query("outcome == @outcome")
    metrics = pd.read_csv(folder / "tables" / f"metrics-{outcome}.csv")
    predictions = pd.read_csv(folder / "predictions.csv").query("outcome == @outcome").dropna(subset="label")
    board = dashboard(folder)
    board.children[0].children[0].value = outcome
    pd.testing.assert_frame_equal(
        pd.read_csv(folder / "tables" / f"summary-{outcome}.csv")[SCORES],
        summary[SCORES].reset_index(drop=True),
    )
    for row in summary.query("alpha != 2.3").itertuples():
        own = metrics[metrics["model"] == row.model]
        assert own.groupby("metric")["estimate"].mean()[SCORES].tolist() == pytest.approx(
            [row.accuracy, row.auc, row.brier]
        )
        cells = {row.model, *(f"{getattr(row, name):.3f}" for name in SCORES)}
        for shown in (map(str.split, terminal.splitlines()), rows_of(page), rows_of(widget_text(board))):
            assert any(cells <= set(found) for found in shown)
        for one in own.dropna(subset="low").itertuples():
            assert f"{round(one.estimate, 3) + 0:.3f} ({round(one.low, 3) + 0:.3f}," in page

    shannon, rows = (
        summary.query("alpha == 1").iloc[0],
        predictions.query("model == 'network' and alpha == 1"),
    )
    view = {"times": "interval", "classes": "class"}.get(outcome, "model")
    folds = [fold for _, fold in rows.groupby([view, "fold"])]
    assert shannon["auc"] == pytest.approx(
        np.mean([roc_auc_score(f["label"], f["logit"], sample_weight=f["weight"]) for f in folds])
    )
    if outcome == "classes":
        expected = rows[rows["label"] == 1].groupby("fold")["predicted"].mean().mean()
    else:
        expected = np.mean(
            [accuracy_score(f["label"], f["logit"] > 0, sample_weight=f["weight"]) for f in folds]
        )
    assert shannon["accuracy"] == pytest.approx(expected)
    paper = pd.read_csv(folder / "paper_table.csv").query("outcome == @outcome and alpha == 1")["mean"].item()
    assert paper == pytest.approx(shannon["accuracy_paper"])
    assert (paper == pytest.approx(expected)) == (outcome in ("binary", "classes"))

    for metric in SCORES:
        [curve] = [line for line in plot_sweep(analysis, metric).axes[0].lines if line.get_label() == "mean"]
        np.testing.assert_allclose(curve.get_ydata(), summary.dropna(subset="alpha")[metric])
    last = metrics.query("model == 'network'").groupby("metric")["estimate"].last()
    ranking, *_, confusion, _ = plot_performance(analysis, 1).axes
    assert ranking.get_legend().texts[0].get_text().strip() == f"Shannon: {last['auc']:.3f}"
    for cell, metric in [(0, "specificity"), (3, "sensitivity")]:
        assert confusion.texts[cell].get_text().endswith(f"({last[metric]:.0%})")
    assert f"its AUC is {summary.query('model == "auto"')['auc'].item():.3f}" in terminal
    gains = analysis.compare_models(1, "majority").groupby(["metric", "test"])["estimate"].mean()
    for metric in ("auc", "accuracy"):
        np.testing.assert_allclose(
            gains[metric], shannon[metric] - summary.query("model == 'majority'")[metric].item()
        )


@pytest.mark.report
def test_a_validations_figures_agree(swept, tmp_path):
    path = write_study(tmp_path, cohort(900)[500:], outcomes={"relapse": None} | OUTCOMES)
    terminal = run("thc-nb", "predict", swept[0], path, "--out", tmp_path / "out").stdout
    page, written = (
        html.unescape((tmp_path / "out" / "report.html").read_text()),
        pd.read_csv(tmp_path / "out" / "predictions.csv"),
    )
    metrics = (
        pd.read_csv(tmp_path / "out" / "validation.csv")
        .query("model == 'network'")
        .fillna({"interval": 0, "class": ""})
    )
    for (outcome, end, name), rows in written.fillna({"interval": 0, "class": ""}).groupby(
        ["outcome", "interval", "class"]
    ):
        own = metrics[
            (metrics["outcome"] == outcome) & (metrics["interval"] == end) & (metrics["class"] == name)
        ]
        own, known = own.set_index("metric"), rows.dropna(subset="label")
        assert own["estimate"]["auc"] == pytest.approx(
            roc_auc_score(known["label"], known["risk"], sample_weight=known["weight"])
        )
        assert own["estimate"]["sensitivity"] == pytest.approx(
            recall_score(known["label"], known["predicted"], sample_weight=known["weight"])
        )
        assert "{estimate:.3f} ({low:.3f},".format(**own.loc["auc"]) in page
        for text in (terminal, page) if end in (0, ENDS[-1]) else ():
            assert "of {estimate:.3f} (95% interval {low:.3f} to {high:.3f})".format(**own.loc["auc"]) in text
            assert f"is {rows['risk'].mean():.1%}, and" in text
    classes = written[written["outcome"] == "classes"]
    assert (
        classes.index[classes["predicted"] == 1].tolist()
        == classes.groupby("patient")["risk"].idxmax().tolist()
    )


def test_a_subgroups_auc_counts_all_its_patients(tmp_path):
    table = clinical(200).assign(site=np.resize([*"abcdefghijklmn"], 200))
    results = sweep(
        write_study(tmp_path, table, cohort={"qualitative": ["site"]}, training={"folds": 5}), alphas=[1]
    )
    rows = results.predictions.query("model == 'network'").merge(table, left_on="patient", right_on="id")
    found = results["relapse"].metrics(1, by="site").query("metric == 'auc'")
    expected = [roc_auc_score(own["label"], own["risk"]) for _, own in rows.groupby("site")]
    np.testing.assert_allclose(found["estimate"], expected)
    assert (found["high"] - found["low"]).min() > 0.25
    assert (
        results["relapse"].metrics("majority", by="site").query("metric == 'auc'")["estimate"].eq(0.5).all()
    )


def test_two_folds_give_no_impossible_interval(tmp_path):
    results = sweep(write_study(tmp_path, clinical(60), training={"folds": 2}))
    found = results["relapse"].compare_models(1, "majority")
    assert found.query("test == 'Nadeau–Bengio'")["low"].isna().all()
    delong = found.query("test == 'DeLong'").iloc[0]
    assert -0.5 < delong["low"] < delong["high"] < 0.6
    assert all(abs(float(bound)) < 1 for bound in re.findall(r"[+-]\d+\.\d+", results.verdict))
    assert importance(results["relapse"])["low"].isna().all()


def test_the_scan_as_a_whole_is_not_its_volume(tmp_path, phantoms):
    """With no voxel in the window and no mask, the scans are blank, and only the measures matter."""
    study = scan_study(tmp_path, phantoms, images={"window": [2000, 3000]}, network={"mask": False})
    analysis = sweep(study, alphas=[1])["relapse"]
    found = importance(analysis).set_index("variable")["importance"]
    assert found["tumour volume"] > 0.02 and found["scan as a whole"] == pytest.approx(0, abs=1e-9)
    parts = thc_nb.explain(analysis, saliency=False).contributions
    assert abs(parts["tumour volume"]) > 0.01 and parts["scan as a whole"] == pytest.approx(0, abs=1e-4)


def test_a_librarys_warning_changes_no_figure(swept, monkeypatch):
    analysis, inverse, exp = load_results(swept[0])["binary"], np.linalg.inv, np.exp
    expected = analysis.metrics(1)

    def deprecated(function):
        return lambda *given, **options: (
            warnings.warn("going", UserWarning, 1),
            function(*given, **options),
        )[1]

    monkeypatch.setattr(np.linalg, "inv", deprecated(inverse))
    monkeypatch.setattr(np, "exp", deprecated(exp))
    with pytest.warns(UserWarning, match="going"):
        found = analysis.metrics(1)
    assert found.equals(expected) and found["low"].notna().all()
