"""Which levels of the U-Net carry the reconstruction? Each in turn is taken from another patient.

One network is trained on 240 Lung1 patients, and the rest are reconstructed.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch
from shared import changed, public_study

from thc_nb import Network
from thc_nb.base.errors import Problems
from thc_nb.io.cohort import read_cohort

SWAPS = {"nothing": (), "the bottleneck": (3,), "all but level 1": (1, 2, 3), "level 1": (0,)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", help="a folder for the prepared scans; by default a temporary one")
    study = changed(public_study("lung1"), images={"shape": (64, 64, 32)})
    with tempfile.TemporaryDirectory() as folder:
        dataset = read_cohort(study, Path(parser.parse_args().out or folder), Problems()).of("death_2y")
        model = Network().fit(dataset[np.arange(240)], [0])
        blocks = model.scans(dataset).blocks(np.arange(240, len(dataset)), torch.float32)
    backbone, scans = model.network.backbone, blocks[:, 0]
    levels = backbone.encode(backbone.channels(blocks))
    for name, swapped in SWAPS.items():
        rebuilt = backbone.decode([level.roll(int(at in swapped), 0) for at, level in enumerate(levels)])
        print(
            f"{name} swapped: {1 - (rebuilt - scans).square().mean() / scans.var():.1%} of variance explained"
        )


if __name__ == "__main__":
    main()
