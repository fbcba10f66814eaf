import os
import shutil
import subprocess
import time
import tomllib

import nbformat
import pandas as pd
import pytest
from studies import BIN, ROOT, clinical, run, scan_study, stored_fits, write_study

import thc_nb
from thc_nb import init, sweep

pty = pytest.importorskip("pty")


def papermill(folder, *arguments):
    """Run papermill as from a terminal, with its output redirected."""
    leader, terminal = pty.openpty()
    try:
        return run("papermill", "sweep.ipynb", *arguments, cwd=folder, stdin=terminal)
    finally:
        os.close(leader)
        os.close(terminal)


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def test_importing_and_help_load_no_heavy_library():
    done = run(
        "python",
        "-c",
        "import sys, thc_nb.cli; print({'torch', 'numpy', 'pandas', 'pydantic'} & set(sys.modules))",
    )
    assert done.stdout.strip() == "set()"
    assert all(callable(getattr(thc_nb, name)) for name in thc_nb.__all__)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--alpha", "0"], "above 0"),
        (["--alpha", "nan"], "above 0"),
        (["--outcome", "relaps"], 'Did you mean "relapse"'),
        (["--workers", "0"], "from 1 up"),
    ],
)
def test_mistakes_exit_with_2(tmp_path, arguments, message):
    done = run("thc-nb", "sweep", write_study(tmp_path), *arguments)
    assert (done.returncode, message in done.stderr, "Traceback" in done.stderr) == (2, True, False)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("alpah", "2.3", 'no parameter "alpah"'),
        ("alpha", "2,3", "above 0"),
    ],
)
def test_the_notebook_fails_on_a_bad_parameter(tmp_path, name, value, message):
    shutil.copy(ROOT / "sweep.ipynb", tmp_path)
    done = papermill(tmp_path, "-p", name, value)
    assert done.returncode != 0
    assert message in done.stderr
    assert [file.name for file in tmp_path.iterdir()] == ["sweep.ipynb"]


@pytest.mark.parametrize("alphas", [[1.5, 2.3], pytest.param([0.5, 1.5, 2.3, 3.9], marks=pytest.mark.slow)])
def test_notebooks_at_once_give_what_they_give_in_turn(tmp_path, phantoms, alphas):
    path = scan_study(tmp_path, phantoms, training={"epochs": 10})
    init(tmp_path)
    quiet = {"stdin": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "cwd": tmp_path}
    runs = [
        subprocess.Popen(
            [BIN / "papermill", "sweep.ipynb", f"{alpha}.ipynb", "-p", "alpha", str(alpha)], **quiet
        )
        for alpha in alphas
    ]
    first_seen = {}
    while any(process.poll() is None for process in runs):
        first_seen = stored_fits(tmp_path / "runs") | first_seen
        time.sleep(0.02)
    assert [process.returncode for process in runs] == [0] * len(alphas)
    assert first_seen == stored_fits(tmp_path / "runs")  # no fit was written twice
    for alpha in alphas:
        sweep(path, alphas=[alpha], out=tmp_path / "in turn")
    for name in ("predictions.csv", "summary.csv"):
        assert (tmp_path / "runs" / name).read_bytes() == (tmp_path / "in turn" / name).read_bytes()


def test_sweep_leaves_a_notebook_for_each_alpha(tmp_path):
    done = run("thc-nb", "sweep", write_study(tmp_path), "--notebooks", "--out", tmp_path / "{odd} name")
    assert done.returncode == 0, done.stderr
    for alpha in (1, 2.3):
        notebook = nbformat.read(tmp_path / "{odd} name" / "notebooks" / f"alpha-{alpha}.ipynb", 4)
        assert notebook.metadata.papermill.parameters.alpha == alpha
        assert "No α beats Shannon" in str(outputs(notebook))


def test_a_draft_lists_no_predictor_until_the_user_confirms_it(tmp_path):
    clinical().assign(**{'odd "name"\n= 1': range(120)}).to_csv(
        tmp_path / "my table.csv", index=False, sep=";"
    )
    assert run("thc-nb", "init", tmp_path / "study", "--table", tmp_path / "my table.csv").returncode == 0
    path = tmp_path / "study" / "study.toml"
    draft = path.read_text()
    assert tomllib.loads(draft)["cohort"] == {
        "table": "../my table.csv",
        "id": "id",
        "quantitative": [],
        "qualitative": [],
    }
    assert run("thc-nb", "check", path).returncode == 2
    for old, new in [
        ('# "age"', '"age"'),
        ('# "stage"', '"stage"'),
        ('# "odd', '"odd'),
        ('column = ""', 'column = "relapse"'),
        ("event = []", 'event = ["yes"]'),
    ]:
        draft = draft.replace(old, new)
    path.write_text(draft)
    done = run("thc-nb", "check", path)
    assert done.returncode == 0, done.stderr
    assert "The sweep needs 105 fits" in done.stdout
    assert init(tmp_path / "study").read_text() == draft
    assert (tmp_path / "study" / "sweep.ipynb").read_bytes() == (ROOT / "sweep.ipynb").read_bytes()


def test_the_template_fits_the_papers_columns(tmp_path, phantoms):
    shutil.copytree(phantoms, tmp_path, dirs_exist_ok=True)
    (tmp_path / "study.toml").unlink()
    found = thc_nb.check(init(tmp_path))
    assert found.flow.loc["analysed", "recurrence"] == len(pd.read_csv(tmp_path / "clinical.csv"))
    assert [sheet.exists() for sheet in found.contact_sheets] == [True]
