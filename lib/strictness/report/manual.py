"""The manual's pages and the glossary's links, from the Markdown files that come with the package."""

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import yaml

from strictness.core import PACKAGED_STUDY

# As on GitHub: its heading ids and its lists, and no maths or citations.
_MARKDOWN_FORMAT = "markdown+gfm_auto_identifiers+lists_without_preceding_blankline-tex_math_dollars-citations"
_GLOSSARY_ROW = re.compile(r"^\| (?!term )(\w[^|]*) \| (.+) \|$", re.MULTILINE)
_LINK = re.compile(r"\[([^\]]+)\]\(([^)#\s]*)(#[^)]*)?\)")
# Markdown in which no term is linked: front matter, code, headings, links, attributes and tags.
_VERBATIM = r"\A---\n.*?\n---\n|^```.*?^```|`[^`]+`|^[#:][^\n]*|\[[^\]]*\](?:\([^)]*\))?|\{[^}]*\}|<[^>]*>"
_VERBATIM += r"|Dynamic\s+Payload"  # part of a name


def write_manual(directory: Path) -> list[str]:
    """Write the README, the pages of docs/ and the changelog to `directory`. Return their names in reading order."""
    readme = PACKAGED_STUDY / "README.md"
    order = re.findall(r"^\| \[.+?\]\(docs/(.+?)\)", readme.read_text(encoding="utf-8"), re.MULTILINE)
    pages = sorted(PACKAGED_STUDY.glob("docs/*.md"), key=lambda path: [*order, path.name].index(path.name))
    names = (
        {readme: "overview.md"}
        | {path: path.name for path in pages}
        | {PACKAGED_STUDY / "CHANGELOG.md": "changelog.md"}
    )
    directory.mkdir()
    for path, name in names.items():
        heading, _, text = path.read_text(encoding="utf-8").partition("\n")
        if name == "glossary.md":
            text = _GLOSSARY_ROW.sub(lambda row: f"| [{row[1]}]{{#{_get_anchor(row[1])}}} | {row[2]} |", text)
        header = {"title": "Overview" if path == readme else heading.removeprefix("# "), "from": _MARKDOWN_FORMAT}
        text = f"---\n{yaml.safe_dump(header)}---\n{_rewrite_links(text, path, names)}"
        (directory / name).write_text(text.replace('src="docs/', 'src="'), encoding="utf-8")
    for image in PACKAGED_STUDY.glob("docs/*.png"):
        (directory / image.name).write_bytes(image.read_bytes())
    return list(names.values())


def _rewrite_links(text: str, source: Path, names: dict[Path, str]) -> str:
    """Point links at the manual's pages. A link to another file of the repository becomes plain text."""

    def rewrite(link: re.Match[str]) -> str:
        if not link[2] or "://" in link[2] or link[2].endswith(".png"):
            return link[0]
        name = names.get((source.parent / link[2]).resolve())
        return f"[{link[1]}]({name}{link[3] or ''})" if name else link[1]

    return _LINK.sub(rewrite, text)


def _get_anchor(terms: str) -> str:
    return "term-" + re.sub(r"\W+", "-", terms.lower())


@cache
def _load_terms() -> dict[str, tuple[str, str]]:
    """Return the anchor and the definition of each term in the glossary's first table, by the term in lower case."""
    first_section = (PACKAGED_STUDY / "docs" / "glossary.md").read_text(encoding="utf-8").split("\n## ")[1]
    return {
        term.lower(): (_get_anchor(terms), re.sub(r'[`*"]', "", _LINK.sub(r"\1", definition)))
        for terms, definition in _GLOSSARY_ROW.findall(first_section)
        for term in terms.split(", ")
    }


def link_terms(texts: Iterable[str], root: str) -> list[str]:
    """Link each glossary term at its first use in `texts`, the Markdown of one page. `root` is the site's path."""
    terms, linked = _load_terms(), set()
    alternatives = "|".join(map(re.escape, sorted(terms, key=len, reverse=True)))
    pattern = re.compile(
        rf"{_VERBATIM}|(?<![\w/-])({alternatives})s?(?![\w/-])", re.DOTALL | re.MULTILINE | re.IGNORECASE
    )

    def link(match: re.Match[str]) -> str:
        if not match[1] or (term := terms[match[1].lower()]) in linked:
            return match[0]
        linked.add(term)
        return f'[{match[0]}]({root}manual/glossary.html#{term[0]} "{term[1]}"){{.term}}'

    return [pattern.sub(link, text) for text in texts]
