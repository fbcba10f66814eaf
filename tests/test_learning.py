"""What a network finds, where the truth is known."""

import numpy as np
import pandas as pd
import pytest
from planting import plant
from sklearn.metrics import roc_auc_score
from studies import scan_study, write_study

import thc_nb
from thc_nb import Cohort, Network
from thc_nb.base.presets import ON_SCANS, PAPER
from thc_nb.commands.planning import plan_study
from thc_nb.cross_validation import BASELINES, load_model
from thc_nb.reports.methods import arm_methods


def test_the_scan_alone_shows_a_planted_property_that_volume_does_not(data, tmp_path):
    table = plant(data / "lung1", seed=5, patients=180)
    files = {"scans": data / "lung1/ct/{id}.nii.gz", "masks": data / "lung1/mask/{id}.nii.gz"}
    cohort = Cohort.from_frame(table, "id", "density", **files, shape=(48, 48, 24), cache=tmp_path)
    train, test = (cohort.of("density")[rows] for rows in np.split(np.arange(180), [120]))
    best = roc_auc_score(test.label, table["density_truth"][120:])
    arms = {"scan": Network(inputs="scan"), **{name: BASELINES[name] for name in ("radiomics", "volume")}}
    auc = {name: roc_auc_score(test.label, arm.fit(train, [0]).logits(test)) for name, arm in arms.items()}
    assert auc["volume"] < 0.65 and auc["scan"] > best - 0.12 and auc["radiomics"] > best - 0.06


@pytest.mark.parametrize("wrong", [0, 0.2])
def test_the_papers_network_gains_from_alpha_only_when_labels_are_wrong(tmp_path, wrong):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(600, 20))).add_prefix("x")
    event = (table.iloc[:, :5].sum(axis=1) > 0) ^ (rng.random(600) < wrong)
    study = write_study(
        tmp_path,
        table.assign(id=range(600), relapse=np.where(event, "yes", "no")),
        cohort={"quantitative": ["x*"], "qualitative": None},
        network={"preset": "paper"},
        training={"alphas": [2.3], "epochs": None, "folds": 5, "batch_size": 64},
    )
    analysis = thc_nb.sweep(study, workers=1)["relapse"]
    found = analysis.compare_alphas().set_index("alpha").loc[2.3]
    assert found["better"] if wrong else found["gain"] < 0.02
    assert "no addition to the paper" in arm_methods(analysis, {})[0]
    assert "auto" not in analysis.tables


@pytest.fixture(scope="module")
def dataset(tmp_path_factory, phantoms):
    folder = tmp_path_factory.mktemp("study")
    return plan_study(thc_nb.load_study(scan_study(folder, phantoms)), folder / "runs").cohort.of("relapse")


def test_every_addition_has_a_key_that_turns_it_off_and_without_them_it_is_the_papers_network(dataset):
    def logits(**keys):
        model = Network(**{"epochs": 2} | keys).fit(dataset[np.arange(30)], [0])
        stored = load_model(model.record, dataset.endpoint).logits(dataset)
        np.testing.assert_allclose(stored, model.logits(dataset), atol=1e-3)
        return stored

    off = {
        key: value
        for key, value in vars(PAPER).items()
        if value != getattr(ON_SCANS, key) and key != "epochs"
    }
    usual = logits(clipping=0.01)  # low enough to act
    assert [key for key in off if np.array_equal(logits(**{"clipping": 0.01, key: off[key]}), usual)] == []
    np.testing.assert_array_equal(logits(**off), logits(preset="paper"))


def test_the_validation_patients_are_ranked_without_their_labels(dataset, monkeypatch):
    monkeypatch.setattr(
        "thc_nb.training.validation_rows", lambda patients, *_: np.arange(len(patients)) >= 28
    )
    first = Network(epochs=2).fit(dataset, [0]).record
    changed = dataset[np.arange(40)]
    changed.patients.loc[28:, "label"] = 1 - changed.label[28:]
    second = Network(epochs=2).fit(changed, [0]).record
    assert np.corrcoef(first.arrays["validation.logit"], second.arrays["validation.logit"])[0, 1] > 1 - 1e-6
    assert not np.array_equal(first.arrays["weights.head.slopes"], second.arrays["weights.head.slopes"])


def test_the_paper_preset_takes_whole_scans_and_a_named_arm_can_have_it_alone(tmp_path, phantoms):
    study = thc_nb.load_study(scan_study(tmp_path, phantoms, network={"preset": "paper"}))
    whole = plan_study(study, tmp_path / "runs").cohort.of("relapse")
    unmasked = scan_study(tmp_path, phantoms, cohort={"masks": None})
    plain = plan_study(thc_nb.load_study(unmasked), tmp_path / "runs").cohort.of("relapse")
    assert whole.patients["scan"].equals(plain.patients["scan"]) and whole.measures
    study = thc_nb.load_study(
        write_study(tmp_path, arms={"brochet": {"preset": "paper"}}, training={"epochs": None})
    )
    assert Network(**study.arm_keys("brochet")).recipe(unet=True) == PAPER
