"""A user's losses and encoders: they run on workers, and an edit never meets a stored fit."""

import importlib
import shutil
import sys
import threading
from functools import partial, wraps

import loky
import nbformat
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from sklearn.utils.estimator_checks import check_estimator
from studies import ROOT, clinical, cohort_of, run, stored_fits, write_study
from torch import nn

from thc_nb import (
    Cohort,
    InputError,
    Network,
    THCClassifier,
    THCLoss,
    UNet,
    cross_validate,
    explain,
    load_results,
    read_table,
)
from thc_nb.runs.store import CodeDigest

CELL = """
import torch
from functools import partial
SCALE = 1.0
WEIGHTS = torch.tensor([1.0, 2.0])
def helper(error, power=2, *, shift=0.0):
    return error.abs() ** power + shift
class Base:
    floor = 0.25
    @property
    def least(self):
        return self.floor * 0.5
class Loss(Base, torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weights = WEIGHTS
    def forward(self, logits, target):
        return SCALE * self.weights[target.long()] * helper(logits.sigmoid() - target).clamp(self.least)
def make(factor):
    return lambda logits, target, extra: factor * extra * Loss()(logits, target) * ("a" in {"a", "b", "c"})
loss = partial(make(3), extra=7)
"""


def defined(cell):
    exec(cell, names := {"__name__": "__main__"})
    return CodeDigest(Network(loss=names["loss"])).fingerprint


@pytest.mark.parametrize(
    "edit",
    [
        ("SCALE = 1.0", "SCALE = 2.0"),
        ("[1.0, 2.0]", "[1.0, 2.5]"),
        ("power=2", "power=3"),
        ("shift=0.0", "shift=0.1"),
        (".abs()", ".exp()"),
        ("0.25", "0.3"),
        ("* 0.5", "/ 0.5"),
        ("make(3)", "make(4)"),
        ("extra=7", "extra=8"),
        ("sigmoid", "tanh"),
        ("(logits, target) *", "(target, logits) *"),
    ],
)
def test_any_edit_changes_the_fingerprint_and_a_comment_does_not(edit):
    assert defined(CELL) == defined("# a comment\n" + CELL) != defined(CELL.replace(*edit))


def test_what_cannot_be_followed_is_never_reused_and_runs_in_this_process():
    lock = threading.Lock()

    def loss(logits, target):
        with lock:
            return (logits - target) ** 2

    arms = {"locked": Network(loss=loss, epochs=2)}
    assert CodeDigest(arms).fingerprint != CodeDigest(arms).fingerprint
    with pytest.raises(InputError, match="workers=1"):
        cross_validate(cohort_of(clinical()), arms, workers=2)
    assert len(cross_validate(cohort_of(clinical()), arms, workers=1).predictions) == 120


