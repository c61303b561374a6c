"""The manual: its code is that of programs which the tests run, and what it points to exists."""

import re
import textwrap

import pytest
from support import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = sorted([*ROOT.glob("examples/*.cc"), *ROOT.glob("examples/*.py")])
PROGRAMS = [*EXAMPLES, ROOT / "tests/e2e/scenario.cc", ROOT / "tests/python/pytorch/test_load.py"]
SUFFIXES = {"cpp": ".cc", "c++": ".cc", "python": ".py", "py": ".py"}
BLOCK = re.compile(r"^```(\S*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def has_excerpt(program, block):
    """Whether the block is a run of the program's lines, apart from their common indentation."""
    lines, count = program.read_text().splitlines(keepends=True), block.count("\n")
    return any(textwrap.dedent("".join(lines[i : i + count])) == block for i in range(len(lines)))


def prose(page):
    return BLOCK.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_code_is_an_excerpt_of_a_program(page):
    for language, block in BLOCK.findall(page.read_text()):
        if language in SUFFIXES:
            sources = [each for each in PROGRAMS if each.suffix == SUFFIXES[language]]
            assert any(has_excerpt(source, block) for source in sources), f"no example has\n{block}"


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)
def test_a_test_runs_each_example(example):
    name = f'EXAMPLES / "{example.stem}"' if example.suffix == ".cc" else f"examples/{example.name}"
    assert any(name in test.read_text() for test in ROOT.glob("tests/**/test_*.py"))


@each_page
def test_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


@each_page
def test_paths_of_the_project_exist(page):
    folders = "bench|docs|examples|schemas|src|tests|tools"
    for path in re.findall(rf"`((?:{folders})/[\w./*-]+)", prose(page)):
        assert any(ROOT.glob(path.rstrip("/"))), path


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\]\(docs/([\w-]+\.md)", PAGES[0].read_text()))
    assert listed == {page.name for page in PAGES[1:]}
