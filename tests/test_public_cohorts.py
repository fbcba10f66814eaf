import shutil
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import PredefinedSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from studies import run

from thc_nb import InputError, check, load_study, sweep
from thc_nb.commands.planning import plan_study
from thc_nb.models.regression import select_regression
from thc_nb.selection import LearningSet, split_once

FLOWS = {  # counted from the tables with pandas, or stated with the data
    "hnscc": ("locoregional", 215, 52),
    "lung1": ("death_2y", 301, 183),
    "radiogenomics": ("recurrence", 130, 33),
}


@pytest.mark.parametrize(
    "name", ["hnscc", pytest.param("lung1", marks=pytest.mark.slow), "radiogenomics", "rotterdam", "radcure"]
)
def test_the_study_files_pass_check(data, tmp_path, name):
    found = check(data / name / "study.toml", out=tmp_path)
    assert (found.flow.filter(like="left out", axis=0).sum() + found.flow.loc["analysed"]).equals(
        found.flow.loc["in the table"]
    )
    assert found.needs.fits == 105 * found.flow.shape[1]
    assert not any("suspiciously" in warning for warning in found.warnings)
    if name in FLOWS:
        assert tuple(found.flow.loc[["analysed", "events"], FLOWS[name][0]]) == FLOWS[name][1:]
    shutil.rmtree(tmp_path)  # the cache is large


def with_column(data, folder, name, role, column):
    shutil.copy(next((data / name).glob("clinical.*")), folder)
    text = (data / name / "study.toml").read_text().replace(f"{role} = [", f'{role} = ["{column}", ')
    (folder / "study.toml").write_text("\n".join(line for line in text.splitlines() if "{id}" not in line))
    return folder / "study.toml"


@pytest.mark.parametrize(
    ("name", "role", "column", "reason"),
    [
        ("hnscc", "quantitative", "Dose/Fraction (Gy/fx)", 'last 2 week x 10 F", which is not a number'),
        ("radiogenomics", "qualitative", "Recurrence Location", "gives the outcome recurrence away"),
    ],
)
def test_bad_predictors_are_refused(data, tmp_path, name, role, column, reason):
    done = run("thc-nb", "check", with_column(data, tmp_path, name, role, column))
    assert done.returncode == 2
    assert reason in done.stderr
    assert "Traceback" not in done.stderr


def test_a_column_filled_in_after_the_event_is_refused_despite_the_horizon(data, tmp_path):
    with pytest.raises(InputError, match='"Status" gives the outcome cancer_death_2y away'):
        check(with_column(data, tmp_path, "radcure", "qualitative", "Status"))


@pytest.mark.parametrize(
    "name",
    [
        "hnscc",
        "radiogenomics",
        "lung1",
        *(pytest.param(name, marks=pytest.mark.slow) for name in ("rotterdam", "radcure")),
    ],
)
def test_resaved_tables_give_identical_predictions(data, tmp_path, name):
    source = next((data / name).glob("clinical.*"))
    read = pd.read_csv if source.suffix == ".csv" else partial(pd.read_excel, engine="openpyxl")
    table, study = read(source, keep_default_na=False, na_values=[""]), load_study(data / name)
    loud = table.sample(frac=1, random_state=0).rename(columns=lambda column: f" {column.upper()} ")
    for column in loud.select_dtypes("str").columns.difference([f" {study.cohort.id.upper()} "]):
        loud[column] = loud[column].str.upper() + " "
    options = {"index": False, "sep": ";", "decimal": ",", "na_rep": "NA", "date_format": "%d.%m.%Y"}
    (tmp_path / "a.csv").write_bytes(("Export\r\n\r\n" + loud.to_csv(**options)).encode("cp1252"))
    table.to_csv(tmp_path / "b.tsv", sep="\t", encoding="utf-16", date_format="%m/%d/%y")
    table.to_excel(tmp_path / "c.xlsx", index=False, startrow=1)
    found = []
    for path in (source, tmp_path / "a.csv", tmp_path / "b.tsv", tmp_path / "c.xlsx"):
        cohort = study.cohort.model_copy(update={"table": str(path), "scans": None, "masks": None})
        quick = study.model_copy(
            update={"cohort": cohort, "training": study.training.model_copy(update={"epochs": 2})}
        )
        out = tmp_path / f"runs-{path.name}"
        found.append(sweep(quick, alphas=[1], outcome=list(study.outcomes)[-1], out=out).predictions)
        pd.testing.assert_frame_equal(found[0], found[-1], check_exact=True)


@pytest.mark.parametrize(
    ("name", "outcome"), [("rotterdam", "recurrence_5y"), ("radcure", "cancer_death_2y")]
)
def test_the_network_keeps_up_with_scikit_learns_logistic_regression(data, tmp_path, name, outcome):
    analysis = sweep(data / name, alphas=[1], outcome=outcome, out=tmp_path)[outcome]
    dataset, tested = analysis.experiment.dataset, analysis.tables[analysis.model(1)]
    everyone, tested = tested, tested.dropna(subset="label")
    encoder = make_column_transformer(
        (make_pipeline(SimpleImputer(strategy="median"), StandardScaler()), list(dataset.quantitative)),
        (OneHotEncoder(handle_unknown="ignore"), list(dataset.qualitative)),
    )
    inputs = dataset.quantitative.join(dataset.qualitative).loc[tested.index]
    model = make_pipeline(encoder, LogisticRegression(max_iter=1000))
    peer = cross_val_score(
        model, inputs, tested["label"], cv=PredefinedSplit(tested["fold"]), scoring="roc_auc"
    ).mean()
    auc = analysis.summary.set_index("model")["auc"]
    assert peer - 0.01 <= auc["network"] < peer + 0.03
    assert auc["network"] >= auc["clinical"] - 0.01
    if name == "rotterdam":
        table = pd.read_csv(data / name / "clinical.csv")
        kaplan_meier = stats.ecdf(
            stats.CensoredData.right_censored(table["rtime"], table["recur"] == 0)
        ).cdf.evaluate(1826)
        assert everyone["risk"].mean() == pytest.approx(kaplan_meier, abs=0.01)
        assert np.average(tested["label"], weights=tested["weight"]) == pytest.approx(kaplan_meier)


@pytest.mark.parametrize("outcome", ["cancer_death_2y", "any_failure_2y"])
def test_the_regression_stays_sound_with_many_rare_and_separated_states(data, tmp_path, outcome):
    experiment = plan_study(load_study(data / "radcure"), tmp_path).selections[outcome]
    dataset, split = experiment.dataset, split_once(experiment.dataset, 0, 1)
    learning = LearningSet.of(dataset, split, experiment.selection)
    found = select_regression(learning.encoder, learning.inputs, learning.label, learning.weight)
    tested = dataset[split.test[dataset.analysed[split.test]]]
    inputs, label = learning.encoder.encode(tested), tested.label
    peer = LogisticRegression(max_iter=1000).fit(learning.inputs, learning.label).decision_function(inputs)
    assert roc_auc_score(label, inputs @ found.linear[:-1]) > roc_auc_score(label, peer) - 0.03
    assert found.odds_ratios[["low", "high"]].stack().between(1e-6, 1e6).all()
