"""New patients are read as the old ones were, or refused."""

import shutil

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats
from scipy.special import logit
from sklearn.metrics import recall_score
from studies import ROOT, clinical, scan_study, simulated, write_study

from thc_nb import InputError, calculator, export, plot_performance, predict, select, sweep
from thc_nb.base.files import Record

NO_OUTCOME = {"relapse": None}
COLUMNS = {
    "quantitative": ["age", "haemoglobin", "receptor", "smoker"],
    "qualitative": ["stage", "sex", "treated", "grade"],
}


def laboratory(count, seed):
    rng = np.random.default_rng([seed, 1])
    return clinical(count, seed).assign(
        id=[f"{seed}-{number}" for number in range(count)],
        haemoglobin=np.append(7.0, rng.normal(13.5, 1.6, count - 1)).round(1),
        receptor=(rng.lognormal(4, 1.5, count) * (rng.random(count) < 0.8)).round(),
        sex=rng.choice(["F", "M"], count, p=[0.35, 0.65]),
        treated=1 * (rng.random(count) < 0.12),
        smoker=1 * (rng.random(count) < 0.15),
        grade=rng.choice([1, 2, 3], count, p=[0.14, 0.7, 0.16]),
    )


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("laboratory")
    runs = sweep(write_study(folder, laboratory(400, 0), cohort=COLUMNS), alphas=[1]).folder
    return export(runs, out=folder / "model.safetensors")


@pytest.mark.parametrize(
    ("column", "change"),
    [
        ("haemoglobin", lambda values: values * 0.6206),
        ("haemoglobin", lambda values: values * 10),
        ("haemoglobin", lambda values: values * np.nan),
        ("age", lambda values: (values - 60) / 10),
        ("receptor", lambda values: values / 100),
        ("receptor", lambda values: values * 10),
        ("stage", lambda values: values.map({"I": 1, "II": 2, "III": 3})),
        ("stage", lambda values: values.str[:0]),
        ("sex", lambda values: values.replace("F", "W")),
        ("treated", lambda values: values + 1),
        ("grade", lambda values: values - 1),
        ("smoker", lambda values: values + 1),
        ("treated", lambda values: 1 - values),
    ],
)
def test_a_column_in_other_units_or_codes_is_refused_until_confirmed(model, tmp_path, column, change):
    table = laboratory(120, 1)
    table[column] = change(table[column])
    with pytest.raises(InputError, match=rf'(?s)^clinical.csv: "{column}" .*shifted = \["{column}"\]'):
        predict(model, write_study(tmp_path, table), out=tmp_path / "out")
    found = predict(model, write_study(tmp_path, table, cohort={"shifted": [column]}), out=tmp_path / "out")
    assert f'"{column}" is unlike the trained column' in repr(found)


def test_cohorts_that_merely_differ_are_accepted(model, tmp_path):
    table = laboratory(600, 2)
    cohorts = [table[start : start + count] for count in (1, 2, 5, 15, 60) for start in range(0, 300, 60)]
    cohorts += [
        table.query(rule)
        for rule in ("sex == 'F'", "age > 65", "stage == 'III'", "treated == 1", "receptor == 0")
    ]
    cohorts += [table.assign(haemoglobin=table["haemoglobin"] - 1.6), table[:1].assign(age=np.nan)]
    for number, rows in enumerate(cohorts):
        found = predict(model, write_study(tmp_path, rows, outcomes=NO_OUTCOME), out=tmp_path / str(number))
        assert len(found.predictions) == len(rows)


def test_a_note_or_a_bare_identifier_gets_no_risk(model, tmp_path):
    path = write_study(tmp_path, laboratory(20, 1), outcomes=NO_OUTCOME)
    with (tmp_path / "clinical.csv").open("a") as file:
        file.write("1-99,,,,,,,,,\n,,,,,,,,,\nExported on 3 May,,,,,,,,,\nNote:,TNM 8\n* provisional\n")
    found = predict(model, path, out=tmp_path / "out")
    assert len(found.predictions) == 20 and "1 row with nothing to predict from" in repr(found)


