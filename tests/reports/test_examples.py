"""Seen and unseen inputs, errors where lower is better, and the list of examples on the page."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import benchmarks
from benchmarks import Method, Needs, Outcome
from tests.support import reviews
from tests.support.tweets import in_letters

DIGITS = str.maketrans(in_letters("0123456789"), "0123456789")
MARKUP = "</script><img src=x onerror=\"document.title='run'\"><!-- & \u2028 {{ 7*7 }}"


def memorise(given):
    """Federated, and right only about texts that it was trained on."""
    given.access.federate(private=False)
    known = given.access._federation.train(range(len(given.access._federation)))
    labels = dict(zip(known.texts, known.labels, strict=True))
    return Outcome([labels.get(text, "no") for text in given.access.test_inputs().texts])


def read(given):
    """Local, and right about four texts in five."""
    numbers = [int(text.split()[1].translate(DIGITS)) for text in given.access.test_inputs().texts]
    return Outcome([["no", "yes"][(number + (number % 5 == 0)) % 2] for number in numbers])


MEMORISE = Method("memorise", "Memorises", {"text class"}, memorise)
READ = Method("read", "Reads", {"text class"}, read)
SLOW = Method(
    "slow",
    "Errs",
    {"text class"},
    lambda given: Outcome(["no"] * len(given.access.test_inputs())),
    needs=lambda options, kind: Needs(slow=True),
)
METHODS = [f"{__name__}:MEMORISE", f"{__name__}:READ"]


def frame(numbers, users):
    rows = [
        (f"id{n % users}", in_letters(f"text {number}"), ["no", "yes"][number % 2]) for n, number in enumerate(numbers)
    ]
    return pd.DataFrame(rows, columns=["user", "my text", "label"]).rename_axis("key")


@pytest.mark.page
def test_with_many_seen_inputs_the_unseen_decide(cli):
    shared = np.random.default_rng(0).integers(40, size=4200)
    frame(np.where(np.arange(4200) % 7 < 6, shared, 100 + np.arange(4200)), 40).to_csv("a.csv")
    flags = ["--text-column", "my text", "--methods", ",".join(METHODS)]
    out = " ".join(cli("run", "a.csv", *flags, "--out", "run")[1].split())
    run = benchmarks.Run("run")
    unseen = run.predictions.query("not seen").groupby(["method", "user"])["score"].mean().groupby("method").mean()
    assert run.table["user_mean"][0] > run.table["user_mean"][1] + 0.05
    assert (run.decision["decision"], run.decision["inputs"]) == ("local", "unseen")
    assert run.decision["difference"] == pytest.approx(unseen["memorise"] - unseen["read"])
    assert "--group-column 'my text'" in out and out.count("[95% CI]") == 1
    exported = pd.read_csv("run/tables/table1.csv").set_index("method")["user_mean"]
    assert exported.to_dict() == pytest.approx(unseen.to_dict())
    assert all(f"{100 * score:.1f} [" in out for score in unseen)
    assert "Seen and unseen inputs" in (page := (run.folder / "report.html").read_text()) and ">100.0 [" in page
    assert "those that were not seen in training" in cli("run", "a.csv", *flags[:2], "--methods", METHODS[1])[1]
    assert "seen" not in cli("run", "a.csv", *flags, "--group-column", "my text")[1]

    only_seen = benchmarks.run(frame(shared, 40), text_column="my text", methods=METHODS)
    assert (only_seen.decision["decision"], only_seen.decision["inputs"]) == ("undecided", "seen")


def test_a_slow_method_that_loses_takes_no_unseen_examples_from_the_decision():
    shared = np.random.default_rng(0).integers(40, size=4200)
    data = frame(np.where(np.arange(4200) % 7 < 6, shared, 100 + np.arange(4200)), 40)
    settings = {"text_column": "my text", "slow_test_budget": 40}
    plain, with_slow = (benchmarks.run(data, methods=METHODS + more, **settings) for more in ([], [f"{__name__}:SLOW"]))
    assert with_slow.results["methods"][2]["test_examples"] == 40
    assert with_slow.decision | {"interval": None} == plain.decision | {"interval": None}


@pytest.mark.page
def test_one_output_has_one_count_of_seen_inputs(cli):
    frame(np.random.default_rng(0).integers(2000, size=1200), 40).to_csv("a.csv")
    flags = ["--text-column", "my text", "--slow-test-budget", 120, "--out", "run"]
    cli("run", "a.csv", *flags, "--methods", ",".join([*METHODS, f"{__name__}:SLOW"]))
    page = Path("run/report.html").read_text()
    seen = benchmarks.Run("run").predictions.query("method == 'read'")["seen"].sum()
    assert re.findall(r'col" class="n">(\d+) seen', page) == [str(seen)]
    assert set(re.findall(r"(\d+) of \d+ test inputs also appear", page)) == {str(seen)}


def test_outside_label_sets_may_have_commas_and_no_unknown_label(cli):
    data = reviews.frame().assign(tags=lambda table: [["Food, drink", *tags] for tags in table["tags"]])
    run = benchmarks.run(data, methods=["majority"], out="run", **reviews.KINDS["multi-label"])
    right = run.predictions[["example", "label"]].rename(columns={"label": "prediction"})
    right.to_csv("right.csv", index=False)
    right.assign(prediction="type.fun").to_csv("wrong.csv", index=False)
    assert "100.0" in cli("report", "run", "--add", "mine=right.csv", "--out", "a.md")[1].partition("mine")[2][:40]
    assert "has the label 'type.fun'" in cli("report", "run", "--add", "mine=wrong.csv", "--out", "a.md")[2]


@pytest.mark.parametrize(
    "options", [{}, {"metric": "quadratic-kappa", "population": "fixed"}, reviews.KINDS["multi-label"]]
)
def test_the_better_method_wins_in_the_metrics_own_unit(tiny_encoder, options, cli):
    head = {"fed-ridge": {"model": tiny_encoder, "penalty": 0.01}}
    given = reviews.KINDS["ordinal"] | options
    run = benchmarks.run(reviews.frame(40), methods=["user-majority", "fed-ridge"], options=head, **given)
    local, federated = run.decision["scores"].values()
    assert run.decision["decision"] == "federate" and run.decision["difference"] == pytest.approx(
        abs(local - federated)
    )
    assert (federated < local) == (not options)
    if "metric" not in options:
        out = " ".join(cli("report", run.folder)[1].split())
        assert (f"{federated:.1%}" if options else f"{federated:.2f}. So federating lowers the error by") in out
        assert f"it must gain over {2 if options else 0.08}." in out


def test_of_two_wrong_ratings_the_nearer_is_the_better(tiny_encoder, cli, browser):
    options = {"fed-ridge": {"model": tiny_encoder, "penalty": 0.01}}
    settings = {"methods": ["user-majority", "fed-ridge"], "options": options, **reviews.KINDS["ordinal"]}
    run = benchmarks.run(reviews.frame(12), **settings)
    errors = run.predictions.pivot(index="example", columns="method", values="score").round(9)
    cli("report", run.folder, "--examples")
    page, nearer = browser.new_page(), (errors["fed-ridge"] < errors["user-majority"]).sum()
    page.goto((run.folder / "report.html").absolute().as_uri())
    page.get_by_label("Show").select_option("the second is better")
    assert page.get_by_role("status").inner_text() == f"{nearer} examples"


def test_the_page_lists_50000_disagreements_as_text_and_only_if_asked(cli, browser):
    # The two methods disagree on the odd numbers that 5 does not divide.
    rows = frame([10 * (n // 4) + [1, 3, 7, 9][n % 4] for n in range(50_000)] + [2, 4] * 10, 20)
    rows["my text"] += np.where(rows.index == 777, f" {MARKUP}", "")
    rows.assign(split=["test"] * 50_000 + ["train"] * 20).to_parquet("a.parquet", index=True)
    run = benchmarks.run("a.parquet", text_column="my text", id_column="key", test_budget="all", methods=METHODS)
    assert cli("report", run.folder, "--examples")[0] == 0
    page, problems = browser.new_page(viewport={"width": 380, "height": 800}), []
    page.on("console", lambda message: problems.append(message.text))
    page.on("request", lambda request: problems.extend([] if request.url[:5] in ("data:", "file:") else [request.url]))
    page.goto((run.folder / "report.html").absolute().as_uri())
    status, items = page.get_by_role("status"), page.locator(".example-list li")
    assert "This page contains users' texts" in page.inner_text("body") and "id1" not in page.inner_text("body")
    assert (status.inner_text(), items.count()) == ("50,000 examples", 50)
    page.get_by_role("button", name="Show more").click()
    assert items.count() == 100
    page.get_by_label("Search").fill("ONERROR script")
    assert status.inner_text() == "1 example" and MARKUP in items.locator(".text").text_content()
    assert "777" not in items.inner_text() and "read: yes \u2713" in items.inner_text()
    assert page.locator(".example-list img").count() == 0 and page.title() != "run" and not problems
    assert page.evaluate("document.documentElement.scrollWidth") <= 380
    page.get_by_label("Show").select_option("the second is better")
    assert status.inner_text() == "0 examples"

    page.goto("about:blank")
    page.go_back()
    is_reset = page.get_by_label("Search").input_value() == ""
    assert status.inner_text() == ("50,000 examples" if is_reset else "0 examples")
    page.get_by_label("Show").select_option("all disagreements")
    page.get_by_label("Search").fill("Pseudonym 1")  # and not 10 to 19
    assert status.inner_text() == "2,500 examples"
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert items.count() == 2500

    assert cli("report", run.folder)[0] == 0
    assert not [file for file in run.folder.rglob("*.*") if b"onerror" in file.read_bytes()]
