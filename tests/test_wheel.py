"""The wheel, as a stranger uses it: every sample of the README and the tutorial, from an unrelated folder."""

import ast
import os
import re
import shutil
import subprocess
import sysconfig
import venv
from importlib.metadata import packages_distributions, requires

import nbformat
import pandas as pd
import pytest
from browser import server
from studies import ROOT, run

from thc_nb import load_results
from thc_nb.commands.phantoms import write_phantoms

pty = pytest.importorskip("pty")


def samples(name):
    path = ROOT / name
    text = (
        path.read_text()
        if path.suffix == ".md"
        else "\n".join(cell.source for cell in nbformat.read(path, 4).cells)
    )
    return re.findall(r"(?ms)^```(\w+)\n(.*?)^```", text)


def commands(code):
    return [line.partition("  #")[0].strip() for line in code.splitlines() if line]


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The programs of an environment with the wheel, built from the sdist. It borrows the dependencies."""
    folder = tmp_path_factory.mktemp("wheel")
    done = run("python", "-m", "build", "--no-isolation", "--outdir", folder, ROOT)
    assert done.returncode == 0, done.stderr
    venv.create(folder / "env", symlinks=True)
    programs, libraries = folder / "env" / "bin", next(folder.glob("env/lib/*/site-packages"))
    done = run("pip", "--python", programs / "python", "install", "--no-deps", *folder.glob("*.whl"))
    assert done.returncode == 0, done.stderr
    (libraries / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    (folder / "env" / "share").symlink_to(sysconfig.get_path("data") + "/share")  # Voilà's templates
    (programs / "papermill").write_text(f'#!/bin/sh\nexec "{programs}/python" -m papermill "$@"\n')
    (programs / "papermill").chmod(0o755)
    return programs


def terminal(programs, folder, *command):
    leader, follower = pty.openpty()
    environment = {name: value for name, value in os.environ.items() if not name.startswith("MAKE")}
    environment["PATH"] = f"{programs}{os.pathsep}{os.environ['PATH']}"
    try:
        done = subprocess.run(
            command, cwd=folder, env=environment, stdin=follower, capture_output=True, text=True, check=False
        )
    finally:
        os.close(leader)
        os.close(follower)
    assert done.returncode == 0, (command, done.stderr)
    return done.stdout


def test_the_demo_and_the_notebook_without_a_study(installed, tmp_path):
    assert str(installed.parent) in terminal(
        installed, tmp_path, "python", "-c", "import thc_nb; print(thc_nb)"
    )
    shown = terminal(
        installed, tmp_path, "make", "-sf", ROOT / "Makefile", "-o", "setup", "demo", f"BIN={installed}"
    )
    assert "synthetic" in shown.splitlines()[0] and "report.html" in shown.splitlines()[-1]
    assert 2.3 not in load_results(tmp_path / "thc-demo")["recurrence"].alphas
    shutil.copy(next(installed.parent.glob("lib/*/site-packages/thc_nb/templates/sweep.ipynb")), tmp_path)
    notebook = nbformat.reads(
        terminal(installed, tmp_path, "papermill", "sweep.ipynb", "-p", "alpha", "2.3"), 4
    )
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert "Synthetic data" in str(outputs[:2])
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 3
    analysis = load_results(tmp_path / "thc-demo")["recurrence"]
    assert not analysis.history(1).equals(analysis.history(2.3))


def test_the_tutorial(installed, tmp_path):
    write_phantoms(tmp_path, patients=70).unlink()
    table = pd.read_csv(tmp_path / "clinical.csv")
    table[:50].to_csv(tmp_path / "clinical.csv", index=False)
    table[50:].to_csv(tmp_path / "new.csv", index=False)
    for language, code in samples("nbs/tutorial.ipynb"):
        if language == "toml":
            (tmp_path / code.splitlines()[0].removeprefix("# ")).write_text(code)
        elif language == "python":
            terminal(installed, tmp_path, "python", "-c", code)
        else:
            for line in commands(code):
                if line.startswith("thc-nb serve"):
                    with server(line.split(), tmp_path, installed) as address:
                        assert "token=" in address
                else:
                    terminal(installed, tmp_path, "sh", "-c", line)
    assert len(load_results(tmp_path / "runs").findings) == 2
    assert len(pd.read_csv(tmp_path / "new-risks" / "predictions.csv")) == 20


def test_the_readme_and_the_front_page_have_no_other_sample():
    tested = {line for _, code in samples("nbs/tutorial.ipynb") for line in commands(code)} | {
        "make demo",
        "make test",
    }
    for name in ("README.md", "nbs/index.ipynb"):
        assert {line for _, code in samples(name) for line in commands(code)} <= tested


def test_every_library_that_is_imported_is_required():
    nodes = [
        node for file in (ROOT / "thc_nb").rglob("*.py") for node in ast.walk(ast.parse(file.read_text()))
    ]
    modules = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    modules |= {node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level}
    owners = packages_distributions()
    used = {
        name.lower().replace("_", "-")
        for module in modules
        for name in owners.get(module.partition(".")[0], [])
    }
    required = {re.match(r"[\w-]+", line)[0].lower() for line in requires("thc_nb") if '"dev"' not in line}
    assert used - required <= {"thc-nb"}
