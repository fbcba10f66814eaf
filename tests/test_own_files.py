"""A command replaces only what it wrote."""

import contextlib
import json
import shutil

import nbformat
import numpy as np
import pandas as pd
import pytest
from studies import ROOT, clinical, scan_study, write_study

import thc_nb
from thc_nb import InputError, export, load_results, load_study, predict, report, select, sweep
from thc_nb.runs import outputs

pytestmark = pytest.mark.report
QUICK = {"runs": 1, "population": 4, "generations": 2}
NO_OUTCOME = {"relapse": None}
NAMES = """
    run.json predictions.csv summary.csv paper_table.csv selection.csv comparison.csv validation.csv
    contributions.csv verdict.txt report.html prediction.safetensors model.safetensors study.toml sweep.ipynb
    select.ipynb explore.ipynb store/notes.txt cache/digests.json work/results.lock figures/sweep-relapse.svg
    figures/performance-relapse.svg tables/flow.csv tables/flow.tex saliency/relapse--mine.png
    check/scans-01-0123abcd.png notebooks/alpha-1.ipynb phantoms/clinical.csv phantoms/ct/SYN-001.nii.gz
"""


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def new_patients(folder, seed=1, count=60, **changes):
    return write_study(folder, clinical(count, seed).assign(id=lambda rows: "N" + rows["id"]), **changes)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return sweep(write_study(tmp_path_factory.mktemp("trained"), selection=QUICK)).folder


@pytest.mark.parametrize("after_a_run", [False, True])
def test_every_command_leaves_a_users_files_alone(tmp_path, phantoms, after_a_run):
    """Each command meets every name. Whichever it refuses over is moved away, until it runs to its end."""
    table = pd.read_csv(phantoms / "clinical.csv")
    study = scan_study(tmp_path / "old", phantoms, table[:34], selection=QUICK, training={"alphas": [1]})
    new, runs = scan_study(tmp_path / "new", phantoms, table[34:]), sweep(study).folder
    commands = {
        "init": lambda out: thc_nb.init(out),
        "check": lambda out: thc_nb.check(study, out=out),
        "sweep": lambda out: sweep(study, out=out, notebooks=after_a_run),
        "select": lambda out: select(study, out=out, workers=1),
        "report": lambda out: report(out),
        "predict": lambda out: predict(runs, new, out=out, explain=True),
        "export": lambda out: export(runs, out=out / "model.safetensors"),
        "demo": lambda out: thc_nb.demo(out=out),
    }
    for name, command in commands.items():
        out = tmp_path / name
        if after_a_run and name == "predict":
            command(out)
        elif after_a_run:
            shutil.copytree(runs, out)
        elif name in ("sweep", "check"):
            shutil.copytree(runs / "store", out / "store")  # so that nothing is trained again
        mine = {out / file: f"my own {file}".encode() for file in NAMES.split()}
        if after_a_run:  # the folder stays what it is, and the user saves over every other file
            del mine[out / "run.json"], mine[out / "prediction.safetensors"]
        for file, content in mine.items():
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)
        for _ in range(1 if name == "demo" else 12):
            refusal = ""
            try:
                command(out)
            except InputError as error:
                refusal = str(error)
            assert {file: file.read_bytes() for file in mine if file.exists()} == mine, name
            named = [file for file in mine if f'"{file.relative_to(out)}"' in refusal or str(file) in refusal]
            if not named:
                break
            for file in named:
                file.unlink()
                del mine[file]
        assert not refusal or name == "demo" or (name == "report" and not after_a_run), refusal
        assert len(mine) > 12


def test_the_demo_keeps_a_users_phantoms_folder(tmp_path):
    (table := tmp_path / "phantoms" / "clinical.csv").parent.mkdir()
    table.write_text("mine")
    with pytest.raises(InputError, match="would overwrite"):
        thc_nb.demo(out=tmp_path)
    assert contents(tmp_path) == {table: b"mine"}


def test_a_folder_named_store_is_no_licence(tmp_path):
    (tmp_path / "store").mkdir()
    (tmp_path / "summary.csv").write_text("mine")
    with pytest.raises(InputError, match=r'overwrite "summary.csv"'):
        sweep(write_study(tmp_path), out=tmp_path)
    assert (tmp_path / "summary.csv").read_text() == "mine"


def test_predicting_beside_a_table_called_validation(trained, tmp_path):
    path = new_patients(tmp_path, outcomes=NO_OUTCOME)
    predict(trained, path, out=tmp_path)
    mine = shutil.copy(tmp_path / "clinical.csv", tmp_path / "validation.csv").read_bytes()
    predict(trained, path, out=tmp_path)
    with pytest.raises(InputError, match=r'overwrite "validation.csv"'):
        predict(trained, new_patients(tmp_path, cohort={"table": "validation.csv"}), out=tmp_path)
    assert (tmp_path / "validation.csv").read_bytes() == mine


