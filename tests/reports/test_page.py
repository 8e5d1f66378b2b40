import shutil

import pandas as pd
import pytest

import benchmarks
from reports.plots.plot import spreadsheet_safe_csv


def test_the_page_shows_table_and_plots_offline(tweet_file):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium on PATH")
    hostile = tweet_file.rename(tweet_file.with_name("<img src=x onerror=alert(1)>.csv"))
    run = benchmarks.run("sent140", data=hostile, methods=["majority", "fedavg"], options={"fedavg": {"rounds": 3}})
    address, requests, errors = (run.folder / "report.html").resolve().as_uri(), [], []
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=["--host-resolver-rules=MAP * ~NOTFOUND"])
        page = browser.new_page(viewport={"width": 380, "height": 800})
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: errors.append(message.text))
        page.goto(address)
        pictures = dict(page.evaluate("[...document.images].map(image => [image.id, image.naturalWidth])"))
        assert {"users", "learning"} <= pictures.keys() and all(pictures.values())
        assert f"{100 * run.table['score'][0]:.1f}" in page.locator(".results tbody tr").first.inner_text()
        assert hostile.name in page.inner_text("body") and "user00" not in page.content()
        assert page.evaluate("document.documentElement.scrollWidth") <= 380
    assert [url for url in requests if not url.startswith("data:")] == [address] and not errors


def test_text_stays_text_in_a_spreadsheet():
    table = pd.DataFrame({"=a": ["=1+1", "plain"], "b": [-0.5, 1.0]})
    assert spreadsheet_safe_csv(table, False) == "'=a,b\n'=1+1,-0.5\nplain,1.0\n"
