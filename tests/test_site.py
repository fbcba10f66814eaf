import re
import shutil
from html.parser import HTMLParser
from urllib.parse import unquote, urlsplit

import nbformat
import pytest
from browser import CHROMIUM, browser_page
from studies import ROOT

SITE = ROOT / "_docs"
pytestmark = pytest.mark.skipif(
    not shutil.which("quarto"), reason="Quarto is not installed, so the site is not built"
)


class Links(HTMLParser):
    def __init__(self, file):
        super().__init__()
        self.ids, self.followed, self.loaded = set(), [], []
        self.feed(file.read_text())

    def handle_starttag(self, tag, attributes):
        found = dict(attributes)
        self.ids.add(found.get("id"))
        (self.followed if tag == "a" else self.loaded).extend(
            found[name] for name in ("href", "src") if found.get(name)
        )


def test_every_page_is_built_with_no_broken_link_and_nothing_from_outside():
    pages = {file: Links(file) for file in SITE.rglob("*.html")}
    sources = [
        file.relative_to(ROOT / "nbs")
        for file in (ROOT / "nbs").rglob("*.ipynb")
        if ".ipynb_checkpoints" not in file.parts
    ]
    assert len(pages) == len(sources), "run `make docs` first"
    broken = []
    for file, page in pages.items():
        broken += [(file, link) for link in page.loaded if urlsplit(link).netloc]
        for link in map(urlsplit, page.followed + page.loaded):
            target = (file.parent / unquote(link.path)).resolve() if link.path else file
            lost = not target.exists() or (
                link.fragment and target in pages and unquote(link.fragment) not in pages[target].ids
            )
            broken += [(file, link.geturl())] * bool(lost and not link.scheme)
    assert broken == []


def test_no_page_shows_a_raw_link_a_warning_or_a_path_of_the_build():
    for file in SITE.rglob("*.html"):
        text = re.sub(r"(?s)<script.*?</script>|<[^>]+>", "", file.read_text())
        assert not re.findall(rf"\]\([./]\S*|\w+Warning:|numpy\.dtype\[|{re.escape(str(ROOT))}/", text), file


def test_no_text_shares_a_cell_with_a_title():
    for file in (ROOT / "nbs").rglob("*.ipynb"):  # nbdev would drop it from the page
        assert len(nbformat.read(file, 4).cells[0].source.splitlines()) <= 3, file


@pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
def test_pages_render_without_a_network():
    with browser_page() as page:
        for name in ("index", "guides/dashboard", "results/run", "losses"):
            page.goto((SITE / f"{name}.html").as_uri())
            assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert page.locator("math").count() > 10
        assert page.outside == []
