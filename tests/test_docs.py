"""The manual: its examples run and show their real output, and its links lead somewhere."""

import re
import runpy
import shutil
import subprocess
import sys
from urllib.parse import unquote, urlsplit

import pages
import pytest
from pages import ROOT

import montecert as mc

PAGES = ["README.md", "examples/README.md", *sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md"))]
QUICK = {"README.md", "docs/tutorial.md"}


def run(page, folder):
    shutil.copytree(ROOT / "examples", folder / "examples")
    command = [sys.executable, "-W", "error", pages.__file__, page]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def anchors(page):
    """The anchors that GitHub gives a page's headings."""
    tokens = pages.tokens(page)
    headings = [tokens[place + 1] for place, token in enumerate(tokens) if token.type == "heading_open"]
    texts = ["".join(part.content for part in heading.children) for heading in headings]
    return {re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-") for text in texts}


def inline(page, kind):
    return [part for token in pages.tokens(ROOT / page) for part in token.children or [] if part.type == kind]


def links(page):
    addresses = [urlsplit(part.attrs["href"]) for part in inline(page, "link_open")]
    return [(address.path, unquote(address.fragment)) for address in addresses if not address.scheme]


@pytest.mark.parametrize(
    "page", [pytest.param(page, marks=[] if page in QUICK else pytest.mark.slow) for page in PAGES]
)
def test_the_examples_run_and_show_their_output(page, tmp_path):
    done = run(ROOT / page, tmp_path)
    if done.returncode:
        pytest.fail(done.stderr, pytrace=False)


@pytest.mark.parametrize("page", PAGES)
def test_links_and_anchors_resolve(page):
    for path, anchor in links(page):
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    assert set(PAGES) - {path for path, _ in links("README.md")} == {"README.md"}


@pytest.mark.parametrize("page", PAGES)
def test_make_targets_exist(page):
    rules = re.findall(r"^([\w -]+):(?!=)", (ROOT / "Makefile").read_text(), re.MULTILINE)
    blocks = [token for token in pages.tokens(ROOT / page) if token.type == "fence"]
    code = "\n".join(token.content for token in [*blocks, *inline(page, "code_inline")])
    assert set(re.findall(r"^(?:\$ )?make ([\w-]+)", code, re.MULTILINE)) <= set(" ".join(rules).split())
    for script in re.findall(r"\bSCRIPT=([a-z_/]+)", code):
        assert (ROOT / "benchmarks" / f"{script}.py").exists()


def test_the_references_are_current():
    for path, text in runpy.run_path(ROOT / "docs" / "reference.py")["pages"]().items():
        assert path.read_text() == text, "Run `make docs`."


@pytest.mark.slow
@pytest.mark.parametrize("groups", range(5))
def test_the_table_of_provable_formulas_is_true(groups, election):
    terms = ["", "+ (1|party)", "+ (1|party) + (1|education)", "+ (age|party)", "+ (age||party) + (1|education)"]
    outcomes = {"bernoulli": "vote", "binomial": "p(news, week)", "gamma": "income", "beta": "share"}
    table = election.assign(week=7, share=election["income"] / 25)[::8]
    text = (ROOT / "docs" / "provable.md").read_text()
    rows = re.findall(r"^\| ([a-z, -]+) \|((?: (?:proved|MCMC) \|){4})$", text, re.MULTILINE)
    claims = {family: cells.split()[::2][min(groups, 3)] for names, cells in rows for family in names.split(", ")}
    assert len(claims) == 10
    for family, claim in claims.items():
        formula = f"{outcomes.get(family, 'news')} ~ age {terms[groups]}"
        try:
            found = mc.fit(formula, table, family=family, method="exact", draws=200, seed=1).grade
        except mc.NoExactRouteError:
            found = "MCMC"
        assert found == claim, family


def test_every_member_of_a_posterior_is_described(election_path):
    described = re.findall(r"\w+", " ".join(part.content for part in inline("docs/results.md", "code_inline")))
    members = {name for name in dir(mc.fit("news ~ age", election_path, seed=1)) if not name.startswith("_")}
    assert members <= set(described)


@pytest.mark.parametrize(
    ("block", "passes"),
    [
        ("```console\n$ echo 'a  0.1234 in 3 s'\na 0.123 in 0.5 s\n```", True),
        ("```console\n$ echo a 0.126\na 0.123\n```", False),
        ("```console\n$ echo 945 rows\n944 rows\n```", False),
        ("```console\n$ echo assumed\nproved\n```", False),
        ("```console\n$ seq 4\n1\n...\n4\n```", True),
        ("```console\n$ seq 4\n1\n2\n```", False),
        ("```console\n$ exit 1\n...\n```", False),
        ("```sh\npip install nothing\nmake nothing\n```", True),
        ("```sh\nmake nothing\nfalse\n```", False),
        ("```bash\ntrue\n```", False),
        ("```python\nx = 1\n```\n```python\nprint(x / 3)  # 0.333; not 0.5\n```\n```text\n0.33\n```", True),
        ("```python\n1 / 4  # 0.333\n```", False),
        ("```python\nprint(1 > 2)  # True\n```", False),
        ("```python\nprint(2)\n```\n\n```text\n3\n```", False),
    ],
)
def test_a_stale_page_fails(block, passes, tmp_path):
    page = tmp_path / "page.md"
    page.write_text(block + "\n")
    assert (pages.run(page) == []) == passes
