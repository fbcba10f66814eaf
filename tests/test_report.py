"""The report and the dashboard, on a study whose every name is hostile."""

import re
import shutil
from html import escape

import ipywidgets as widgets
import numpy as np
import pandas as pd
import pytest
from studies import control, pictures, scan_study, walk

from thc_nb import dashboard, report, select, sweep

pytestmark = pytest.mark.report
ODD = "a_b & 5% $x_$"
OUTCOME = "../<script>$x_$"


@pytest.fixture(scope="module")
def results(tmp_path_factory, phantoms):
    table = pd.read_csv(phantoms / "clinical.csv").rename(columns={"hemoglobin": ODD})
    table["<script>"] = np.resize(["=1+1", "<script>", ODD], 40)
    path = scan_study(
        tmp_path_factory.mktemp("odd"),
        phantoms,
        table,
        cohort={"quantitative": [ODD], "qualitative": ["<script>"]},
        outcomes={
            "relapse": None,
            OUTCOME: {"column": "recurrence", "event": ["yes"], "time": "days", "horizon": 700},
        },
        images={"field_of_view": [40, 40, 40]},
        network={"warm_start": False},  # or two epochs would leave every α with the same ranking
        selection={"runs": 1, "population": 4, "generations": 2},
    )
    sweep(path)
    return select(path)


def test_the_report_is_safe_to_pass_on(results):
    page = report(results.folder).read_text()
    assert page.index("No α beats Shannon") < page.index("<h2")
    assert "The field of view cuts" in page and "SYN-" in "".join(results.manifest.warnings)
    assert "<script" not in page and escape(ODD) in page
    assert not re.findall(r'(?:src|href)="(?!data:|#)', page)
    shared = [
        results.folder / "report.html",
        *results.folder.glob("tables/*"),
        *results.folder.glob("figures/*"),
    ]
    for file in shared:
        assert "SYN-" not in file.read_text() and str(results.folder.parent) not in file.read_text()
        assert "<image" not in file.read_text()
    assert "'=1+1" in next(results.folder.glob("tables/cohort-*.csv")).read_text()
    assert r"a\_b \& 5\% \$x\_\$" in next(results.folder.glob("tables/cohort-*.tex")).read_text()
    assert f"<!-- {escape(ODD)} -->" in next(results.folder.glob("figures/selection-*.svg")).read_text()
    assert {file.name for file in results.folder.parent.iterdir()} == {
        "clinical.csv",
        "ct",
        "mask",
        "runs",
        "study.toml",
    }


def test_a_scan_is_shown_on_request_and_goes_again(results):
    (results.folder / "figures").mkdir(exist_ok=True)
    (mine := results.folder / "figures" / "mine.svg").write_text("mine")
    report(results.folder, images=True, importance=True)
    assert len([*results.folder.glob("figures/scan-*"), *results.folder.glob("figures/importance-*")]) == 2
    sweep(results.folder.parent)
    assert not list(results.folder.glob("figures/scan-*"))
    written = (results.folder / "report.html").stat().st_mtime_ns
    sweep(results.folder.parent)
    assert (results.folder / "report.html").stat().st_mtime_ns == written
    assert mine.read_text() == "mine"
    mine.unlink()


def test_every_tab_draws_and_follows_its_controls(results):
    board = dashboard(results, results.folder)
    tabs = board.children[-1]
    changes = {
        "Over α": {"Overlay": control(tabs, "Overlay").options, "Test": "paper"},
        "Against Shannon": {"α": 2.3},
        "Training": {"α": 1},
        "Slices": {
            "axial": 1,
            "Window": "lung",
            "Patient": control(tabs, "Patient").options[3][1],
            "α": 2.3,
            "Outline the mask": False,
        },
        "Importance": {"α": 1},
        "Survival": {"α": 2.3},
        "Selection": {"Threshold": 0.2},
        "Calculator": {},
    }
    assert list(tabs.titles) == list(changes)
    for place, (tab, own) in enumerate(zip(tabs.children, changes.values(), strict=True)):
        tabs.selected_index = place
        assert tab.children[1].value == ""
        for name, value in own.items():
            before, control(tab, name).value = pictures(tab), value
            assert pictures(tab) != before, name
    for one in walk(board):
        assert "<script" not in getattr(one, "description", "") + (
            one.value if isinstance(one, widgets.HTML) else ""
        )
    tabs.selected_index = 3
    worst = control(tabs, "Go to")
    worst.index = 1
    assert control(tabs, "Patient").value == worst.value
    control(tabs, "PDF").click()
    assert any("base64,JVBERi" in one.value for one in walk(tabs) if isinstance(one, widgets.HTML))


def test_a_running_sweep_can_be_opened_and_refreshed(results, tmp_path):
    board = dashboard(tmp_path)
    assert "no readable run.json" in board.children[1].value
    for absent, alphas in [("network-*", None), ("network-a2.3-r1-f2*", 1), ("nothing", 2)]:
        shutil.copytree(results.folder, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns(absent))
        control(board, "Refresh").click()
        if alphas:
            assert len(control(board, "α").options) == alphas
            assert ("provisional" in board.children[1].value) == (alphas == 1)
        else:
            assert "There is no verdict" in board.children[1].value
