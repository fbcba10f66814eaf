"""Whether saliency falls on the tumour, in phantoms whose outcome depends on the image alone.

Each map is that of the fit which held the patient out. Chance is the tumour's share of the grid.
"""

import argparse
import tempfile
from copy import deepcopy
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from thc_nb import sweep
from thc_nb.commands.phantoms import write_phantoms
from thc_nb.io.cache import cached_mask
from thc_nb.prediction.explanation import held_out_members, saliency
from thc_nb.unet import Multitask


def scrambled(network: Multitask) -> Multitask:
    "The same network with each layer's weights drawn anew, at the scale that they had."
    network = deepcopy(network)
    for weights in network.parameters():
        weights.normal_(std=float(weights.square().mean().sqrt()))
    return network


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, help="by default a temporary folder")
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as name:
        folder, rows = parser.parse_args().out or Path(name), []
        study = write_phantoms(folder, patients=200, size=0, texture=4, clinical=0)
        settings = '[images]\nshape = [64, 64, 32]\n[network]\ninputs = ["scan"]\n'
        study.write_text(study.read_text().partition("[images]")[0] + settings)
        analysis = sweep(study, alphas=[1])["recurrence"]
        for fold, (member, tested) in enumerate(held_out_members(analysis, 1), 1):
            for row in tested:
                patient, runs = analysis.experiment.dataset[[row]], analysis.experiment.folder
                scan = np.array([np.load(patient.scan_files(name)[0]) for name in ("scan", "depth")])
                mask = cached_mask(runs, *patient.patients.loc[0, ["scan", "volume"]], scan.shape[1:])
                inputs = member.encoder.encode(patient)
                for weights, network in [("trained", member.network), ("random", scrambled(member.network))]:
                    found = saliency([network], scan, [inputs], analysis.endpoint)
                    rows.append(
                        [
                            weights,
                            fold,
                            mask.mean(),
                            found[mask].sum() / found.sum(),
                            mask.flat[found.argmax()],
                        ]
                    )
        table = pd.DataFrame(
            rows, columns=["weights", "fold", "chance", "share on the tumour", "peak on the tumour"]
        )
        print("AUC of each fold:", analysis.by_fold(1, "auc").round(2))
        print(table.groupby(["weights", "fold"]).mean().round(3))
        print(table.drop(columns="fold").groupby("weights").mean().round(3))


if __name__ == "__main__":
    main()
