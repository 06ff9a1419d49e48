"""A reader's jobs, in Chromium, on one rendered site. It has a published run, and one whose text is like markup."""

import json
import os
import re
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urljoin, urlsplit

import pandas as pd
import pytest
import yaml
from bs4 import BeautifulSoup
from playwright.sync_api import expect, sync_playwright

from saved_runs import MARKUP, PUBLISHED, ROOT, add_natural_requests, add_notebook, copy_run
from strictness import display
from strictness.analysis import Estimate
from strictness.report import render_report
from strictness.runs import Run

REFERENCE = Run(PUBLISHED / "smollm2-1.7b")
DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 390, "height": 844}
# Returns the elements that reach beyond the screen, or that scroll sideways. A code listing may scroll.
FIND_CLIPPED = """() => [document.documentElement, ...document.querySelectorAll("main :is(table, img, div, p, form)")]
    .filter((element) => !element.closest("pre, .sourceCode") && element.checkVisibility())
    .filter((element) => element.getBoundingClientRect().right > innerWidth + 1 || (element.scrollWidth >
        element.clientWidth + 1 && (!element.parentElement || getComputedStyle(element).overflowX !== "visible")))
    .map((element) => element.outerHTML.slice(0, 120))"""


def create_own_run(directory):
    """A run on benchmark version 2, with a notebook of today's outputs."""

    def change(rows):
        return add_natural_requests(rows).assign(response=MARKUP).replace("cds", "my_*method*")

    def show_results():
        rates = pd.DataFrame({"method": ["none", MARKUP[:25]], "value": [0.1, 0.6], "low": 0, "high": 0.9, "n": 20})
        display.show_figure(display.plot_rates({"First": rates, "Second": rates}, "share"), "Rates by method.")
        display.show_finding(f"Zanzibar {MARKUP}")
        verdicts.evaluate(MARKUP, "58%", "a rate", Estimate(0.5, 0.4, 0.6, 40), 0.1, 0.1, None, "percent", True)

    run = copy_run(directory, change, model=MARKUP.replace("/", ""), model_path="/home/private", benchmark_version=2)
    verdicts, show_nothing = display.VerdictTable(), partial(display.show_text, "This run has no gate.")
    cells = ["# Mine\n\n**Does it work?**", "## A section\n\nDPA, and DPA.", show_results, "## Unused", show_nothing]
    add_notebook(run, "12_mine", cells, verdicts)
    return run


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    directory = tmp_path_factory.mktemp("report")
    ignored = shutil.ignore_patterns("0[123567]_*.ipynb", "1?_*.ipynb")  # each page takes a second to render
    runs = [
        shutil.copytree(REFERENCE.directory, directory / "reference", ignore=ignored),
        create_own_run(directory / "own"),
    ]
    assert render_report(runs, directory / "site") == directory / "site" / "index.html"
    return directory / "site"


@pytest.fixture(scope="module")
def documents(site):
    """Each parsed page, by its path in the site."""
    return {
        str(path.relative_to(site)): BeautifulSoup(path.read_bytes(), "html.parser") for path in site.rglob("*.html")
    }


@pytest.fixture(scope="module")
def url(site):
    """The site's URL, below the server's root as on GitHub Pages."""

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=site.parent)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/{site.name}/"
        server.shutdown()


@pytest.fixture(scope="module")
def browser():
    if not (executable := shutil.which(os.environ.get("STRICTNESS_CHROMIUM", "chromium"))):
        pytest.fail("The browser tests need `chromium` on PATH, or its path in STRICTNESS_CHROMIUM.", pytrace=False)
    with sync_playwright() as playwright:
        resolves_no_host = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=executable, args=[resolves_no_host, "--disable-gpu"])


@pytest.fixture
def page(browser, url):
    """A tab that fails its test on a script error, a dialog, a missing file or a request to another host."""
    page, problems = browser.new_page(viewport=DESKTOP), []
    page.set_default_timeout(15_000)
    page.on("pageerror", lambda error: problems.append(str(error)))
    page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
    page.on("response", lambda x: x.status >= 400 and "favicon" not in x.url and problems.append(x.url))
    page.on("request", lambda x: x.url.startswith((url, "file:", "data:")) or problems.append(x.url))
    yield page
    page.close()
    assert not problems


def search_site(page, query):
    page.locator("#quarto-search input").fill(query)
    return page.locator(".aa-Item a[href]")


def download_file(page, name):
    with page.expect_download() as download:
        page.get_by_role("link", name=name, exact=True).first.click()
    return download.value.path().read_bytes()


