import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
from fastapi.testclient import TestClient

from benchmarks import Guard
from inference_guard.dashboard.server import application, changes
from inference_guard.serving import MAX_BYTES
from tests.inference_guard.test_rewriting import Scripted
from tests.support import guards

pytestmark = pytest.mark.xdist_group("dashboard")
TEXT = '😀👩‍🔬 <img src=x onerror="document.title=1"> & I was a nurse in the day'


@pytest.fixture(scope="module")
def address(tiny_guard):
    with guards.server("serve", "--model", tiny_guard) as address:
        yield address


@pytest.fixture
def client():
    with requests.Session() as client:
        client.trust_env = False
        yield client


def test_type_see_rewrite_compare_and_copy(address, browser):
    from playwright.sync_api import expect

    expect.set_options(timeout=60_000)
    page = browser.new_page(permissions=["clipboard-read", "clipboard-write"], viewport={"width": 380, "height": 800})
    asked, errors = [], []
    page.on("request", lambda request: asked.append(request.url))
    page.on("console", lambda message: errors.append(message.text))
    page.goto(address)
    page.fill("#text", TEXT)
    expect(page.locator("#original .band")).to_contain_text("HIGH")
    assert page.locator("#original mark").all_text_contents() == ["nurse"]
    assert page.text_content("#original .marked") == TEXT and page.locator("#original progress").count() == 4
    page.click("#rewrite")
    expect(page.locator("#result .band")).to_contain_text("LOW")
    page.click("#copy")
    expect(page.locator("#status")).to_have_text("Copied.")
    assert page.evaluate("navigator.clipboard.readText()") == TEXT.replace("nurse", "[OCCUPATION_1]")
    assert page.locator("img").count() == 0 and page.evaluate("document.documentElement.scrollWidth") <= 380
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(22, 22, 22)")
    assert not errors and all(url.startswith(address) for url in asked)
    page.fill("#text", "我是一名护士")
    expect(page.locator("#status")).to_contain_text("English")
    assert page.is_hidden("#original") and page.is_hidden("#result") and page.is_hidden("#retry")


@pytest.fixture
def page(address, browser):
    """The page at a phone's width. What a test leaves on it must fit a laptop's too."""
    from playwright.sync_api import expect

    expect.set_options(timeout=60_000)
    with browser.new_context(viewport={"width": 380, "height": 800}) as context:
        page, errors = context.new_page(), []
        page.on("pageerror", errors.append)
        page.goto(address)
        yield page
        for width in (380, 1100):
            page.set_viewport_size({"width": width, "height": 800})
            assert not errors and page.evaluate("document.documentElement.scrollWidth") <= width


def test_a_rewrite_is_edited_scored_and_kept_by_this_tab_alone(page, address):
    from playwright.sync_api import expect

    page.fill("#text", "I was a nurse in the day")
    expect(page.locator("#original .explanation")).to_have_text(
        "A reader can probably tell your occupation from “nurse”."
    )
    page.click("#rewrite")
    expect(page.locator("#result ins")).to_have_text("[OCCUPATION_1]")
    assert page.text_content("#result del") == "nurse" and page.text_content("#how") == "With placeholders"
    page.fill("#edited", "I was in Leeds <b>")
    expect(page.locator("#result .explanation")).to_contain_text("your location from “Leeds")
    assert page.text_content("#how") == "As you edited it" and page.locator("#result b").count() == 0
    page.reload()
    expect(page.locator("#result .band")).to_contain_text("location")
    assert (page.input_value("#text"), page.input_value("#edited")) == (
        "I was a nurse in the day",
        "I was in Leeds <b>",
    )
    other = page.context.new_page()
    other.goto(address)
    assert other.input_value("#text") == "" and other.evaluate("localStorage.length + document.cookie.length") == 0


def test_a_conversation_shows_the_risk_so_far(page):
    from playwright.sync_api import expect

    for turn in ("We had some tea", "I was in Leeds", "The day was good " + "x" * 150):
        page.fill("#text", turn)
        page.click("#add")
    expect(page.locator("#turns small").last).to_contain_text(re.compile("alone LOW .*so far HIGH"))
    assert "so far LOW" in page.text_content("#turns small") and page.input_value("#text") == ""
    page.reload()
    expect(page.locator("#conversation .band")).to_contain_text(re.compile("Risk so far: HIGH .*location"))
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
    page.click("#clear")
    expect(page.locator("#conversation")).to_be_hidden()


