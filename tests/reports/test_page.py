import json

import pandas as pd
import pytest

import benchmarks
from reports.render import latex
from reports.tables import Table, markdown, spreadsheet_safe_csv
from tests.support import runs

HOSTILE = ["<img src=x onerror=alert(1)>", "=1+1", "$\\frac{$ & 50% _x", "日本語\x07"]
PLOTS = {"users", "differences", "examples", "other-methods", "classes", "confusions", "cost", "learning"}


def test_the_page_shows_verdict_tables_and_plots_offline_on_a_phone(cli, tmp_path, browser):
    run = runs.write(tmp_path / "run", runs.many(5), 40, classes=HOSTILE, prefix="=secret<b>")
    assert cli("report", run.folder)[0] == 0
    address, requests, errors = (run.folder / "report.html").as_uri(), [], []
    page = browser.new_page(viewport={"width": 380, "height": 800})
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: errors.append(message.text))
    page.goto(address)
    pictures = dict(page.evaluate("[...document.images].map(image => [image.id, image.naturalWidth])"))
    assert pictures.keys() == PLOTS and all(pictures.values())
    assert f"{100 * run.table['score'][0]:.1f}" in page.locator(".choice details tbody tr").first.text_content()
    assert "40 users" in page.inner_text(".verdict") and HOSTILE[0] in page.text_content("body")
    assert page.evaluate("document.documentElement.scrollWidth") <= 380
    assert page.evaluate("document.querySelector('.verdict').getBoundingClientRect().bottom") <= 667
    assert [url for url in requests if not url.startswith("data:")] == [address] and not errors
    passed_around = [run.folder / "report.html", *run.folder.glob("figures/*.csv"), *run.folder.glob("tables/*")]
    assert not [file for file in passed_around if "=secret" in file.read_text()]
    assert {file.name for file in run.folder.glob("figures/*")} == {
        f"{p}.{k}" for p in PLOTS for k in ("pdf", "png", "csv")
    }
    assert "'=1+1" in set(pd.read_csv(run.folder / "figures/classes.csv")["class"])


def test_users_are_named_only_if_asked_and_few_are_called_unreliable(cli, tmp_path):
    run = runs.write(tmp_path / "run", runs.many(2), 3, prefix="ann<b>")
    results = json.loads((run.folder / "results.json").read_text())
    results["failures"] = [{"name": "x", "error": "user 'ann<b>00001' failed in round 2: no"}]
    (run.folder / "results.json").write_text(json.dumps(results))
    cli("report", run.folder, "--out", "hidden.html"), cli("report", run.folder, "--out", "shown.html", "--show-users")
    hidden, shown = ((tmp_path / name).read_text() for name in ("hidden.html", "shown.html"))
    assert "ann&lt;b&gt;00002" in shown and "ann&lt;" not in hidden
    assert "With 3 users the interval is unreliable" in hidden


@pytest.mark.page
def test_a_run_of_one_user_or_of_no_finished_method_has_a_page(tweet_file):
    one = benchmarks.run(
        "sent140", data=tweet_file, users=1, methods=["user-majority", "fedavg"], options={"fedavg": {"rounds": 1}}
    )
    none = benchmarks.run(
        "sent140", data=tweet_file, methods=["zero-shot"], options={"zero-shot": {"model": "/absent"}}
    )
    assert "One user gives no interval" in (one.folder / "report.html").read_text()
    assert "No method finished" in (none.folder / "report.html").read_text()


def test_text_stays_text_in_a_spreadsheet_latex_and_markdown():
    frame = pd.DataFrame({"=a": ["=1+1", "plain"], "b": [-0.5, 1.0]})
    assert spreadsheet_safe_csv(frame, False) == "'=a,b\n'=1+1,-0.5\nplain,1.0\n"
    table = Table(["a"], [["[x] \\input{y} 5% a_b-c --"], ["<b>|[x](y)\n*z* a_b"]])
    assert latex.text(table.rows[0][0]) == r"{[}x{]} \textbackslash{}input\{y\} 5\% a\_b-c {-}{-}"
    assert r"| \<b\>\|[x]\(y) \*z\* a_b |" in markdown(table)
