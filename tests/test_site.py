"""The built site is complete, and needs nothing from another host."""

import re
from importlib import import_module
from pathlib import Path

import pytest

from co_nystrom_lightning.cli.entry import COMMANDS
from public import PUBLIC
from public_site import ROOT, build_site, entries_in

# Whatever a page, a picture or a style sheet would load. A link that the reader follows is none.
LOADED = re.compile(r"""<(?!a\s)\w+\s[^>]*?\b(?:src|href)=["']([^"']+)|url\(["']?([^"')]+)""")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return build_site(tmp_path_factory.mktemp("site"))


# One test, so that parallel workers don't each build the site.
def test_the_site(site):
    def read(name):
        return (site / name).read_text("utf-8")

    _check_that_it_loads_only_its_own_files(site)
    assert "search-from-disk.js" in read("index.html")
    assert "Choosing a module" in read("search/search_index.js")

    for source in ROOT.glob("docs/*.md"):
        text, page = source.read_text("utf-8"), read(f"{source.stem}.html")
        assert page.count("<math ") == text.count("```math"), source
        assert page.count("from the table below") == text.count("<!-- plot:"), source
        assert not re.search(r"<m[iot]\w*>\\|<!-- (results:|keys|commands)", page), source

    for readme in ROOT.glob("recipes/*/README.md"):
        page = read(f"recipes/{readme.parent.name}/index.html")
        scores = re.findall(r"\| (\d+\.\d+)", readme.read_text("utf-8"))
        assert scores, readme
        assert [score for score in scores if score not in page] == [], readme

    assert [name for name in COMMANDS if f'id="{name}"' not in read("cli.html")] == []
    objects = entries_in(read("api.html"))
    for package in map(import_module, PUBLIC):
        for name in package.__all__:
            item = getattr(package, name)
            assert item in objects or getattr(item, "__name__", "") in PUBLIC, name


def _check_that_it_loads_only_its_own_files(site):
    loaded = {
        (file.parent, url)
        for file in site.rglob("*")
        if file.suffix in (".html", ".css", ".svg") and file.name != "404.html"
        for url in map("".join, LOADED.findall(file.read_text("utf-8")))
        if not url.startswith(("data:", "#", "%23"))
    }
    assert {Path(url).suffix for _, url in loaded} >= {".css", ".js", ".png", ".svg"}
    assert [url for folder, url in loaded if not (folder / url).is_file()] == []
    # The theme's script would fetch a library to draw these.
    assert not any('class="mermaid"' in page.read_text("utf-8") for page in site.rglob("*.html"))
