"""The manual's examples run, its links resolve, and the generated reference is current."""

import inspect
import re
import shlex
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

import mcdm_bc
from docs import write_commands, write_python
from docs.run_examples import FENCE, list_examples, run_examples
from mcdm_bc.cli import cli
from mcdm_bc.config import TOP_LEVEL_KEYS, VALIDATION_KEYS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
ALL_PAGES = [*PAGES, ROOT / "CHANGELOG.md", *sorted(ROOT.glob("examples/**/*.md"))]
TUTORIAL = ROOT / "docs" / "tutorial.md"


def get_relative_path(page):
    return str(page.relative_to(ROOT))


def list_anchors(page):
    headings = re.findall(
        r"^#+ (.*)", FENCE.sub("", page.read_text(encoding="utf-8")), re.MULTILINE
    )
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def extract_words(text):
    """Return the long words of `text`. Numbers and model names may differ between machines."""
    return " ".join(re.findall(r"[a-z]{4,}", text))


@pytest.mark.slow
def test_tutorial_runs_in_an_empty_directory_and_prints_the_documented_output(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    actual_words = extract_words("".join(run_examples(TUTORIAL)))
    blocks = FENCE.findall(TUTORIAL.read_text(encoding="utf-8"))
    expected_lines = "".join(code for language, code in blocks if language == "text").splitlines()
    assert expected_lines
    assert [line for line in expected_lines if extract_words(line) not in actual_words] == []


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if list_examples(page) and page != TUTORIAL],
    ids=get_relative_path,
)
def test_the_examples_run(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    assert any(list(run_examples(page)))


@pytest.mark.slow
def test_reviewers_guide_runs_on_seer(public_data, tmp_path, monkeypatch, mcdm):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    shutil.copy(public_data / "seer.csv", tmp_path)
    monkeypatch.chdir(tmp_path)
    page, stdout = (ROOT / "docs/guides/answer-reviewers.md").read_text(encoding="utf-8"), ""
    for line in re.findall(r"^\$ mcdm-bc (.*)", page, re.MULTILINE):
        result = mcdm(*shlex.split(line))
        assert result.exit_code == 0, f"{line}\n{result.stderr}"
        stdout += result.stdout
    assert "Check passed" in stdout
    estimates = mcdm_bc.explain("runs/seer").subgroups.loc["Race", "Black"]["estimate"]
    assert estimates["lr@no-race", "oe_ratio"] > 1.3 > 1.1 > estimates["lr@all", "oe_ratio"]


@pytest.mark.parametrize("page", ALL_PAGES, ids=get_relative_path)
def test_links_resolve(page):
    text = FENCE.sub("", page.read_text(encoding="utf-8"))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in list_anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page for page in map(get_relative_path, PAGES[1:]) if f"({page})" not in readme] == []


@pytest.mark.parametrize("writer", [write_commands, write_python])
def test_the_reference_is_current(writer):
    assert writer.PAGE.read_text(encoding="utf-8") == writer.render_page(), "make docs"


def test_every_function_is_in_the_reference_with_an_example():
    exported = {name for name in mcdm_bc.__all__ if inspect.isfunction(getattr(mcdm_bc, name))}
    assert exported == set(write_python.FUNCTIONS)
    assert all("Example:" in getattr(mcdm_bc, name).__doc__ for name in exported)


def test_every_command_shows_an_example():
    assert [
        path for path, text in write_commands.get_help_texts().items() if "Example" not in text
    ] == []


def test_every_key_of_a_study_is_documented():
    page = (ROOT / "docs/reference/studies.md").read_text(encoding="utf-8")
    keys = TOP_LEVEL_KEYS + VALIDATION_KEYS
    assert [key for key in keys if not re.search(rf"[`\[]{key}\b", page)] == []


def test_shell_completion_lists_commands():
    environment = {
        "_MCDM_BC_COMPLETE": "bash_complete",
        "COMP_WORDS": "mcdm-bc ra",
        "COMP_CWORD": "1",
    }
    assert CliRunner().invoke(cli, prog_name="mcdm-bc", env=environment).stdout == "plain,rank\n"