def test_predictions_are_replaced_by_the_same_job_alone(trained, tmp_path):
    out, table = tmp_path / "out", clinical(60, 1).assign(id=lambda rows: "N" + rows["id"])
    predict(trained, write_study(tmp_path, table[:50]), out=out)
    table.loc[0, "age"] += 10
    assert (
        len(predict(trained, write_study(tmp_path, table), out=out).predictions) == 60
    )  # corrected and grown
    before = contents(out)
    for study, options in [
        (new_patients(tmp_path / "same identifiers", seed=2), {}),
        (write_study(tmp_path / "fewer", table[:30]), {}),
        (write_study(tmp_path / "no outcome", table, outcomes=NO_OUTCOME), {}),
        (write_study(tmp_path, table), {"model": "clinical"}),
    ]:
        with pytest.raises(InputError, match="another cohort or model"):
            predict(trained, study, out=out, **options)
    assert contents(out) == before


def test_an_export_replaces_no_other_model(trained, tmp_path):
    file = export(trained, out=tmp_path / "model", alpha=1)
    before = export(trained, out=file, alpha=1).read_bytes()
    with pytest.raises(InputError, match="holds another model"):
        export(trained, out=file, alpha=2.3)
    assert file.read_bytes() == before


@pytest.mark.parametrize("format", [1, 2])
def test_an_old_folder_is_rebuilt_without_harm_to_a_users_files(tmp_path, format):
    stored = shutil.copytree(ROOT / "tests" / "stored" / f"format_{format}", tmp_path / "stored")
    (stored / "predicted" / "validation.csv").write_text("outcome,mine\n")
    for folder in ("runs", "predicted"):
        report(stored / folder)
        assert "predicted" in pd.read_csv(stored / folder / "predictions.csv")
    assert (stored / "predicted" / "validation.csv").read_text() == "outcome,mine\n"


def test_a_kill_between_the_record_and_the_file_locks_nobody_out(tmp_path, monkeypatch):
    results = outputs.Outputs(tmp_path, "results")
    results.write({"a": "0", "b": "0"})
    write = outputs.write_atomically
    for last in range(4):
        steps = iter(range(last))
        with monkeypatch.context() as patch, contextlib.suppress(StopIteration):
            patch.setattr(
                outputs, "write_atomically", lambda *given, steps=steps: (next(steps), write(*given))
            )
            results.write({"a": f"{last}!", "b": f"{last}!"})
    results.write({"a": "last"})
    assert [file.name for file in tmp_path.glob("?")] == ["a"]


def test_the_record_cannot_name_a_file_outside_its_folder(tmp_path):
    (mine := tmp_path / "mine").write_text("mine")
    (folder := tmp_path / "runs").mkdir()
    digest = [outputs.fingerprint(b"mine")]
    (folder / outputs.RECORD).write_text(json.dumps({"results": {"../mine": digest, str(mine): digest}}))
    outputs.Outputs(folder, "results").write({})
    assert mine.exists()


def test_results_that_another_study_displaces_still_open(trained, tmp_path):
    folder = shutil.copytree(trained, tmp_path / "runs")
    before = load_results(folder).predictions
    assert not sweep(write_study(tmp_path, clinical(seed=5)), alphas=[1]).predictions.equals(before)
    [earlier] = folder.glob("earlier/*")
    assert load_results(earlier).predictions.equals(before)
    assert export(earlier, out=tmp_path / "model").exists()


def test_notebooks_run_the_study_that_was_given(tmp_path):
    study = load_study(write_study(tmp_path))
    study = study.model_copy(update={"training": study.training.model_copy(update={"folds": 2})})
    results = sweep(study, alphas=[1], notebooks=True)
    assert load_results(results.folder).predictions.equals(results.predictions)
    assert len(list(results.folder.glob("store/*/network*"))) == 2
    assert "Shannon" in str(nbformat.read(results.folder / "notebooks" / "alpha-1.ipynb", 4).cells[6].outputs)


def test_two_cohorts_with_the_same_numbers_and_few_risks_are_told_apart(tmp_path):
    def site(seed):
        table = clinical(60, seed)
        return write_study(tmp_path, table.assign(stage=np.where(table["age"] > 68, "III", "I")), **options)

    options = {"cohort": {"quantitative": None}}
    runs = sweep(site(0), alphas=[1]).folder
    options["outcomes"] = NO_OUTCOME
    predict(runs, site(1), out=tmp_path / "out")
    with pytest.raises(InputError, match="another cohort"):
        predict(runs, site(2), out=tmp_path / "out")
