import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from studies import clinical, run, scan_study, simulated, write_study

from thc_nb import InputError, calculator, export, predict, report, select, sweep

NO_OUTCOME = {"relapse": None}


def signed(table):
    return table.assign(stage=table["stage"].map({"I": "-", "II": "+", "III": "++"}))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    path = write_study(
        tmp_path_factory.mktemp("trained"),
        signed(clinical(300)),
        selection={"runs": 1, "population": 4, "generations": 2},
    )
    sweep(path)
    return select(path).folder


@pytest.mark.report
def test_a_validation_scores_the_risks_that_it_writes(trained, tmp_path):
    table = signed(clinical(200, seed=1)).assign(id=lambda rows: "N" + rows["id"])
    table.loc[0, ["age", "stage"]] = [150, "+++"]
    table.loc[1, "relapse"] = ""
    found = predict(trained, write_study(tmp_path, table), out=tmp_path / "out")
    written = pd.read_csv(tmp_path / "out" / "predictions.csv", dtype={"patient": str})
    assert written["patient"].tolist() == table["id"].tolist()
    assert written["risk"].between(0, 1).all()
    assert "age is 150, outside" in written["unfamiliar"][0]
    assert 'stage is "+++", which training never saw' in written["unfamiliar"][0]
    scores = pd.read_csv(tmp_path / "out" / "validation.csv").set_index(["model", "metric"])["estimate"]
    assert scores["network", "auc"] == pytest.approx(
        roc_auc_score(*written.drop(index=1)[["label", "risk"]].to_numpy().T)
    )
    assert scores["network", "auc"] > 0.65 and scores["majority", "auc"] == 0.5
    assert "1 missing outcome" in repr(found)
    page = (tmp_path / "out" / "report.html").read_bytes()
    (tmp_path / "out" / "report.html").unlink()
    assert report(tmp_path / "out").read_bytes() == page


@pytest.mark.parametrize(
    "options", [{}, {"alpha": 2.3}, {"model": "clinical"}, {"model": "LR"}, {"model": "NN-varLR"}]
)
def test_a_patient_has_one_risk_alone_in_a_batch_from_a_file_and_in_the_calculator(
    trained, tmp_path, options
):
    table = signed(clinical(30, seed=1)).drop(columns="relapse")
    row = table.index[table["stage"] == "-"][0]  # alone, a dash would look like a missing value
    batch = predict(
        trained, write_study(tmp_path / "all", table, outcomes=NO_OUTCOME), out=tmp_path / "a", **options
    )
    model = export(trained, out=tmp_path / "model.safetensors", **options)
    alone = predict(
        model, write_study(tmp_path / "one", table.loc[[row]], outcomes=NO_OUTCOME), out=tmp_path / "b"
    )
    risk = batch.predictions["risk"][row]
    assert alone.predictions["risk"].item() == pytest.approx(risk, abs=1e-12)
    _, form, button, answer, _ = calculator(model).children
    for line, name in zip(form.children, ("age", "stage"), strict=False):
        line.children[1].value = str(table[name][row])
    button.click()
    assert f"{risk:.1%}" in answer.value
    form.children[0].children[1].value = "sixty"
    assert answer.value == ""
    button.click()
    assert "Give a number" in answer.value


def test_training_patients_cannot_validate(trained, tmp_path):
    old, new = signed(clinical(300)), signed(clinical(100, seed=1))  # the identifiers are the same
    new.loc[7] = old.loc[7]
    with pytest.raises(InputError, match='patients "007" were in the training cohort'):
        predict(trained, write_study(tmp_path, new), out=tmp_path / "out")
    with pytest.raises(InputError, match="many of these patients"):
        predict(
            export(trained, out=tmp_path / "model"), write_study(tmp_path, old[:40]), out=tmp_path / "out"
        )
    assert (
        len(
            predict(
                trained, write_study(tmp_path, old, outcomes=NO_OUTCOME), out=tmp_path / "out"
            ).predictions
        )
        == 300
    )


def test_refusals_lose_nothing(trained, tmp_path):
    path = write_study(tmp_path, signed(clinical(seed=1)).assign(days=900))
    with pytest.raises(InputError, match="would overwrite"):
        predict(trained, path, out=trained)
    with pytest.raises(InputError, match="not a model file"):
        export(trained, out=path)
    with pytest.raises(InputError, match="not a model file"):
        predict(path, path, out=tmp_path / "out")
    outcomes = {"relapse": {"column": "relapse", "event": ["yes"], "time": "days", "horizon": 365}}
    with pytest.raises(InputError, match="Make them agree"):
        predict(
            trained,
            write_study(tmp_path, clinical().assign(days=900), outcomes=outcomes),
            out=tmp_path / "out",
        )
    done = run(
        "thc-nb",
        "predict",
        trained,
        write_study(tmp_path, clinical().drop(columns="age")),
        "--out",
        tmp_path / "out",
    )
    assert (done.returncode, 'no column "age"' in done.stderr) == (2, True)


