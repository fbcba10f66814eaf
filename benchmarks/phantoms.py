"""AUC on 300 synthetic phantoms whose outcome depends on the image alone, and with their labels shuffled."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from shared import changed

from thc_nb import load_study, sweep
from thc_nb.commands.phantoms import write_phantoms


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        study = load_study(
            write_phantoms(Path(name), patients=300, size=2.5, texture=2.5, clinical=0, seed=7)
        )
        table = pd.read_csv(Path(name) / "clinical.csv")
        shuffled = table.assign(recurrence=np.random.default_rng(0).permutation(table["recurrence"]))
        shuffled.to_csv(Path(name) / "shuffled.csv", index=False)
        variants = {
            "as generated": study,
            "in float32": changed(study, training={"mixed_precision": False}),
            "without masks": changed(study, cohort={"masks": None}, images={"shape": (48, 40, 24)}),
            "labels shuffled": changed(study, cohort={"table": "shuffled.csv"}),
        }
        for title, variant in variants.items():
            print(
                title,
                sweep(variant, alphas=[1]).summary.set_index("model")["auc"].round(3).to_dict(),
                flush=True,
            )


if __name__ == "__main__":
    main()
