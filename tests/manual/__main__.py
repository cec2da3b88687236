"""`python -m tests.manual` writes into the manual what its commands print today."""

from tests.manual.pages import PAGES, ROOT, refreshed

for page in PAGES:
    shown = page.read_text()
    if (fresh := refreshed(shown)) != shown:
        page.write_text(fresh)
        print("refreshed", page.relative_to(ROOT))
