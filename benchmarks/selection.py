"""Bourdès's selection with the paper's settings.

throughput   networks per second beside scikit-learn's, on one core, in turn
planted      a synthetic cohort of the paper's size, with four strong variables
interaction  the same, and two more that matter only as a product
shuffled     Rotterdam with its labels shuffled, in three splits
COHORT       every outcome of a public cohort
"""

import argparse
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy.special import expit
from shared import changed, five_year_recurrence, public_study, study_of
from sklearn.metrics import log_loss
from sklearn.neural_network import MLPClassifier
from threadpoolctl import threadpool_limits

from thc_nb import select
from thc_nb.commands.planning import plan_study
from thc_nb.io.study import Study
from thc_nb.selection import LearningSet, split_once, validation_loss


def simulated(folder: Path, interaction: bool, patients: int = 2535) -> Study:
    "32 variables: 12 of numbers, 8 of two states and 12 of four. About 15% of the patients have the event."
    rng = np.random.default_rng(2010)
    numbers = {f"number{place:02}": rng.normal(size=patients) for place in range(1, 13)}
    states = {f"two{place:02}": rng.integers(2, size=patients) for place in range(1, 9)}
    states |= {f"four{place:02}": rng.integers(4, size=patients) for place in range(1, 13)}
    table = pd.DataFrame(numbers | states)
    odds = (
        0.8 * table.number01 - 0.7 * table.number02 + 1.4 * (table.two01 - 0.5) + 0.6 * (table.four01 - 1.5)
    )
    odds += -2.45 + interaction * (1.2 * table.number03 * table.number04 - 0.25)
    table = table.assign(id=range(patients), event=(rng.random(patients) < expit(odds)).astype(int))
    table.to_csv(path := folder / "synthetic.csv", index=False)
    cohort = {"table": str(path), "id": "id", "quantitative": list(numbers), "qualitative": list(states)}
    outcomes = {"event": {"column": "event", "event": [1]}}
    return Study.model_validate({"synthetic": True, "cohort": cohort, "outcomes": outcomes})


def throughput(study: Study, folder: Path) -> None:
    dataset = next(iter(plan_study(study, folder).selections.values())).dataset
    learning = LearningSet.of(dataset, split_once(dataset, 0, 1), study.selection)
    inputs, label, rng, rows = learning.inputs, learning.label, np.random.default_rng(0), []
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")  # scikit-learn's fits end at max_iter
    for turn in range(3):
        held, subsets = learning.held_out(turn), rng.random((100, len(learning.encoder.variables))) < 0.5
        subsets = np.unique(subsets[subsets.any(axis=1)], axis=0)
        with threadpool_limits(1):
            start, theirs = time.perf_counter(), []
            for mask in subsets[:, learning.owner]:
                peer = MLPClassifier((6,), activation="tanh", solver="lbfgs", max_iter=100, random_state=0)
                peer.fit(inputs[~held][:, mask], label[~held])
                theirs.append(log_loss(label[held], peer.predict_proba(inputs[held][:, mask])))
            middle, ours = time.perf_counter(), validation_loss(learning, held, subsets, turn)
            times = np.diff([start, middle, time.perf_counter()]) / len(subsets) * 1000
        rows.append([*times, times[0] / times[1], np.mean(theirs), ours.mean()])
    print(pd.DataFrame(rows, columns=["peer, ms", "ours, ms", "ratio", "peer's loss", "our loss"]).round(3))


def run(study: Study, folder: Path) -> None:
    start = time.perf_counter()
    results = select(study, out=folder)
    seconds, networks = time.perf_counter() - start, 0
    for one in results.selections.values():
        runs = [name for split in one.splits for name in one.experiment.searches(split, one.settings)]
        networks += sum(one.experiment.record(name).note["networks"] for name in runs)
        print(one.outcome, one.frequencies.round(2).to_string(), one.by_threshold().round(3), sep="\n")
    print(f"{results}\n{networks:,} networks in {seconds:.0f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("case")
    parser.add_argument("--out", type=Path, help="the run folder; by default a temporary one")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        out = options.out or folder / "runs"
        if options.case == "throughput":
            for study in (simulated(folder, False), public_study("rotterdam"), public_study("radcure")):
                throughput(study, out)
        elif options.case in ("planted", "interaction"):
            run(simulated(folder, options.case == "interaction"), out)
        elif options.case == "shuffled":
            table = five_year_recurrence(2535, seed=0)
            table["recur"] = np.random.default_rng(0).permutation(table["recur"])
            run(changed(study_of(table, folder), selection={"splits": 3}), out)
        else:
            run(public_study(options.case), out)


if __name__ == "__main__":
    main()
