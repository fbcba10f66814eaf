"""Take out of the built site what would need a network, or lead nowhere.

Quarto adds jQuery and RequireJS, from a CDN, to any page with an HTML table among its outputs.
nbdev links each function to its repository, which has an address only if `[project.urls]` gives one.
"""

import re
from pathlib import Path

UNWANTED = re.compile(
    r'<script src="https://cdn\.jsdelivr\.net/[^>]*></script>'
    r"|<script[^>]*>define\('jquery'.*?</script>"
    r'|<a href="[./]*blob/[^>]*>source</a>'
)

for page in (Path(__file__).parent.parent / "_docs").rglob("*.html"):
    page.write_text(UNWANTED.sub("", page.read_text(encoding="utf-8")), encoding="utf-8")
