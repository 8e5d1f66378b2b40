"""The manual agrees with the code, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

from benchmarks import catalog
from silo_core.privacy import Privacy
from tests.manual import options_page
from tests.support.command_line import commands

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
MANUAL = [page for page in ROOT.glob("docs/*.md") if page.name != "options.md"]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_option_reference_is_up_to_date():
    is_current = options_page.PAGE.read_text(encoding="utf-8") == options_page.render()
    assert is_current, f"docs/options.md is out of date. Rewrite it with `{options_page.COMMAND}`."


def test_the_option_reference_leaves_nothing_out():
    page = options_page.render()
    for name, command in commands().items():
        assert f"### `{name}`" in page
        for action in command.arguments:
            assert action.help, f"{action.dest} of `{name}` has no help"
            assert all(flag in page for flag in action.option_strings)
    for method in catalog.methods().values():
        for name, field in method.options.model_fields.items():
            assert field.description and f"| `{name}` |" in page, f"{name} of {method.name}"


def test_the_privacy_page_has_every_level():
    page = prose(ROOT / "docs/privacy.md")
    assert [level for level in Privacy if f"| `{level}` |" not in page] == []


def test_every_flag_that_the_manual_names_exists():
    flags = {flag for command in commands().values() for action in command.arguments for flag in action.option_strings}
    for page in MANUAL:
        named = re.findall(r"(?:`|^silobench .*? )(--[a-z-]+)", page.read_text(encoding="utf-8"), re.MULTILINE)
        assert set(named) <= flags | {"--help"}, page.name


def test_the_readme_is_short_and_starts_with_the_two_commands():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    first_screen = "\n".join(readme.splitlines()[:25])
    assert len(readme.split()) <= 800
    assert "silobench run sent140" in first_screen and "silobench run tickets.csv" in first_screen


def test_the_manual_is_short():
    words = {page.name: len(page.read_text(encoding="utf-8").split()) for page in MANUAL}
    assert sum(words.values()) <= 22_000, words


def test_the_readme_links_to_every_page():
    readme = prose(ROOT / "README.md")
    names = [page.relative_to(ROOT).as_posix() for page in ROOT.glob("docs/*.md")]
    assert [name for name in names if f"]({name})" not in readme] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link