def test_a_validation_needs_no_list_of_predictors_and_refuses_a_leak(model, tmp_path):
    table, cohort = laboratory(100, 1), {"quantitative": None, "qualitative": None}
    assert "has an AUC" in repr(
        predict(model, write_study(tmp_path, table, cohort=cohort), out=tmp_path / "a")
    )
    with pytest.raises(InputError, match="nothing to predict from"):
        sweep(tmp_path)
    table["age"] = table["age"].where(table["relapse"] == "yes")
    with pytest.raises(InputError, match="gives the outcome relapse away"):
        predict(model, write_study(tmp_path, table), out=tmp_path / "b")


def relabel(file, change):
    image = nib.load(file)
    nib.save(nib.Nifti1Image(change(np.asarray(image.dataobj).copy()), image.affine), file)


@pytest.fixture(scope="module")
def imaging(tmp_path_factory, phantoms):
    folder, table = tmp_path_factory.mktemp("imaging"), pd.read_csv(phantoms / "clinical.csv")
    path = scan_study(
        folder, phantoms, table[:34], cohort={"roi": "1"}, images={"field_of_view": [70, 70, 70]}
    )
    return export(sweep(path, alphas=[1]).folder, out=folder / "model.safetensors"), table[34:]


def test_a_model_keeps_its_roi(imaging, phantoms, tmp_path):
    model, table = imaging
    path = scan_study(tmp_path, phantoms, table, outcomes=NO_OUTCOME)
    expected = predict(model, path, out=tmp_path / "a").predictions["risk"]
    for patient in table["patient"]:
        relabel(
            tmp_path / "mask" / f"{patient}.nii.gz",
            lambda mask: np.where(np.roll(mask, 9, 1) > mask, 2, mask),
        )
    assert predict(model, path, out=tmp_path / "b").predictions["risk"].equals(expected)
    _, form, button, answer, _ = calculator(model).children
    files = [tmp_path / kind / "SYN-035.nii.gz" for kind in ("ct", "mask")]
    for line, value in zip(form.children, [*table.iloc[0][["hemoglobin", "N"]], *files], strict=False):
        line.children[1].value = str(value)
    button.click()
    assert f"{expected[0]:.1%}" in answer.value


def test_new_scans_get_the_checks_of_old_ones(imaging, phantoms, tmp_path):
    def lesions(*corners):
        def draw(mask):
            mask[:] = 0
            for x, y in corners:
                mask[x : x + 4, y : y + 4, 18:22] = 1
            return mask

        return draw

    model, table = imaging
    path, mask = (
        scan_study(tmp_path, phantoms, table, outcomes=NO_OUTCOME),
        tmp_path / "mask" / "SYN-035.nii.gz",
    )
    relabel(mask, lesions((15, 30), (60, 30)))
    with pytest.raises(InputError, match='"SYN-035" lies outside the field'):
        predict(model, path, out=tmp_path / "out")
    relabel(mask, lesions((15, 30), (15, 34), (15, 38), (45, 34)))
    assert "tumour is 25% outside" in predict(model, path, out=tmp_path / "out").predictions["unfamiliar"][0]
    for patient in table["patient"][1:]:
        shutil.copy(tmp_path / "ct" / "SYN-035.nii.gz", tmp_path / "ct" / f"{patient}.nii.gz")
    with pytest.raises(InputError, match="identical scans"):
        predict(model, path, out=tmp_path / "twins")


