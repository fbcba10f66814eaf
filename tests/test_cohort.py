import os
import shutil
import time

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from studies import clinical, scan_study, write_study

from thc_nb import InputError, load_study
from thc_nb.commands.planning import plan_study
from thc_nb.cross_validation import assign_folds, splits
from thc_nb.dataset import Dataset, validation_rows
from thc_nb.io import cache
from thc_nb.io.cohort import CENSORED, read_outcome
from thc_nb.io.study import ImageSettings, Study, TrainingSettings
from thc_nb.io.tables import Sheet


def plan(path, out=None):
    study = load_study(path)
    return plan_study(study, study.run_folder(out))


def outcome_of(cells, **outcomes):
    study = Study(cohort={"table": "t", "id": "id", "quantitative": ["x"]}, outcomes=outcomes)
    return read_outcome(Sheet("t.csv", pd.DataFrame(cells, dtype=object)), study, list(outcomes)[-1])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"trainig": {"epochs": 3}}, 'Did you mean "training"'),
        (
            {"cohort": {"quantitive": ["age"]}},
            'cohort: "quantitive" is not a key. Did you mean "quantitative"',
        ),
        ({"outcomes": {"Relapse": {"column": "a", "event": [1], "horizn": 2}}}, 'outcomes.Relapse: "horizn"'),
        ({"outcomes": {"both": {"any_of": ["relapse", "deth"]}}}, '"deth"'),
        ({"outcomes": {"both": {"any_of": ["both"]}}}, "circle"),
        ({"outcomes": {"late": {"column": "a", "event": [1], "horizon": 2}}}, "time and horizon go together"),
        ({"training": {"alphas": [0]}}, "above 0"),
        ({"training": {"validation": 0, "patience": 5}}, "patience = 0"),
        ({"images": {"shape": [100, 128, 64]}}, "images.shape is 100"),
        ({"cohort": {"scans": "ct.nii"}}, "needs {id}"),
        ({"cohort": {"id": None}}, "cohort.id is missing"),
    ],
)
def test_mistakes_in_the_study_file(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        load_study(write_study(tmp_path, **changes))


def test_who_is_left_out_of_an_outcome():
    cells = {"y": ["Yes", "no", "", "NA", "Possible", "Lost"]}
    with pytest.raises(InputError, match="does not account for"):
        outcome_of(cells, y={"column": "y", "event": ["yes"]})
    listed = outcome_of(
        cells, y={"column": "y", "event": "yes", "no_event": ["NO", "lost"], "exclude": "possible"}
    )
    assert listed["reason"].tolist() == ["", "", "missing outcome", "missing outcome", "excluded value", ""]
    blank = outcome_of(
        {"y": ["yes", "", "NA", "?"]}, y={"column": "y", "event": "yes", "no_event": "", "exclude": "?"}
    )
    assert blank["label"].fillna(-1).tolist() == [1, 0, 0, -1]
    rest = outcome_of(cells, y={"column": "y", "event": "yes", "no_event": "*", "exclude": "possible"})
    assert rest["label"].fillna(-1).tolist() == [1, 0, 0, 0, -1, 0]


def test_any_of():
    cells = {"a": [*"110000", "", ""], "ta": ["9", "50", "50", "20", "4", "50", "1", "1"], "b": [*"00100010"]}
    cells["tb"] = ["2", "50", "7", "50", "6", "3", "5", "2"]
    parts = {name: {"column": name, "event": [1], "time": f"t{name}", "horizon": 10} for name in "ab"}
    found = outcome_of(cells, **parts, both={"any_of": ["a", "b"]})
    assert found["label"].fillna(-1).tolist() == [1, 0, 1, 0, -1, -1, 1, -1]
    assert found["reason"].tolist() == ["", "", "", "", CENSORED, CENSORED, "", "missing outcome"]
    assert found["time"].tolist()[:7] == [9, np.inf, 7, np.inf, 4, 3, 5]


@given(st.integers(0, 1000), st.integers(2, 5), st.sampled_from([1, 2, 7]))
def test_roles_never_share_a_patient_or_a_group(seed, count, group_size):
    label = np.random.default_rng(seed).choice([0, 1, np.nan], 140, p=[0.6, 0.3, 0.1])
    patients = pd.DataFrame({"patient": range(140), "group": np.arange(140) // group_size, "label": label})
    dataset, settings = (
        Dataset(patients, patients[[]], patients[[]]),
        TrainingSettings(folds=count, seed=seed),
    )
    folds, tested = assign_folds(dataset, settings, 1), []
    assert (folds != assign_folds(dataset, settings, 2)).any()
    for split in splits(dataset, settings):
        assert not set(patients["group"][split.test]) & set(patients["group"][split.train])
        rows = split.train[dataset.analysed[split.train]]
        held = validation_rows(patients.iloc[rows], 0.2, np.random.default_rng(split.seed))
        assert set(label[rows[held]]) == set(label[rows[~held]]) == {0, 1}
        tested += split.test.tolist()
    assert sorted(tested) == list(range(len(label)))
    assert group_size > 1 or np.ptp(np.bincount(folds[label == 1])[1:]) <= 1


def test_every_problem_is_listed_at_once(tmp_path, phantoms):
    table = pd.read_csv(phantoms / "clinical.csv").astype({"hemoglobin": object})
    table.loc[5, "hemoglobin"], table.loc[6, "patient"] = "low", "../outside"
    table["site"] = np.where(table["recurrence"] == "yes", "local", "")
    path = scan_study(
        tmp_path, phantoms, pd.concat([table, table[9:10]]), cohort={"qualitative": ["site", "stgae"]}
    )
    shutil.copy(tmp_path / "ct/SYN-001.nii.gz", tmp_path / "ct/SYN-002.nii.gz")
    (tmp_path / "ct/SYN-003.nii.gz").write_bytes(b"")
    (tmp_path / "mask/SYN-004.nii.gz").unlink()
    with pytest.raises(InputError) as raised:
        plan(path)
    expected = [
        'row 7 (patient SYN-006): "hemoglobin" is "low"',
        '"SYN-010", which an earlier row has too',
        'no column "stgae"',
        '"site" gives the outcome relapse away by whether it is blank',
        '"SYN-001", "SYN-002" have identical scans',
        "Patient SYN-003",
        "Patient SYN-004",
        "leads outside",
    ]
    assert [text for text in expected if text not in str(raised.value)] == []


def test_warnings_and_counted_exclusions(tmp_path, phantoms):
    table = pd.read_csv(phantoms / "clinical.csv").assign(site="lung", dose=np.nan)
    table.loc[0, "recurrence"] = ""
    cohort = {"missing_scans": "exclude", "quantitative": ["dose"], "qualitative": ["site"]}
    path = scan_study(tmp_path, phantoms, table, cohort=cohort, images={"field_of_view": [30, 30, 30]})
    (tmp_path / "ct/SYN-003.nii.gz").unlink()
    (tmp_path / "mask/SYN-004.nii.gz").unlink()
    found = plan(path)
    flow = found.cohort.flow("relapse")
    assert [flow[f"left out: {why}"] for why in ("no scan", "no mask", "missing outcome")] == [1, 1, 1]
    assert flow["analysed"] == 37
    for text in ('"dose" is empty', '"site" is the same', "field of view cuts", "no follow-up time"):
        assert text in " ".join(found.warnings)


def test_no_patient_is_lost_to_the_spelling_of_a_file(tmp_path, phantoms):
    table, options = pd.read_csv(phantoms / "clinical.csv"), {"cohort": {"missing_scans": "exclude"}}
    path = scan_study(tmp_path, phantoms, table, **options)
    clean = plan(path).experiments["relapse"].key
    (tmp_path / "ct/SYN-003.nii.gz").rename(tmp_path / "ct/syn-003.NII.GZ")
    (tmp_path / "mask").rename(tmp_path / "Mask")
    assert plan(path).experiments["relapse"].key == clean

    pd.concat([table, table[6:7].assign(patient="SYN-7")]).to_csv(tmp_path / "clinical.csv", index=False)
    assert plan(path).cohort.flow("relapse")["left out: no scan"] == 1  # SYN-007 is another row's
    table.replace("SYN-007", "SYN-7").to_csv(tmp_path / "clinical.csv", index=False)
    with pytest.raises(InputError, match=r"Patient SYN-7, .*SYN-007.nii.gz does. 1 of 40 .* leading zeros"):
        plan(path)

    table.to_csv(tmp_path / "clinical.csv", index=False)
    if not (twin := tmp_path / "ct/Syn-003.nii.gz").exists():  # the file system tells the cases apart
        twin.touch()
        with pytest.raises(InputError, match="Patient SYN-003, the scan could be"):
            plan(path)


@pytest.mark.parametrize(
    ("columns", "cohort", "message"),
    [
        ({"relapse": ["yes"] * 5 + ["no"] * 115}, {}, "5 events and 115 non-events"),
        ({"stage": lambda t: "MRN" + t["id"]}, {}, "would name them in a report"),
        ({}, {"qualitative": ["Relapse"]}, "is part of the outcome"),
        ({"stage": lambda t: t["relapse"].map({"yes": "salvage", "no": "none"})}, {}, "away by its value"),
        ({"age": lambda t: t["age"] + 100 * t["relapse"].eq("yes")}, {}, "away by its value"),
        ({"fold": lambda t: t["relapse"]}, {"fold": "fold"}, "needs two"),
        ({"fold": np.arange(120) % 3}, {"fold": "fold", "group": "stage"}, "must share a fold"),
        ({"centre": np.arange(120) % 2}, {"group": "centre"}, "too few for 3 folds"),
        ({"id": lambda t: t["id"].replace("004", "")}, {}, "row 6.*blank"),
    ],
)
def test_cohorts_that_are_refused(tmp_path, columns, cohort, message):
    with pytest.raises(InputError, match=message):
        plan(write_study(tmp_path, clinical().assign(**columns), cohort=cohort))


def test_grouped_duplicates_and_given_folds(tmp_path):
    table = clinical().assign(fold=np.repeat([10, 2, 9], 40))
    found = plan(write_study(tmp_path, pd.concat([table, table[:5]]), cohort={"group": "id", "fold": "fold"}))
    assert found.cohort.patients["fold"].tolist() == [3] * 45 + [1] * 40 + [2] * 40


@pytest.mark.parametrize("suffix", ["nii", "mhd"])
def test_an_unchanged_scan_is_not_read_and_a_replaced_one_is_not_missed(tmp_path, monkeypatch, suffix):
    def write(seed):
        voxels = np.random.default_rng(seed).integers(-1000, 100, (12, 12, 12), dtype=np.int16)
        sitk.WriteImage(sitk.GetImageFromArray(voxels), path)
        for file in tmp_path.glob("ct.*"):
            os.utime(file, (1e9, 1e9))  # the same name, size, inode and modification time

    def entry():
        found = (store := cache.Cache(tmp_path / "runs", ImageSettings(shape=(8, 8, 8)))).entry(path, None)
        store.digests.save()
        return found

    path = tmp_path / f"ct.{suffix}"
    write(0)
    first = entry()
    time.sleep(2.1)
    entry()
    with monkeypatch.context() as patch:
        patch.delattr(cache.hashlib, "file_digest")
        assert entry() == first
    write(1)
    second = entry()
    assert second.scan != first.scan
    cache.scan_file(tmp_path / "runs", second.scan).write_bytes(b"damaged")
    assert np.load(cache.scan_file(tmp_path / "runs", entry().scan)).shape == (8, 8, 8)


def test_a_changed_scan_or_setting_is_another_experiment(tmp_path, phantoms):
    def key(**changes):
        return plan(scan_study(tmp_path, phantoms, **changes)).experiments["relapse"].key

    keys = [
        key(),
        key(images={"window": [-900, 300]}),
        key(network={"reconstruction_weight": 0}),
        key(training={"epochs": 3}),
    ]
    assert key(training={"alphas": [9], "repeats": 2}) == keys[0]
    image = nib.load(tmp_path / "ct/SYN-001.nii.gz")
    nib.save(nib.Nifti1Image(image.get_fdata() + 9, image.affine), tmp_path / "ct/SYN-001.nii.gz")
    assert len({*keys, plan(tmp_path).experiments["relapse"].key}) == 5