def test_a_notebooks_loss_runs_on_workers_and_is_reused_by_the_next_kernel(tmp_path):
    write_study(tmp_path)
    use = """
import pandas as pd, thc_nb, thc_nb.commands.running
outcome = {"column": "relapse", "event": "yes"}
cohort = thc_nb.Cohort.from_frame(pd.read_csv("clinical.csv"), "id", outcome, quantitative="age")
thc_nb.commands.running.write_results = lambda *_: None
thc_nb.cross_validate(cohort, {"mine": thc_nb.Network(loss=loss, epochs=2)}, folds=2, out="runs", workers=2)
"""
    kernel = {"kernelspec": {"name": "python3", "display_name": "", "language": "python"}}
    cells = [nbformat.v4.new_code_cell(code) for code in (CELL, use, "SCALE = 2.0", use)]
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=kernel), tmp_path / "own.ipynb")
    done = run("papermill", "own.ipynb", "out.ipynb", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert len(before := stored_fits(tmp_path / "runs")) == 4
    assert run("python", "-c", CELL + use, cwd=tmp_path).returncode == 0
    assert stored_fits(tmp_path / "runs") == before


def test_an_edited_module_reaches_workers_that_have_run_the_old_one(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    found = []
    for power in (2, 4):
        (tmp_path / "my_losses.py").write_text(
            f"def error(a, b): return (a - b) ** {power}\ndef loss(a, b): return error(a, b)"
        )
        module = importlib.reload(importlib.import_module("my_losses"))
        run_with = partial(
            cross_validate, cohort_of(clinical()), {"mine": Network(loss=module.loss, epochs=3)}, folds=2
        )
        found.append(run_with(out=tmp_path / "runs", workers=2).predictions)
        assert found[-1].equals(run_with(workers=1).predictions)
    assert not found[0].equals(found[1])


@pytest.mark.parametrize(
    "body", ["return mine.inner.error(a, b)", "from mine import inner; return inner.error(a, b)"]
)
def test_code_in_a_bare_folder_or_imported_while_it_runs_is_never_stale(tmp_path, monkeypatch, body):
    name, found = f"mine{len(body)}", []
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    loky.get_reusable_executor().shutdown()  # workers take their path when they start
    (tmp_path / name).mkdir()
    for error in ("(a - b) ** 2", "(a + b - 1) ** 2"):
        (tmp_path / name / "inner.py").write_text(f"def error(a, b): return {error}")
        importlib.reload(importlib.import_module(f"{name}.inner"))
        exec(
            f"import mine.inner\ndef loss(a, b): {body}".replace("mine", name),
            names := {"__name__": "__main__"},
        )
        arms = {"mine": Network(loss=names["loss"], epochs=3)}
        found.append(cross_validate(cohort_of(clinical()), arms, folds=2, out=tmp_path / "runs", workers=2))
    assert not found[0].predictions.equals(found[1].predictions)


def test_a_borrowed_name_hides_no_code():
    one, other = (wraps(F.mse_loss)(loss) for loss in (lambda a, b: a - b, lambda a, b: a + b))
    assert CodeDigest(one).fingerprint != CodeDigest(other).fingerprint


def test_a_loss_added_to_the_package_needs_one_module_and_an_edit_of_it_trains_anew(tmp_path):
    losses = shutil.copytree(ROOT / "thc_nb", tmp_path / "thc_nb") / "losses.py"
    write_study(tmp_path, arms={"mine": {"loss": "brier"}}, training={"alphas": [], "folds": 2})
    script = (
        "import thc_nb, thc_nb.commands.running as r; r.write_results = lambda *_: None; thc_nb.sweep('.', "
        "workers=1)"
    )
    source, counts = losses.read_text(), []
    for ending in ("** 2", "** 4  # a comment"):
        losses.write_text(
            f"{source}\nLOSSES['brier'] = lambda logits, target, alpha: "
            f"(logits.sigmoid() - target) {ending}\n"
        )
        done = run("python", "-c", script, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        counts.append(len(stored_fits(tmp_path / "runs")))
    assert counts == [10, 20]
    [earlier] = tmp_path.glob("runs/earlier/*")
    assert not load_results(earlier).predictions.equals(load_results(tmp_path / "runs").predictions)
    stale = "import thc_nb; open('thc_nb/losses.py', 'a').write('x = 1'); thc_nb.sweep('.')"
    assert "has changed since thc_nb was imported" in run("python", "-c", stale, cwd=tmp_path).stderr


def test_an_own_loss_that_equals_shannons_gives_its_fits_and_a_mean_is_refused():
    arms = {
        "shannon": Network(epochs=6),
        "torch": Network(epochs=6, loss=partial(F.binary_cross_entropy_with_logits, reduction="none")),
        "module": Network(epochs=6, loss=THCLoss(1, "none")),
    }
    logits = cross_validate(cohort_of(clinical()), arms, folds=2, workers=1).predictions["logit"]
    assert np.ptp(logits.to_numpy().reshape(3, -1), axis=0).max() < 1e-4
    with pytest.raises(InputError, match="one loss for each patient"):
        cross_validate(cohort_of(clinical()), {"mean": Network(loss=nn.BCEWithLogitsLoss())}, workers=1)


@pytest.fixture(scope="module")
def scans(phantoms):
    files = {
        "scans": phantoms / "ct/{id}.nii.gz",
        "masks": phantoms / "mask/{id}.nii.gz",
        "shape": (16, 16, 8),
    }
    outcome = {"column": "recurrence", "event": "yes"}
    return Cohort.from_frame(
        read_table(phantoms / "clinical.csv"), "patient", outcome, quantitative=["albumin"], **files
    )


def feature_map(channels):
    return nn.Sequential(nn.Conv3d(channels, 4, 3), nn.BatchNorm3d(4), nn.ReLU(), nn.Dropout(0.2))


def test_own_encoders_give_the_same_fits_on_any_worker_and_are_explained(scans):
    arms = {
        "map": Network(encoder=feature_map, epochs=3),
        "vector": Network(encoder=lambda channels: nn.Sequential(nn.Flatten(), nn.Linear(2048, 5)), epochs=3),
    }
    pretrained = feature_map(1)
    arms["shared"] = Network(encoder=lambda _: pretrained, epochs=3)  # no fold may train it for the next
    state = torch.get_rng_state()
    here, there = (cross_validate(scans, arms, folds=2, workers=workers) for workers in (1, 2))
    assert here.predictions.equals(there.predictions) and torch.equal(torch.get_rng_state(), state)
    for name, rows in there.predictions.query("patient == 'SYN-003'").groupby("model"):
        found = explain(there, "SYN-003", name)
        assert found.risk.item() == pytest.approx(rows["risk"].item(), abs=1e-5)
        assert found.scan.rebuilt is None and found.scan.saliency.max() > 0
    with pytest.raises(InputError, match="make a new Module"):
        Network(encoder=feature_map(1))


def test_the_torch_dataset_learns_its_encoding_without_its_test_patients(scans):
    train, test = scans.dataset().split(0.25)
    batch, held = (next(iter(torch.utils.data.DataLoader(part, 40))) for part in (train, test))
    assert len({*batch["patient"], *held["patient"]}) == len(train) + len(test) == 40
    assert batch["clinical"][:, -1].mean().abs() < 1e-6 < held["clinical"][:, -1].mean().abs()
    for outputs, shape in [(1, (30,)), (3, (30, 3))]:
        logits, rebuilt = UNet(2, outputs)(batch["image"], batch["clinical"])
        assert logits.shape == shape and rebuilt.shape == batch["image"].shape == (30, 1, 16, 16, 8)


@pytest.mark.parametrize("keys", [{"epochs": 2}, pytest.param({"alpha": 1.5}, marks=pytest.mark.slow)])
def test_the_classifier_passes_scikit_learns_checks(keys):
    checks = check_estimator(THCClassifier(**keys), on_fail=None)
    assert len(checks) > 40
    assert [
        (check["check_name"], check["exception"]) for check in checks if check["status"] == "failed"
    ] == []


def test_each_recipe_of_the_guide_has_fifteen_lines_at_most():
    cells = nbformat.read(ROOT / "nbs/guides/own_ideas.ipynb", 4).cells  # `make notebooks` runs them
    lengths = [len(cell.source.splitlines()) for cell in cells if cell.cell_type == "code"]
    assert len(lengths) >= 6 and max(lengths) <= 15
