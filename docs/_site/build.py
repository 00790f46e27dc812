"""Build the manual as a site, with Zensical: `python docs/_site/build.py FOLDER`.

Zensical builds one folder of pages and has no hooks, so this first gathers them all: docs/, the
README as the front page, CONTRIBUTING.md, the API pages, and each file of the repository that a
page links to. So the same links work in a clone and on the site.
"""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import reference
import yaml

HERE = Path(__file__).resolve().parent
DOCS = HERE.parent
ROOT = DOCS.parent
RENAMED = {ROOT / "README.md": "index.md", ROOT / "CONTRIBUTING.md": "contributing.md"}
CODE_OR_LINK = re.compile(r"```.*?```|`[^`]*`|(?<=\]\()(?!https?:)(?P<target>[^)#]+)", re.S)
UNSEARCHED = "---\nsearch:\n  exclude: true\n---\n\n"
API_INDEX = """\
# API

These pages have the signature and docstring of every public name, as `help` shows them. A name is
public if it is in the `__all__` of a module whose path has no leading underscore. Public names
stay, and everything else may change.

| Module | What it has |
|---|---|
"""


def build(site: Path) -> None:
    config = yaml.safe_load((HERE / "config.yml").read_text("utf-8"))
    api = list(reference.pages())
    config["nav"] += [{"API": ["api/index.md", *({p.title: f"api/{p.path}"} for p in api)]}]
    pages = written_pages() | {f"api/{page.path}": page.text for page in api}
    pages["api/index.md"] = API_INDEX + "".join(
        f"| [{page.title}]({page.path}) | {page.summary} |\n" for page in api
    )
    with tempfile.TemporaryDirectory() as folder:
        project = Path(folder)
        shutil.copytree(DOCS / "images", project / "docs" / "images")
        shutil.copy(HERE / "style.css", project / "docs")
        for address, text in pages.items():
            (project / "docs" / address).parent.mkdir(parents=True, exist_ok=True)
            (project / "docs" / address).write_text(text, "utf-8")
        (project / "mkdocs.yml").write_text(yaml.safe_dump(config), "utf-8")
        command = [sys.executable, "-m", "zensical", "build", "--strict"]
        subprocess.run(command, cwd=project, check=True)
        shutil.copytree(project / "site", site, dirs_exist_ok=True)


def written_pages() -> dict[str, str]:
    """Give the text of each page by its address, with a page for each linked source file."""
    pages = {}
    waiting = [*RENAMED, *DOCS.rglob("*.md")]
    while waiting:
        path = waiting.pop()
        if _address(path) in pages:
            continue
        text = path.read_text("utf-8")
        if path.suffix == ".md":
            text, linked = _relink(path, text)
            waiting += (other for other in linked if not other.is_relative_to(DOCS))
        else:
            title = path.relative_to(ROOT).as_posix()
            text = f"{UNSEARCHED}# {title}\n\n````{path.suffix[1:]}\n{text}````\n"
        pages[_address(path)] = text
    return pages


def _relink(page: Path, text: str) -> tuple[str, list[Path]]:
    """Point a page's links at the site's addresses, and give the files that they lead to."""
    linked = []

    def replace(match: re.Match[str]) -> str:
        if not match["target"]:
            return match[0]
        path = (page.parent / match["target"]).resolve()
        linked.append(path / "README.md" if path.is_dir() else path)
        return Path(os.path.relpath(_address(linked[-1]), Path(_address(page)).parent)).as_posix()

    return CODE_OR_LINK.sub(replace, text), linked


def _address(path: Path) -> str:
    if path.is_relative_to(DOCS):
        return path.relative_to(DOCS).as_posix()
    return RENAMED.get(path) or f"source/{path.relative_to(ROOT).as_posix()}.md"


if __name__ == "__main__":
    build(Path(sys.argv[1]))
