"""Take out of the built site what would need a network, lead nowhere, or bury a signature.

Quarto adds jQuery and RequireJS, from a CDN, to any page with an HTML table among its outputs.
nbdev links each function to its repository, which has an address only if `[project.urls]` gives one,
starts its links between pages with two slashes, and spells every type out in full.
"""

import re
from pathlib import Path

UNWANTED = re.compile(
    r'<script src="https://cdn\.jsdelivr\.net/[^>]*></script>'
    r"|<script[^>]*>define\('jquery'.*?</script>"
    r'|<a href="[./]*blob/[^>]*>source</a>'
)
DEFINITION = re.compile(r'<code [^>]*><span [^>]*><a [^>]*></a><span class="kw">def</span>.*?</code>', re.S)
ARRAY = 'numpy.ndarray[<span class="bu">tuple</span>[typing.Any, ...], numpy.dtype[typing.Any]]'
MODULE = re.compile(r"\b(?:thc_nb(?:\.\w+)+|__main__|collections\.abc|os|pandas|pathlib|typing)\.(?=[A-Z])")

SITE = Path(__file__).parent.parent / "_docs"

for page in SITE.rglob("*.html"):
    html = UNWANTED.sub("", page.read_text(encoding="utf-8"))
    html = DEFINITION.sub(lambda found: MODULE.sub("", found[0].replace(ARRAY, "Array")), html)
    html = html.replace('href="//', f'href="{"../" * (len(page.relative_to(SITE).parts) - 1)}')
    page.write_text(html, encoding="utf-8")
