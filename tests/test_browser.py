import pandas as pd
import pytest
from browser import CHROMIUM, browser_page, calculate, explorer, open_tab, server
from playwright.sync_api import expect
from studies import scan_study

from thc_nb import init, predict, sweep

pytestmark = [pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed"), pytest.mark.report]
ODD = "<b>a_b</b> & 5% $x$"


@pytest.fixture(scope="module")
def folder(tmp_path_factory, phantoms):
    table = pd.read_csv(phantoms / "clinical.csv").rename(columns={"hemoglobin": ODD})
    path = scan_study(tmp_path_factory.mktemp("browser"), phantoms, table, cohort={"quantitative": [ODD]})
    sweep(path)
    return init(path.parent).parent


def test_sliders_change_the_pictures_in_jupyterlab(folder):
    with browser_page() as page, explorer(folder, page):
        for title, slider, image in [
            ("Against Shannon", ".thc-alpha", ".widget-image"),
            ("Slices", ".thc-axial", ".thc-axial-picture"),
        ]:
            open_tab(page, title)
            picture = page.locator(f"{image}:visible").first
            expect(picture).not_to_have_js_property("naturalWidth", 0, timeout=60_000)
            source, before = picture.get_attribute("src"), picture.screenshot()
            page.locator(f"{slider}:visible .noUi-handle").press("ArrowRight")
            expect(picture).not_to_have_attribute("src", source, timeout=60_000)
            assert picture.screenshot() != before


def starts_a_kernel(page, address):
    return '"kernelId": "' in page.request.get(address).text()


def test_the_served_calculator_gives_the_risk_of_predict(folder):
    patient = pd.read_csv(folder / "clinical.csv").iloc[0]
    new = (
        "[cohort]\ntable = 'clinical.csv'\nid = 'patient'\nscans = 'ct/{id}.nii.gz'\nmasks = "
        "'mask/{id}.nii.gz'"
    )
    (folder / "new.toml").write_text(new)
    risk = predict(folder / "runs", folder / "new.toml", out=folder / "new").predictions["risk"][0]
    files = {name: folder / kind / "SYN-001.nii.gz" for name, kind in [("Scan", "ct"), ("Mask", "mask")]}
    with browser_page() as page, server(["thc-nb", "serve", "runs"], folder) as address:
        bare = address.partition("?")[0]
        for refused in (bare, f"{bare}?token=wrong"):
            assert not starts_a_kernel(page, refused)
        assert starts_a_kernel(page, address)
        page.goto(address)
        assert calculate(page, {ODD: patient[ODD], "N": patient["N"]} | files) == f"Risk: {risk:.1%}"
        expect(page.get_by_text("For research, not for care.")).to_be_visible()
        assert page.outside == []


def test_the_report_renders_alone(folder):
    with browser_page() as page:
        page.set_content((folder / "runs" / "report.html").read_text())
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 3
        assert page.evaluate("[...document.links].every(link => document.querySelector(link.hash))")
        assert ODD in page.inner_text("body")
        assert page.outside == []
