"""The dashboard's kernel time, with 21 α and 434 phantoms at 128 × 128 × 64.

Only Shannon is trained, for one epoch. Its fits are stored under the other α too, with histories of
100 epochs: what a fit has learned has no bearing on these times.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from shared import control, phantom_study

import thc_nb
from thc_nb.base.files import Record
from thc_nb.base.values import PAPER_GRID
from thc_nb.results.alphas import alpha_key


def fill(folder: Path) -> None:
    experiment = thc_nb.sweep(phantom_study(folder, 434, "training.epochs = 1"), alphas=[1])[
        "recurrence"
    ].experiment
    for name in experiment.fits(alpha_key(1.0), 1):
        record = experiment.record(name)
        for alpha in PAPER_GRID:
            rng = np.random.default_rng([name.fold, round(10 * alpha)])
            arrays = {
                key: one + rng.normal(0, 0.3, one.shape)
                for key, one in record.arrays.items()
                if key.endswith("logit")
            }
            Record(record.note, record.arrays | arrays | {"history": rng.random((100, 3))}).write(
                experiment.file(name._replace(arm=alpha_key(alpha)))
            )


def moved(title: str, widget: Any, trait: str, values: range) -> None:
    seconds = []
    for value in values:
        start = time.perf_counter()
        setattr(widget, trait, value)
        seconds.append(time.perf_counter() - start)
    print(f"{title}: median {np.median(seconds):.3f} s, longest {max(seconds):.3f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, help="by default a temporary folder")
    with tempfile.TemporaryDirectory() as name:
        folder = parser.parse_args().out or Path(name)
        if not (folder / "runs").exists():
            fill(folder)
        script = (
            "import sys, time, thc_nb; a = time.time(); results = "
            "thc_nb.load_results(sys.argv[1]); b = time.time(); "
            "thc_nb.dashboard(results); print(f'a new kernel: load_results {b - a:.2f} s, "
            "dashboard {time.time() - b:.2f} s')"
        )
        subprocess.run([sys.executable, "-c", script, folder / "runs"], check=True)
        tabs = thc_nb.dashboard(folder / "runs").children[-1]
        for place in (1, 2, 3):
            moved(f"{tabs.titles[place]}, first look", tabs, "selected_index", range(place, place + 1))
            moved("  α", control(tabs, "α"), "index", range(10, 20))
        moved("  patient", control(tabs, "Patient"), "index", range(1, 11))
        for plane in ("axial", "sagittal"):
            moved(f"  {plane} slice", control(tabs, plane), "value", range(10, 50))


if __name__ == "__main__":
    main()
