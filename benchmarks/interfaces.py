"""How long a user waits through each way in, on the table-only HNSCC study."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from shared import COMMAND, public_study, timed_command

import thc_nb


def show(title: str, action: Callable[[], object], times: int = 1) -> None:
    seconds = []
    for _ in range(times):
        start = time.perf_counter()
        action()
        seconds.append(time.perf_counter() - start)
    print(f"{title}: {sorted(seconds)[times // 2]:.2f} s", flush=True)


def main() -> None:
    study = public_study("hnscc").path
    with tempfile.TemporaryDirectory() as name:
        out, notebook = Path(name) / "runs", thc_nb.init(name).with_name("sweep.ipynb")
        papermill = [
            COMMAND.with_name("papermill"),
            notebook,
            "-",
            "-p",
            "study",
            study,
            "-p",
            "out",
            out,
            "-p",
            "alpha",
            "2.3",
        ]
        show("import thc_nb", lambda: subprocess.run([sys.executable, "-c", "import thc_nb"], check=True), 5)
        show("thc-nb --help", lambda: timed_command("--help"), 5)
        show("thc-nb check", lambda: timed_command("check", study, "--out", out))
        show("thc-nb sweep, the whole grid", lambda: timed_command("sweep", study, "--out", out))
        show("thc-nb sweep, finished", lambda: timed_command("sweep", study, "--out", out), 3)
        show("sweep(), finished", lambda: thc_nb.sweep(study, out=out), 3)
        show(
            "papermill, finished",
            lambda: subprocess.run(papermill, check=True, capture_output=True, stdin=subprocess.DEVNULL),
        )
        show("load_results() and its summary", lambda: thc_nb.load_results(out).summary, 3)
        show("metrics() with intervals", thc_nb.load_results(out)["locoregional"].metrics, 3)


if __name__ == "__main__":
    main()
