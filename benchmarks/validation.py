"""Models on new patients.

gbsg    recurrence or death: trained on Rotterdam, validated on GBSG
lung1   trained on two thirds for five epochs, and applied from a moved folder that has no scans
"""

import argparse
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from shared import public_study, timed_command

from thc_nb import predict, sweep
from thc_nb.io.study import Study


def breast(table: pd.DataFrame, path: Path) -> Study:
    "The columns that both cohorts have, and five yearly intervals."
    table.to_csv(path, index=False)
    cohort = {"table": str(path), "id": "pid", "quantitative": ["age", "nodes", "pgr", "er"]}
    cohort["qualitative"] = ["meno", "size", "grade", "hormon"]
    outcome = {"column": "status", "event": [1], "time": "rfstime", "intervals": [365, 730, 1095, 1461, 1826]}
    return Study.model_validate({"cohort": cohort, "outcomes": {"recurrence_or_death": outcome}})


def gbsg(folder: Path) -> None:
    data = public_study("rotterdam").path.parent.parent
    old, new = (pd.read_csv(data / name / "clinical.csv") for name in ("rotterdam", "gbsg"))
    # A death after the last visit for recurrence leaves a gap, and so counts as censoring at that visit.
    died = old["death"].eq(1) & old["rtime"].eq(old["dtime"])
    old = old.assign(status=(old["recur"].eq(1) | died).astype(int), rfstime=old["rtime"])
    new["size"] = pd.cut(new["size"], [0, 20, 50, np.inf], labels=["<=20", "20-50", ">50"])
    new["grade"] = new["grade"].clip(lower=2)  # Rotterdam has no grade 1
    print(
        results := sweep(breast(old, folder / "rotterdam.csv"), alphas=[0.5, 1.5, 2.3], out=folder / "runs")
    )
    print(predict(results.folder, breast(new, folder / "gbsg.csv"), out=folder / "gbsg"))


def lung1(folder: Path) -> None:
    study = public_study("lung1")
    source = study.path.parent
    table = pd.read_csv(source / "clinical.csv").sample(frac=1, random_state=0)
    for name, rows in {"old": table[:200], "rest": table[200:], "one": table[200:201]}.items():
        (folder / name).mkdir()
        rows.to_csv(folder / name / "clinical.csv", index=False)
        text = study.path.read_text()
        (folder / name / "study.toml").write_text(
            text.partition("[outcomes")[0] if name == "one" else f"{text}\n[training]\nepochs = 5"
        )
        for kind in ("ct", "mask"):
            (folder / name / kind).symlink_to(source / kind)
    shutil.move(sweep(folder / "old", alphas=[1]).folder, folder / "moved")
    for gone in ("old", "moved/cache"):
        shutil.rmtree(folder / gone)
    print(rest := predict(folder / "moved", folder / "rest", out=folder / "batch"))
    seconds = timed_command("predict", folder / "moved", folder / "one", "--out", folder / "alone")
    patient, risk = pd.read_csv(folder / "alone" / "predictions.csv").loc[0, ["patient", "risk"]]
    difference = risk - rest.predictions.set_index("patient")["risk"][patient]
    print(f"One patient takes {seconds:.1f} s, and differs from the batch by {difference:.1g}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("case", choices=["gbsg", "lung1"])
    with tempfile.TemporaryDirectory() as name:
        {"gbsg": gbsg, "lung1": lung1}[parser.parse_args().case](Path(name))


if __name__ == "__main__":
    main()
