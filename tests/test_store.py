import errno
import io
import json
import os
import shutil
import signal
import subprocess
import time

import numpy as np
import pandas as pd
import pytest
from studies import BIN, ROOT, clinical, run, scan_study, stored_fits, write_study

from thc_nb import (
    InputError,
    Predictions,
    demo,
    export,
    load_results,
    load_study,
    predict,
    reconstruct,
    sweep,
)
from thc_nb.commands.planning import plan_study
from thc_nb.cross_validation import FitName
from thc_nb.runs.store import FORMAT
from thc_nb.runs.workers import run_job

posix = pytest.mark.skipif(os.name != "posix", reason="signals")


def test_a_change_never_reuses_a_fit_and_never_deletes_one(tmp_path):
    first = sweep(write_study(tmp_path), alphas=[1])
    before = stored_fits(first.folder)
    table = clinical()
    table.loc[0, "age"] += 1
    assert not sweep(write_study(tmp_path, table), alphas=[1]).predictions.equals(first.predictions)
    sweep(write_study(tmp_path, network={"class_weights": "balanced"}), alphas=[1])
    assert len(after := stored_fits(first.folder)) == 3 * len(before)
    assert before.items() < after.items()
    assert sweep(write_study(tmp_path), alphas=[1]).predictions.equals(first.predictions)
    assert stored_fits(first.folder) == after


def test_damage_is_repaired_with_a_notice(tmp_path, capsys):
    first = sweep(write_study(tmp_path))
    cut, flipped = sorted(first.folder.glob("store/*/network-a2.3*"))[:2]
    cut.write_bytes(cut.read_bytes()[:200])
    flipped.write_bytes(flipped.read_bytes()[:-4] + b"\1\2\3\4")
    assert "Left out until all their fits are stored: α = 2.3" in load_results(first.folder).verdict
    for name in ("run.json", "store/*/experiment.json"):
        next(first.folder.glob(name)).write_text("{")
        with pytest.raises(InputError, match="sweep again"):
            load_results(first.folder)
        assert sweep(tmp_path).predictions.equals(first.predictions)
    assert capsys.readouterr().err.count("is damaged") == 2


def test_a_diverged_fit_is_reported_and_not_averaged(tmp_path):
    # A huge step makes confident mistakes, whose loss overflows below α = 1 and stays finite at 1.
    results = sweep(write_study(tmp_path, training={"learning_rate": 30, "alphas": [0.05]}))
    row = results.summary.iloc[0]
    assert row["alpha"] == 0.05
    assert row["diverged_folds"] > 0
    assert row[["accuracy", "auc", "p_adjusted"]].isna().all()
    assert "α = 0.05 diverged" in results.verdict
    assert results.predictions["logit"].notna().all()
    assert results["relapse"].alphas == [1]


def test_a_full_disk_leaves_a_store_that_resumes(tmp_path, monkeypatch):
    first = sweep(write_study(tmp_path))
    experiment, name = first["relapse"].experiment, FitName("clinical", 1, 1)
    experiment.file(name).unlink()
    [job] = plan_study(load_study(tmp_path), first.folder).missing(["relapse"])
    files = set(first.folder.rglob("*"))

    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(os, "fsync", full)
        run_job(job)
    assert set(first.folder.rglob("*")) == files
    assert sweep(tmp_path).predictions.equals(first.predictions)


def test_a_moved_study_trains_nothing_and_its_folder_opens_alone(tmp_path, phantoms):
    first = sweep(scan_study(tmp_path / "a", phantoms))
    shutil.move(tmp_path / "a", tmp_path / "b")
    before = stored_fits(tmp_path / "b" / "runs")
    sweep(tmp_path / "b")
    assert stored_fits(tmp_path / "b" / "runs") == before
    shutil.move(tmp_path / "b" / "runs", tmp_path / "alone")
    shutil.rmtree(tmp_path / "b")
    moved = load_results(tmp_path / "alone")
    assert moved.predictions.equals(first.predictions)
    assert reconstruct(moved["relapse"], 1).rebuilt.shape == (16, 16, 8)
    manifest = json.loads((moved.folder / "run.json").read_text())
    assert (manifest["format"], manifest["study"]["training"]["seed"], manifest["versions"]["numpy"]) == (
        FORMAT,
        0,
        np.__version__,
    )