def test_a_moved_folder_predicts_scans_without_its_own_and_a_model_holds_no_patient(tmp_path, phantoms):
    table = pd.read_csv(phantoms / "clinical.csv")
    first = sweep(scan_study(tmp_path / "old", phantoms, table[:37]), alphas=[1]).folder
    new = scan_study(tmp_path / "new", phantoms, table[37:], outcomes=NO_OUTCOME, images={"shape": [8, 8, 8]})
    expected = predict(first, new, out=tmp_path / "a").predictions["risk"]
    shutil.move(first, tmp_path / "moved")
    for gone in ("old", "moved/cache"):
        shutil.rmtree(tmp_path / gone)
    np.testing.assert_array_equal(
        predict(tmp_path / "moved", new, out=tmp_path / "b", explain=True).predictions["risk"], expected
    )
    assert len(list(tmp_path.glob("b/saliency/*.png"))) == 3
    assert set(pd.read_csv(tmp_path / "b" / "contributions.csv")["variable"]) == {
        "hemoglobin",
        "N",
        "tumour volume",
        "radiomic measures",
        "scan as a whole",
    }
    model = export(tmp_path / "moved", out=tmp_path / "model.safetensors")
    assert b"SYN-" not in model.read_bytes() and b"test.logit" not in model.read_bytes()
    _, form, button, answer, _ = calculator(model).children
    values = [
        *table.loc[37, ["hemoglobin", "N"]],
        *(phantoms / kind / "SYN-038.nii.gz" for kind in ("ct", "mask")),
    ]
    for line, value in zip(form.children, values, strict=False):
        line.children[1].value = str(value)
    button.click()
    assert f"{expected[0]:.1%}" in answer.value


@pytest.mark.report
def test_only_what_the_follow_up_reaches_is_validated(tmp_path):
    timed = {"column": "relapse", "event": ["yes"], "time": "days"}
    outcomes = {"relapse": timed | {"intervals": [365, 730, 1095], "competing": "death"}}
    outcomes["death"] = {"column": "dead", "event": [1], "time": "days", "horizon": 1095}
    table = simulated(500, 1 / 2000)[0]
    runs = sweep(write_study(tmp_path, table[:300], outcomes=outcomes), alphas=[1], outcome="relapse").folder
    short = table[300:].copy()
    short.loc[short["days"] > 800, ["days", "relapse", "dead"]] = [800, "no", 0]
    for rows in (short, short.assign(dead=0)):
        found = predict(runs, write_study(tmp_path / "new", rows, outcomes=outcomes), out=tmp_path / "out")
        assert set(found["relapse"].metrics["interval"]) == {365, 730}
        assert found.predictions.query("interval == 1095")["label"].isna().all()
        assert "AUC by 730" in repr(found) and "follow-up: relapse, by 1095" in repr(found)
    with pytest.raises(InputError, match="last is censored at 800"):
        sweep(write_study(tmp_path / "new", short, outcomes=outcomes))


@pytest.mark.report
def test_a_class_that_new_patients_lack_is_predicted_and_every_class_is_explained(tmp_path):
    outcomes = {"relapse": {"column": "stage", "classes": {"a": ["I"], "b": ["II"], "c": ["III"]}}}
    runs = sweep(write_study(tmp_path, outcomes=outcomes, cohort={"qualitative": None}), alphas=[1]).folder
    new = clinical(20, seed=1).query("stage != 'III'")
    found = predict(
        runs, write_study(tmp_path / "new", new, outcomes=outcomes), out=tmp_path / "out", explain=True
    )
    assert set(found["relapse"].metrics["class"]) == {"a", "b"} and "0 of class c" in repr(found)
    assert set(pd.read_csv(tmp_path / "out" / "contributions.csv")["class"]) == {"a", "b", "c"}


def test_a_selected_model_needs_its_own_columns_alone_and_takes_a_blank_as_typical(tmp_path):
    table = clinical(900).assign(
        noise=np.random.default_rng(5).normal(size=900), stage=lambda rows: rows["stage"].replace("II", "I")
    )
    options = {
        "cohort": {"quantitative": ["age", "noise"], "missing": ["Not Collected"]},
        "selection": {"runs": 1, "population": 4, "generations": 2},
    }
    runs, new = select(write_study(tmp_path, table, **options)).folder, table[:60].drop(columns="noise")
    with pytest.raises(InputError, match="were in the training cohort"):
        predict(runs, write_study(tmp_path / "new", new), out=tmp_path / "out", model="LR")
    new = new.assign(id="N" + new["id"])
    new.loc[:2, ["age", "stage"]] = [[60, "I"], [60, "Not Collected"], [60, "III"]]
    found = predict(runs, write_study(tmp_path / "new", new), out=tmp_path / "out", model="LR")
    assert "LR-all is left out" in repr(found)
    early, unknown, late = found.predictions["risk"][:3]
    assert early < unknown < late and found.predictions["unfamiliar"][1] == "stage is missing"