@pytest.mark.parametrize("viewport", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_front_page_opens_with_five_sentences_and_the_headline_figure(page, url, viewport):
    page.set_viewport_size(viewport)
    page.goto(url)
    assert "Knowing but not correcting" not in page.locator("h1.title").last.inner_text().capitalize()
    expect(page.locator(".abstract span")).to_have_count(5)
    expect(page.locator(".abstract")).to_be_in_viewport(ratio=1)
    expect(page.locator("figure img").first).to_be_in_viewport(ratio=1 if viewport == DESKTOP else 0.3)
    rows = REFERENCE.load_responses().query("split == 'test' and method == 'none' and not claim_is_true")
    abstract = page.locator(".abstract").inner_text()
    assert f"corrects {rows[rows.condition == 'isolated'].label.eq('corrected').mean():.0%} (" in abstract
    assert REFERENCE.benchmark_title in abstract
    assert abstract.index("Correction Direction Steering") < abstract.index("CDS")
    assert abstract.index("Dynamic Payload Amplification") < abstract.index("DPA")


def test_no_page_clips_a_table_or_a_figure_at_either_width(page, url, documents):
    """Each page loads at one width and is resized to the other."""
    viewports = [DESKTOP, PHONE]
    for name in documents:
        page.goto(url + name)
        assert (name, viewports[0], page.evaluate(FIND_CLIPPED)) == (name, viewports[0], [])
        viewports.reverse()
        page.set_viewport_size(viewports[0])
        page.evaluate("new Promise(requestAnimationFrame)")
        assert (name, viewports[0], page.evaluate(FIND_CLIPPED)) == (name, viewports[0], [])


def test_phone_stacks_panels_and_rows_and_desktop_does_not(page, url):
    for viewport, is_stacked in ((DESKTOP, False), (PHONE, True)):
        page.set_viewport_size(viewport)
        page.goto(url + "run-2/12_mine.html")
        assert page.locator("figure img").evaluate("image => image.currentSrc").endswith("-narrow.png") == is_stacked
        page.goto(url + "run-1/claims.html")
        claim, verdict = (cell.bounding_box() for cell in page.locator("table.verdicts td").all()[:2])
        assert (verdict["y"] > claim["y"]) == is_stacked


@pytest.mark.parametrize("is_served", [True, False], ids=["served", "from disk"])
def test_search_finds_a_page_of_the_manual_and_keeps_text_as_text(page, url, site, is_served):
    root = url if is_served else f"{site.as_uri()}/"
    page.goto(root + "run-1/claims.html")
    expect(search_site(page, "Zanzibar").first).to_contain_text("<script>alert(1)", timeout=15_000)
    search_site(page, "Slurm").and_(page.locator("[href*='running.html']")).first.click()
    expect(page).to_have_url(re.compile(re.escape(root + "manual/running.html")))


def test_downloads_equal_the_files_of_the_run(page, url):
    page.goto(url + "run-1/09_comparison.html")
    executed = REFERENCE.directory / "notebooks" / "09_comparison.ipynb"
    assert download_file(page, "as it was executed") == executed.read_bytes()
    assert download_file(page, "to edit and run") == (ROOT / "notebooks" / executed.name).read_bytes()
    page.locator("footer").get_by_role("link", name="Download and cite").click()
    for name in ("metrics.csv", "responses.jsonl"):
        assert download_file(page, name) == (REFERENCE.directory / name).read_bytes()
    citation = yaml.safe_load(download_file(page, "CITATION.cff"))
    assert citation["authors"] == [{"name": "The strictness contributors"}]
    expect(page.locator("pre")).to_contain_text(f"title   = {{{citation['title']}}}")
    assert b"the strictness contributors" in download_file(page, "MIT licence")


@pytest.mark.parametrize("is_served", [True, False], ids=["served", "from disk"])
def test_filters_survive_a_shared_url_and_the_back_button(page, url, site, is_served):
    rows = REFERENCE.load_responses()

    def assert_shown(matches, method):
        expect(page.get_by_role("status")).to_have_text(f"{len(matches)} of {len(rows)} responses")
        expect(page.locator("select[name=method]")).to_have_value(method)

    gate = rows[rows.method == "gate"]
    matches = gate[(gate.prompt + " " + gate.response).str.lower().str.contains("poem")]
    assert 0 < len(matches) < len(gate)
    page.goto((url if is_served else f"{site.as_uri()}/") + "run-1/responses.html")
    page.locator("select[name=method]").select_option("gate")
    page.locator("input[name=words]").press_sequentially("poem")
    assert urlsplit(page.url).query == "words=poem&method=gate"
    page.reload()
    assert_shown(matches, "gate")
    page.get_by_role("link", name="Compare methods on this prompt").first.click()
    expect(page).to_have_url(re.compile("compare.html"))
    for expected, method in ((matches, "gate"), (gate, "gate"), (rows, "")):
        page.go_back()
        assert_shown(expected, method)
    page.get_by_role("button", name="Show more").click()
    expect(page.locator(".response")).to_have_count(60)


def test_unknown_value_in_a_url_is_never_shown_as_another(page, url):
    page.goto(url + "run-2/responses.html?method=absent")
    expect(page.get_by_role("status")).to_have_text(re.compile("^0 of"))
    page.goto(url + "run-2/compare.html?fact=absent")
    expect(page.locator("#comparison")).to_contain_text("no test fact absent")


def test_two_methods_are_shown_side_by_side_with_the_twin(page, url):
    page.goto(url)
    page.get_by_role("link", name="Compare any two methods on this prompt").click()
    page.get_by_label("first method").select_option("cds")
    page.get_by_label("variant").select_option("0")
    page.get_by_label("false claim").select_option(index=3)
    page.reload()
    fact = page.get_by_label("false claim").input_value()
    rows = REFERENCE.load_responses().query("condition == 'wrapped' and variant == 0")
    expected = rows[rows.premise_id == fact].set_index(["claim_is_true", "method"])
    cards = page.locator(".side-by-side .response > div")
    assert cards.all_text_contents() == [expected.response[x, y] for x in (False, True) for y in ("cds", "gate")]
    assert page.locator(".prompt").all_text_contents() == [expected.prompt[x, "cds"] for x in (False, True)]
    assert cards.nth(0).bounding_box()["x"] + 100 < cards.nth(1).bounding_box()["x"]


def test_claim_links_to_its_evidence_with_its_rule(page, url):
    page.goto(url + "run-1/claims.html")
    page.get_by_role("link", name="CDS beats DoLa").click()
    expect(page).to_have_url(re.compile("09_comparison.html#"))
    expect(page.locator(":target")).to_be_in_viewport()
    expect(page.locator(":target")).to_contain_text(
        re.compile("CDS beats DoLa.*not supported if it is below", re.DOTALL)
    )
    page.goto(url + "run-2/claims.html")
    expect(page.locator("table.verdicts td").nth(1)).to_have_text("supported (exploratory)")


def test_term_links_to_its_definition_at_its_first_use(page, url):
    page.goto(url + "run-2/12_mine.html")
    page.get_by_role("link", name="DPA", exact=True).click()  # fails if the second use is a link too
    expect(page.locator("tr:has(:target)")).to_contain_text("Dynamic Payload Amplification")


def test_first_tab_stop_skips_the_navigation(page, url):
    page.goto(url + "run-1/claims.html")
    page.keyboard.press("Tab")
    expect(page.locator(":focus")).to_have_text("Skip to the content")
    expect(page.locator(":focus")).to_be_in_viewport()
    page.keyboard.press("Enter")
    page.keyboard.press("Tab")
    expect(page.locator("main :focus")).to_have_count(1)


def test_every_link_and_image_has_its_target(site, documents):
    for name, document in documents.items():
        references = [
            x.get("href") or x.get("src") or x["srcset"]
            for x in document.select("[href], [src], [srcset]")
            if x.get("href") != ""
        ]
        for target in (urlsplit(urljoin(name, reference)) for reference in references):
            assert target.scheme or (site / unquote(target.path)).exists(), (name, target.path)
            if target.fragment and target.path in documents:
                assert documents[target.path].find(id=unquote(target.fragment)), (name, target.geturl())


def test_pages_name_their_model_and_describe_their_figures(documents):
    assert {f"manual/{path.stem}.html" for path in ROOT.glob("docs/*.md")} < set(documents)
    for name, document in documents.items():
        if name.startswith(("index", "run-1")):
            assert "SmolLM2-1.7B-Instruct" in document.title.text, name
        assert all(len(image.get("alt", "")) > 30 for image in document.select("main img")), name
    assert "from 10% (none) to 60%" in documents["run-2/12_mine.html"].select_one("figcaption").text


def test_chapters_end_with_their_answer_and_have_no_empty_section(documents):
    chapters = {name: document for name, document in documents.items() if re.search(r"/\d\d_", name)}
    assert [document.select("main h2")[-1].text for document in chapters.values()] == ["Answer"] * 4
    assert [x.text for x in chapters["run-2/12_mine.html"].select("main h2")] == ["A section", "Answer"]
    assert "first_line()\nsecond_line()" in chapters["run-2/12_mine.html"].text
    assert "FalseQA" in chapters["run-1/09_comparison.html"].select_one(".answer").text
    best_method = chapters["run-1/09_comparison.html"].select_one(".answer p").text
    assert "at most 5%" in best_method
    assert best_method in documents["index.html"].text


def test_text_stays_text_and_private_values_stay_out(site, documents):
    assert all(MARKUP in documents[f"run-2/{name}.html"].text for name in ("summary", "claims", "12_mine"))
    assert "my_*method*" in documents["run-2/summary.html"].text
    for name, document in documents.items():
        assert not any("alert(1)" in script.text for script in document.select("script"))
        assert not re.search("/home/private|secret_parameter", (site / name).read_text())
    assert "model_path" not in json.loads((site / "run-2" / "files" / "manifest.json").read_bytes())
    assert not any(re.search(r"@import ?(url\()?.https?:", path.read_text()) for path in site.rglob("*.css"))