@pytest.mark.report
def test_a_selected_model_keeps_its_cut_off_and_counts_its_learning_patients(tmp_path):
    table = clinical(3000).query("relapse == 'no' or index % 4 == 0")
    old, new = table[:700], table[700:]
    results = select(write_study(tmp_path, old, selection={"runs": 1, "population": 4, "generations": 2}))
    tested = results.selections["relapse"].predictions("LR")
    file = export(results.folder, out=tmp_path / "model", model="LR")
    found = predict(file, write_study(tmp_path / "new", new), out=tmp_path / "out")
    rows, called = found.predictions, tested["logit"] > tested["cutoff"]
    estimate = found["relapse"].metrics.set_index(["model", "metric"])["estimate"]["LR", "sensitivity"]
    assert estimate > 0.5 and estimate == pytest.approx(recall_score(rows["label"], rows["predicted"]))
    assert rows["predicted"][rows["risk"] >= tested["risk"][called].min()].all()
    assert not rows["predicted"][rows["risk"] <= tested["risk"][~called].max()].any()
    page = (tmp_path / "out" / "report.html").read_text()
    assert f"on {700 - len(tested)} patients" in page and "other patients" not in page
    again = predict(
        results.folder, write_study(tmp_path / "new", old, outcomes=NO_OUTCOME), out=tmp_path / "own"
    )
    assert "700 of them were in the training cohort" in repr(again)

    stored = Record.read(file)  # as format 2 kept it
    del stored.note["predictors"][0]["card"]["cutoffs"]
    Record(stored.note | {"format": 2}, stored.arrays).write(file)
    found = predict(file, write_study(tmp_path / "new", new), out=tmp_path / "old")
    assert found["relapse"].metrics.query("metric == 'sensitivity'")["estimate"].isna().all()
    assert "has no cut-off" in repr(found)


@pytest.mark.parametrize("source", ["runs", "model.safetensors"])
def test_an_export_of_format_1_keeps_its_version_and_its_caution(tmp_path, capsys, source):
    stored = shutil.copytree(ROOT / "tests" / "stored" / "format_1", tmp_path / "stored")
    file = export(stored / source, out=tmp_path / "again")
    assert Record.read(file).note["versions"]["thc_nb"] == "0.1.0"
    assert "from thc_nb 0.1" in capsys.readouterr().err
    assert "from thc_nb 0.1" in repr(predict(file, stored / "new", out=tmp_path / "out"))
    assert "from thc_nb 0.1" in calculator(file, outcome="recurrence").children[0].value


@pytest.mark.report
def test_the_parts_of_a_censored_validation_agree_with_kaplan_and_meier(tmp_path):
    def kaplan_meier(rows):
        return (
            stats.ecdf(stats.CensoredData.right_censored(rows["days"], rows["relapse"] == "no"))
            .cdf.evaluate(1095)
            .item()
        )

    table, _ = simulated(900)
    outcomes = {"relapse": {"column": "relapse", "event": ["yes"], "time": "days", "horizon": 1095}}
    runs, new = sweep(write_study(tmp_path, table[:300], outcomes=outcomes), alphas=[1]).folder, table[300:]
    found = predict(runs, write_study(tmp_path / "new", new, outcomes=outcomes), out=tmp_path / "out")
    written = pd.read_csv(tmp_path / "out" / "predictions.csv").set_axis(new.index)
    assert f"risk is {written['risk'].mean():.1%}, and {kaplan_meier(new):.1%} was observed" in repr(found)

    known = written.dropna(subset="label")
    fit = sm.GLM(
        known["label"],
        np.ones(len(known)),
        sm.families.Binomial(),
        logit(known["risk"]),
        var_weights=known["weight"],
    ).fit()
    metrics = pd.read_csv(tmp_path / "out" / "validation.csv").set_index(["model", "metric"])["estimate"]
    assert metrics["network", "calibration_intercept"] == pytest.approx(fit.params.item(), abs=1e-6)

    subgroups = pd.read_csv(tmp_path / "out" / "tables" / "subgroups-relapse.csv").set_index("subgroup")
    for stage, rows in new.groupby("stage"):
        expected = [len(rows), kaplan_meier(rows), written["risk"][rows.index].mean()]
        assert subgroups.loc[stage, ["patients", "observed", "predicted"]].tolist() == pytest.approx(expected)

    _, calibration, _, _, confusion, _ = plot_performance(found["relapse"]).axes
    tenths = [kaplan_meier(rows) for _, rows in new.groupby(pd.qcut(written["risk"], 10))]
    np.testing.assert_allclose(calibration.lines[0].get_ydata(), tenths)
    cells = [int(text.get_text().split()[0]) for text in confusion.texts]
    assert [sum(cells), sum(cells[2:])] == pytest.approx([600, 600 * kaplan_meier(new)], abs=2)
