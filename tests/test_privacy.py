"""What is meant for sharing describes no single patient."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from studies import clinical, scan_study, write_study

from thc_nb import export, predict, select, sweep
from thc_nb.base.files import Record
from thc_nb.dataset import Dataset
from thc_nb.results import findings


@pytest.mark.report
def test_no_shared_file_names_a_rare_category_or_gives_it_by_subtraction(tmp_path):
    table = clinical(200)
    table.loc[:2, "stage"] = ["Angiosarcoma", "Chordoma", ""]
    path = write_study(tmp_path, table, selection={"runs": 1, "population": 4, "generations": 2})
    sweep(path)
    runs = select(path).folder
    shared = [runs / "report.html", runs / "verdict.txt", *runs.glob("tables/*"), *runs.glob("figures/*")]
    shared += [export(runs, out=tmp_path / model, model=model) for model in ("network", "LR")]
    new = write_study(tmp_path / "new", table.assign(id="N" + table["id"]))
    out = predict(runs, new, out=tmp_path / "out").folder
    for file in [*shared, out / "report.html", *out.glob("tables/*")]:
        assert b"sarcoma" not in file.read_bytes() and b"hordoma" not in file.read_bytes(), file
    assert "(missing)" not in (runs / "report.html").read_text()
    shown = pd.read_csv(runs / "tables" / "cohort-relapse.csv").query("variable == 'stage'")["all"]
    assert sum(int(cell.split()[0]) for cell in shown) == 200
    assert pd.read_csv(runs / "tables" / "subgroups-relapse.csv")["patients"].sum() == 200


@given(st.lists(st.integers(1, 12), min_size=1, max_size=6).filter(lambda counts: sum(counts) >= 5))
def test_pooling_leaves_no_small_group_and_pools_no_more_than_it_must(counts):
    column = pd.DataFrame({"site": np.repeat(["", *"abcde"][: len(counts)], counts)})
    pooled = findings.with_rare_pooled(Dataset(column[[]].assign(label=0.0), column[[]], column))
    left = pooled.qualitative["site"].value_counts()
    assert left.min() >= 5
    assert len(left) >= sum(count >= 5 for count in counts)


def test_a_cohort_table_has_no_column_of_a_few_patients():
    numbers = pd.DataFrame({"age": [np.nan, *range(40, 69)]})
    dataset = Dataset(numbers[[]].assign(label=[1.0] * 3 + [0.0] * 27), numbers, numbers[[]])
    table = findings.cohort_table(dataset, shared=True)
    assert table.columns.tolist() == ["all"] and table.loc[("age", "(missing)"), "all"] == "under 5"


def test_an_old_model_loses_its_rare_names_and_no_other_risk_when_exported(tmp_path):
    table = clinical(150)
    table.loc[0, "stage"] = "IIb"
    file = export(
        sweep(write_study(tmp_path, table), alphas=[1]).folder, out=tmp_path / "old", model="clinical"
    )
    old = Record.read(file)
    [predictor] = old.note["predictors"]
    predictor["card"]["states"]["stage"].append("IIb")
    for number, fit in enumerate(predictor["fits"]["clinical"]):  # as format 2 would have kept it
        fit["encoder"]["shares"]["stage"]["iib"] = 0.01
        name = f"0-clinical-{number}.weights.linear"
        old.arrays[name] = np.insert(old.arrays[name], 3, 0.7)
    Record(old.note | {"format": 2}, old.arrays).write(file)
    again = export(file, out=tmp_path / "again")
    assert b"iib" not in again.read_bytes().lower()[:9000]
    new = write_study(tmp_path / "new", clinical(30, seed=1), outcomes={"relapse": None})
    risks = [predict(model, new, out=tmp_path / "out").predictions["risk"] for model in (file, again)]
    np.testing.assert_allclose(*risks)


def test_executed_notebooks_hold_no_identifier_and_no_real_scan(tmp_path, phantoms):
    path = scan_study(tmp_path, phantoms, images={"field_of_view": [40, 40, 40]})
    text = (sweep(path, alphas=[1], notebooks=True).folder / "notebooks" / "alpha-1.ipynb").read_text()
    assert "The field of view cuts" in text and "SYN-" not in text
    assert text.count('"image/png"') == 2  # the sweep and the training curves


def test_an_old_selection_loses_its_rare_names(tmp_path):
    table = clinical(200)
    table.loc[0, "stage"] = "IVb"
    path = write_study(tmp_path, table, selection={"runs": 1, "population": 4, "generations": 2})
    selection = select(path).selections["relapse"]
    selection.experiment, note = replace(selection.experiment, method=1), selection.records[1].note
    note["notes"], note["odds_ratios"]["term"][0] = ['"stage": "0", "ivb" share one term.'], "ivb vs i"
    vars(selection).pop("odds_ratios", None)
    assert selection.notes == ['"stage": "0", a rare state share one term.']
    assert selection.odds_ratios["term"][0] == "a rare state vs i"
