"""Driving JupyterLab and the calculator in Chromium. As a script, it takes the site's pictures:

python tests/browser.py RUN_FOLDER

The run is of phantoms: a sweep and a selection of `recurrence`, and a sweep of an outcome with intervals.
"""

import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright
from studies import BIN, ROOT

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


@contextmanager
def browser_page(height=1400):
    """A page that refuses any request beyond this machine, and lists those in `page.outside`."""
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page(
            viewport={"width": 1150, "height": height}
        )
        page.outside = []
        page.route(
            re.compile(r"^https?://(?!127\.0\.0\.1[:/])"),
            lambda route: (page.outside.append(route.request.url), route.abort()),
        )
        page.set_default_timeout(120_000)
        yield page


@contextmanager
def server(command, folder, path=BIN):
    """Run a server on a free port of the loopback, and give the address that it prints."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as home, (log := Path(home) / "log").open("w") as file:
        private = dict.fromkeys(["JUPYTER_CONFIG_DIR", "JUPYTER_RUNTIME_DIR"], home)
        options = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file, "start_new_session": True}
        process = subprocess.Popen(
            [path / command[0], *command[1:], f"--port={port}"],
            cwd=folder,
            env=os.environ | private,
            **options,
        )
        try:
            deadline = time.monotonic() + 120
            while not (found := re.search(r"http://127\.0\.0\.1:\d+/\S*token=\w+", log.read_text())):
                assert process.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.2)
            yield found[0]
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, 15)
            process.wait(60)


@contextmanager
def explorer(folder, page, path=BIN):
    """Run the folder's `explore.ipynb` in JupyterLab."""
    offline = [
        "--LabApp.news_url=None",
        "--LabApp.extension_manager=readonly",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]
    command = [
        "jupyter-lab",
        "explore.ipynb",
        "--ip=127.0.0.1",
        "--no-browser",
        "--allow-root",
        "--expose-app-in-browser",
        *offline,
    ]
    with server(command, folder, path) as address:
        page.goto(address.replace("/lab?", "/doc/tree/explore.ipynb?"))
        page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'"
        )
        page.evaluate("window.jupyterapp.commands.execute('notebook:run-all-cells')")
        page.locator(".widget-image[src^='blob']:visible").first.wait_for()
        yield


def open_tab(page, title):
    page.locator(".jupyter-widget-tab .lm-TabBar-tab", has_text=title).click()
    page.locator(".widget-html-content:visible", has_text="Drawing…").wait_for(state="detached")


def calculate(page, values):
    """Fill in the calculator by the names of its fields, and give the risk that it shows."""
    for name, value in values.items():
        line = page.get_by_text(name, exact=True).locator(
            "xpath=ancestor::div[contains(@class, 'widget-hbox')][1]"
        )
        if line.locator("select, input").evaluate("box => box.tagName") == "SELECT":
            line.locator("select").select_option(str(value))
        else:
            line.locator("input").fill(str(value))
    page.get_by_role("button", name="Calculate").click()
    return page.locator(".thc-risk").inner_text()


def take_pictures(runs):
    pictures = ROOT / "nbs" / "pictures"
    shutil.copy(ROOT / "explore.ipynb", runs.parent)
    with browser_page(2900) as page:
        with explorer(runs.parent, page):
            for title in [
                "Over α",
                "Arms",
                "Against Shannon",
                "Training",
                "Slices",
                "Importance",
                "Selection",
                "Survival",
            ]:
                if title == "Survival":
                    page.get_by_label("Outcome").select_option(index=1)
                open_tab(page, title)
                if title == "Against Shannon":
                    page.locator(".thc-alpha:visible .noUi-handle").press("ArrowRight")
                if title == "Slices":
                    page.get_by_label("Patient").select_option("SYN-004")
                time.sleep(3)
                name = title.lower().replace("α", "alpha").replace(" ", "-")
                page.locator(".jupyter-widget-tab").screenshot(path=pictures / f"{name}.png")
        with server(["thc-nb", "serve", runs, "--outcome", "recurrence"], runs) as address:
            page.goto(address)
            files = {"Scan": "../ct/SYN-001.nii.gz", "Mask": "../mask/SYN-001.nii.gz"}
            calculate(page, {"hemoglobin": 11.2, "smoking": "smoker", "N": "N2"} | files)
            time.sleep(2)
            page.locator(".widget-vbox").first.screenshot(path=pictures / "calculator.png")
    for file in pictures.glob("*.png"):
        Image.open(file).convert("RGB").quantize(
            256, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE
        ).save(file, optimize=True)


if __name__ == "__main__":
    take_pictures(Path(sys.argv[1]).absolute())
