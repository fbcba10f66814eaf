"""How long a user waits for each feature through each way in, as a Markdown table.

The cohorts are synthetic tables of 18 columns, of the usual size and ten times that.
A sweep has three α and ten epochs.
A selection has one run of each search, with 20 individuals and 10 generations.
Python's times are those of a session that has made its imports, and the others include start-up.
"""

import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from shared import COMMAND, control, timed_command

import thc_nb
from thc_nb.commands.phantoms import write_phantoms

SETTINGS = """
[training]
alphas = [0.5, 2.3]
epochs = 10
[selection]
runs = 1
population = 20
generations = 10
"""


def table_study(folder: Path, patients: int, seed: int) -> Path:
    path = write_phantoms(folder, patients=patients, size=0, texture=0, scans=False, seed=seed)
    lines = path.read_text().partition("[images]")[0].splitlines()
    path.write_text("\n".join(line for line in lines if "{id}" not in line) + SETTINGS)
    return path


def papermill(folder: Path, name: str, out: str, *parameters: str) -> None:
    command = [COMMAND.with_name("papermill"), f"{name}.ipynb", "out.ipynb", "-p", "out", out, *parameters]
    subprocess.run(command, cwd=folder, check=True, capture_output=True, stdin=subprocess.DEVNULL)


def actions(folder: Path, patients: int) -> dict[tuple[str, str], Callable[[], object]]:
    study, new = table_study(folder, patients, 11), table_study(folder / "new", patients, 12)
    runs, other = folder / "runs", folder / "other"
    thc_nb.init(folder)

    def tab(title: str, button: str | None = None) -> None:
        tabs = thc_nb.dashboard(runs).children[-1]
        tabs.selected_index = tabs.titles.index(title)
        if button:
            control(tabs, button).click()

    return {
        ("init --table", "Python"): partial(thc_nb.init, folder / "a", table=folder / "clinical.csv"),
        ("init --table", "command"): partial(
            timed_command, "init", folder / "b", "--table", folder / "clinical.csv"
        ),
        ("check", "Python"): partial(thc_nb.check, study),
        ("check", "command"): partial(timed_command, "check", study),
        ("sweep", "Python"): partial(thc_nb.sweep, study),
        ("sweep", "command"): partial(timed_command, "sweep", study, "--out", other),
        ("sweep, finished", "Python"): partial(thc_nb.sweep, study),
        ("sweep, finished", "command"): partial(timed_command, "sweep", study),
        ("sweep, finished", "papermill"): partial(papermill, folder, "sweep", "runs", "-p", "alpha", "2.3"),
        ("sweep, finished", "dashboard"): partial(tab, "Over α"),
        ("one more α", "papermill"): partial(papermill, folder, "sweep", "other", "-p", "alpha", "1.5"),
        ("select", "Python"): partial(thc_nb.select, study),
        ("select", "command"): partial(timed_command, "select", study, "--out", other),
        ("select", "papermill"): partial(papermill, folder, "select", "third"),
        ("select", "dashboard"): partial(tab, "Selection"),
        ("report", "Python"): partial(thc_nb.report, runs),
        ("report", "command"): partial(timed_command, "report", runs),
        ("importance", "Python"): lambda: thc_nb.importance(thc_nb.load_results(runs)["recurrence"]),
        ("importance", "dashboard"): partial(tab, "Importance"),
        ("export", "Python"): partial(thc_nb.export, runs, out=folder / "model"),
        ("export", "command"): partial(timed_command, "export", runs, "--out", folder / "model"),
        ("predict", "Python"): partial(thc_nb.predict, runs, new, out=folder / "risks"),
        ("predict", "command"): partial(timed_command, "predict", runs, new, "--out", folder / "risks"),
        ("predict", "dashboard"): partial(tab, "Calculator", "Calculate"),
    }


def main() -> None:
    print(f"thc-nb --help: {timed_command('--help'):.2f} s")
    for name in thc_nb.__all__:
        getattr(thc_nb, name)
    cells: dict[str, dict[str, str]] = {}
    for patients in (434, 4340):
        with tempfile.TemporaryDirectory() as name:
            for (feature, way), action in actions(Path(name), patients).items():
                start = time.perf_counter()
                action()
                row = cells.setdefault(
                    feature, dict.fromkeys(["Python", "command", "papermill", "dashboard"], "")
                )
                row[way] += " / " * bool(row[way]) + f"{time.perf_counter() - start:.1f}"
    print(
        "| Seconds, 434 / 4,340 patients | Python | Command line | papermill | Dashboard "
        "|\n|---|---|---|---|---|"
    )
    for feature, row in cells.items():
        print(f"| {feature} | {' | '.join(row.values())} |")


if __name__ == "__main__":
    main()
