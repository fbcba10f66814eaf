"""Memory and time of one epoch of two folds at 128 × 128 × 64, and of a rerun, as the cohort grows.

Memory is what a process has allocated, without the cache's mapped pages. Linux only.
The larger cohort needs 11 GB of temporary disk.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import psutil
from shared import COMMAND, phantom_study, timed_command

from thc_nb import load_results, load_study
from thc_nb.commands.planning import plan_study


def watched_sweep(study: Path) -> tuple[float, float, float]:
    "Seconds, and the peak bytes of the command and of its largest worker."
    start, peaks = time.perf_counter(), defaultdict(int)
    process = psutil.Popen(
        [COMMAND, "sweep", study, "--alpha", "1"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            for one in [process, *process.children()]:
                memory = one.memory_info()
                peaks[one.pid] = max(peaks[one.pid], memory.rss - memory.shared)
        time.sleep(0.1)
    if process.returncode:
        sys.exit("The sweep failed.")
    return time.perf_counter() - start, peaks.pop(process.pid), max(peaks.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patients", type=int, nargs="*", default=[434, 4340])
    for patients in parser.parse_args().patients:
        with tempfile.TemporaryDirectory() as name:
            study = phantom_study(Path(name), patients, "training.epochs = 1\ntraining.folds = 2")
            start = time.perf_counter()
            plan_study(load_study(study), Path(name) / "runs")
            preparing = time.perf_counter() - start
            seconds, command, worker = watched_sweep(study)
            analysis = load_results(Path(name) / "runs")["recurrence"]
            fitting = sum(record.note["seconds"] for record in analysis.fits[analysis.model(1)].values()) / 2
            print(
                f"{patients} patients: preparing {preparing:.0f} s; sweep {seconds:.0f} s, "
                f"{fitting:.1f} s a fit; "
                f"worker {worker / 1e9:.2f} GB, command {command / 1e9:.2f} GB; "
                f"rerun {timed_command('sweep', study, '--alpha', 1):.1f} s",
                flush=True,
            )


if __name__ == "__main__":
    main()