@pytest.mark.report
@pytest.mark.parametrize("format", range(1, FORMAT + 1))
def test_every_format_opens_whole(tmp_path, format):
    stored = shutil.copytree(ROOT / "tests" / "stored" / f"format_{format}", tmp_path / "stored")
    results = load_results(stored / "runs")
    assert ("Run the sweep again" in results.verdict) == (format == 1)
    for name in ("predictions", "selection", "comparison"):
        expected = pd.read_csv(stored / "runs" / f"{name}.csv")
        found = pd.read_csv(io.StringIO(getattr(results, name).to_csv()))
        # Intervals and tests are worked out when a folder is read, and have been corrected since.
        kept = expected.columns.drop(
            ["auc_low", "auc_high", "gain", "gain_low", "gain_high", "p_delong"], errors="ignore"
        )
        pd.testing.assert_frame_equal(found[kept], expected[kept], check_dtype=False)
    assert reconstruct(results["recurrence"], 2.3).rebuilt.shape == (8, 8, 8)
    assert load_study(stored).outcomes == results.study.outcomes
    expected = pd.read_csv(stored / "predicted" / "predictions.csv")["risk"]
    np.testing.assert_allclose(Predictions.load(stored / "predicted").predictions["risk"], expected)
    export(stored / "runs", out=stored / "again.safetensors")
    for source in ("runs", "model.safetensors", "again.safetensors"):
        found = predict(stored / source, stored / "new", out=tmp_path / "out")
        np.testing.assert_allclose(found.predictions["risk"], expected, atol=1e-4)


def test_folders_that_are_not_ours_are_left_alone(tmp_path):
    path = write_study(tmp_path)
    (tmp_path / "summary.csv").write_text("mine")
    with pytest.raises(InputError, match="would overwrite"):
        sweep(path, out=tmp_path)
    assert (tmp_path / "summary.csv").read_text() == "mine"
    folder = sweep(path, alphas=[1]).folder
    with pytest.raises(InputError, match="real study"):
        demo(out=folder)
    (folder / "run.json").write_text('{"format": 99}')
    for call in (lambda: load_results(folder), lambda: sweep(path)):
        with pytest.raises(InputError, match="later thc_nb"):
            call()


@posix
@pytest.mark.parametrize("count", [3, pytest.param(20, marks=pytest.mark.slow)])
def test_kills_change_no_bit(tmp_path, phantoms, count):
    path = scan_study(
        tmp_path,
        phantoms,
        training={"epochs": 12, "patience": 0, "alphas": np.linspace(0.2, 4, count).tolist()},
    )
    whole = (sweep(path, out=tmp_path / "whole").folder / "predictions.csv").read_bytes()
    folder, rng, kills = tmp_path / "runs", np.random.default_rng(0), 0

    def stored():
        return len(list(folder.glob("store/*/network*")))

    while kills < count:
        before, quiet = stored(), {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
        process = subprocess.Popen([BIN / "thc-nb", "sweep", path], start_new_session=True, **quiet)
        # Most kills would land in the slow start, so half of them wait until training is under way.
        while kills % 2 and process.poll() is None and stored() == before:
            time.sleep(0.02)
        time.sleep(rng.uniform(0, 0.3) if kills % 2 else rng.uniform(0.5, 2))
        if process.poll() is not None:  # it got to the end, so the remaining kills need a new run
            assert (folder / "predictions.csv").read_bytes() == whole
            shutil.rmtree(folder)
            continue
        if kills % 3 == 0:
            process.kill()  # the parent alone: its workers must follow
        else:
            os.killpg(process.pid, signal.SIGKILL if kills % 3 == 1 else signal.SIGINT)
        process.communicate(timeout=90)  # the workers share the pipe, so this waits for them too
        kills += 1
    assert run("thc-nb", "sweep", path).returncode == 0
    assert (folder / "predictions.csv").read_bytes() == whole