def test_nothing_that_was_typed_is_lost(page):
    from playwright.sync_api import expect

    page.fill("#text", "I was a nurse in Leeds")
    expect(page.locator("#original .explanation")).to_contain_text(re.compile("location from .*occupation from"))
    expect(page.locator("#original .unchecked")).to_contain_text("Not checked: names")
    page.click("#rewrite")
    expect(page.locator("#reason")).to_contain_text("The answer may suffer")
    page.fill("#edited", "My own words")
    page.press("#text", "End")
    page.press("#text", "!")
    expect(page.locator("#outdated")).to_be_visible()
    assert page.input_value("#edited") == "My own words"
    page.click("#rewrite")
    expect(page.locator("#edited")).to_have_value(re.compile("!$"))
    page.click("#undo")
    expect(page.locator("#edited")).to_have_value("My own words")
    page.click("#add-edited")
    page.click("#clear")
    page.reload()
    page.click("#undo")
    page.click("#undo")
    assert (page.text_content("#turns p"), page.input_value("#text")) == ("My own words", "I was a nurse in Leeds!")


def test_a_long_conversation_keeps_its_scores_and_a_turn_can_be_removed(address, browser):
    from playwright.sync_api import expect

    expect.set_options(timeout=60_000)
    page, scanned = browser.new_page(), []
    page.on("request", lambda request: request.url.endswith("/scan") and scanned.append(request.post_data))
    turns = ["I was in Leeds", "我是一名护士", *(f"{'We had some tea. ' * 2000}{n}" for n in range(4))]
    page.add_init_script(f"sessionStorage.setItem('guard', {json.dumps(json.dumps({'turns': turns}))})")
    page.goto(address)
    expect(page.locator("#turns small").last).to_contain_text(re.compile("alone LOW .*so far HIGH"))
    assert "Not counted" in page.locator("#turns small").nth(1).text_content()
    page.locator("#turns button").first.click()
    expect(page.locator("#conversation .band")).to_contain_text("LOW")
    assert page.locator("#turns li").count() == 5 and len(scanned) == 6


def test_scoring_goes_on_during_a_rewrite(tiny_guard):
    has_started, may_end = threading.Event(), threading.Event()

    class Slow(Scripted):
        def candidates(self, passages):
            has_started.set()
            assert may_end.wait(30)
            return super().candidates(passages)

    local = TestClient(application(Guard(tiny_guard), Slow(), 80), "http://127.0.0.1")
    with ThreadPoolExecutor() as pool:
        rewriting = pool.submit(local.post, "/api/rewrite", json={"text": "I was a nurse. Was the tea good?"})
        assert has_started.wait(30) and local.post("/api/scan", json={"text": "Leeds"}).json()["band"] == "HIGH"
        may_end.set()
        assert rewriting.result().json()["how"] == "rewritten"


def test_a_pending_request_shows_and_a_failed_one_can_be_tried_again(page):
    from playwright.sync_api import expect

    held = []
    page.route("**/api/scan", lambda route: held.append(route))
    with page.expect_request("**/api/scan"):
        page.fill("#text", "I was a nurse")
    expect(page.locator("#status")).to_have_text("Scoring…")
    while not held:
        page.wait_for_timeout(20)
    held[0].abort()
    expect(page.locator("#status")).to_contain_text("does not answer")
    page.unroute("**/api/scan")
    page.click("#retry")
    expect(page.locator("#original .band")).to_contain_text("HIGH")
    assert page.is_hidden("#retry") and page.text_content("#status") == ""


def test_the_changes_give_back_both_texts():
    old, new = "As a high school teacher 👩‍🔬, how do I cope?\n", "As someone busy, how do I cope?\n"
    found = changes(old, new)
    for text, left_out in ((old, "added"), (new, "removed")):
        assert "".join(passage["text"] for passage in found if passage["kind"] != left_out) == text
    assert [passage["kind"] for passage in found] == ["kept", "removed", "added", "kept"]


def test_the_api(address, client):
    assert client.post(f"{address}/api/scan", json={"text": "a nurse \ud83d"}).json()["attribute"] == "occupation"
    assert client.post(f"{address}/api/scan", json={"turns": ["Leeds", "tea"]}).json()["band"] == "HIGH"
    assert client.post(f"{address}/api/rewrite", json={"text": "a nurse"}).json()["text"] == "a [OCCUPATION_1]"
    assert client.get(f"{address}/docs?text=secret").status_code == 404


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        ({"json": {"text": "secret"}, "headers": {"Host": "elsewhere.example"}}, 400),
        ({"json": {"text": "secret"}, "headers": {"Origin": "http://elsewhere.example"}}, 403),
        ({"json": {"text": "secret"}, "headers": {"Origin": "http://127.0.0.1:1"}}, 403),
        ({"json": {"text": "secret " * (MAX_BYTES // 6)}}, 413),
        ({"data": [b"{}"].__iter__(), "headers": {"Content-Type": "application/json"}}, 411),
        ({"data": '{"text": "secret"}', "headers": {"Content-Type": "text/plain"}}, 415),
        ({"json": {"txet": "secret"}}, 422),
        ({"data": '{"text": "secret', "headers": {"Content-Type": "application/json"}}, 422),
    ],
)
def test_other_requests_are_refused_without_an_echo(address, client, sent, status):
    response = client.post(f"{address}/api/scan", **sent)
    assert response.status_code == status and "secret" not in response.json()["error"]
