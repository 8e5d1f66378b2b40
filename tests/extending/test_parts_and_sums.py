"""Methods that wrap others, the privacy ledger behind them, and the federated sum."""

import re
from dataclasses import replace

import numpy as np
import pytest
import torch

import silobench
from foundation_models.language import options as language_options
from silobench import InputError, Method, Needs, Outcome, Part
from tests.support.apis import api, vllm

HERE = "tests.extending.test_parts_and_sums"
SMALL = {"rounds": 2, "cohort": 6, "curve_points": 1}
SUMS = []


class Inner(silobench.Options):
    inner: str = "user-majority"
    inner_options: dict = {}  # noqa: RUF012
    twice: bool = False
    pools: bool = False


def _wrap(given):
    if given.options.twice:
        given.run_part("inner"), given.run_part("again")
    if given.options.pools:
        given.access.pool()
    return Outcome(given.run_part("inner").predictions, remarks=["wrapped"])


def _inner(options, kind):
    again = {"again": Part(options.inner, options.inner_options | {"cohort": 5})} if options.twice else {}
    return Needs(parts={"inner": Part(options.inner, options.inner_options), **again})


WRAP = Method("wrap", "", ["text class"], _wrap, Inner, needs=_inner)
ITSELF = replace(WRAP, name="itself", needs=lambda options, kind: Needs(parts={"inner": Part(f"{HERE}:ITSELF")}))


def _first_class(given):
    return Outcome(given.access.classes[:1] * len(given.access.test_inputs()))


def _claim(given):
    given.access.federate(True)
    return _first_class(given)


CLAIM = Method("claim", "", ["text class"], _claim)


class Sum(silobench.Options):
    options: dict = {}  # noqa: RUF012
    times: int = 1


def _sum(given):
    for _ in range(given.options.times):
        SUMS.append(given.federated_sum(lambda examples: torch.full((50, 80), len(examples)), **given.options.options))
    return _first_class(given)


SUM = Method("sum", "", ["text class"], _sum, Sum)


@pytest.fixture
def result(tweet_file, tmp_path_factory):
    def run(method, allow_remote=False, **options):
        options = {"it": {"method": f"{HERE}:{method}" if method.isupper() else method, **options}}
        settings = {"data": tweet_file, "users": 3, "out": tmp_path_factory.mktemp("run"), "allow_remote": allow_remote}
        done = silobench.run("sent140", methods=["it"], options=options, **settings)
        assert done.failures == {}
        return done.results["methods"][0] | {"data": done.results["data"]}

    return run


@pytest.mark.parametrize(("inner", "options"), [("user-majority", {}), ("majority", {}), ("fedavg", SMALL)])
def test_a_wrapper_has_the_level_and_the_answers_of_its_part(result, inner, options):
    wrapped, alone = result("WRAP", inner=inner, inner_options=options), result(inner, **options)
    assert (wrapped["privacy"], wrapped["score"]) == (alone["privacy"], alone["score"])
    assert wrapped["details"]["parts"]["inner"].items() >= alone["options"].items()
    assert wrapped["remarks"] == ["wrapped"]


def test_epsilon_comes_from_the_ledger_and_adds_up(result):
    private = {"inner": "fedavg", "inner_options": SMALL | {"epsilon": 2}}
    once, twice, pooling = (result("WRAP", **private, **more) for more in ({}, {"twice": True}, {"pools": True}))
    assert once["privacy"] == twice["privacy"] == "federated-dp"
    assert 1.95 < once["epsilon"] <= 2 and 2.3 < twice["epsilon"] < 4
    assert (pooling["privacy"], pooling["epsilon"]) == ("pooled", None)


def test_a_claim_of_dp_without_a_mechanism_is_not_believed(result):
    assert result("CLAIM")["privacy"] == "federated"


def test_a_wrapper_of_a_remote_method_needs_consent(result, monkeypatch):
    (served,) = (one for one in vars(language_options).values() if "remote_host" in getattr(one, "__dict__", ()))
    monkeypatch.setattr(served, "remote_host", lambda self: "far.invalid")
    with api(vllm) as address:
        remote = {"inner": "few-shot", "inner_options": {"base_url": address}}
        with pytest.raises(InputError, match=r"it: inner would send .* to far\.invalid.*--allow-remote"):
            result("WRAP", **remote)
        assert result("WRAP", allow_remote=True, **remote)["privacy"] == "remote"


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("WRAP", {"inner": "fedavg", "inner_options": {"rounds": 0}}, "rounds of it: inner"),
        ("WRAP", {"inner": "regex"}, "regex does not suit"),
        ("ITSELF", {}, "a part of itself"),
    ],
)
def test_a_bad_part_is_refused_before_the_run(result, method, options, message):
    with pytest.raises(InputError, match=message):
        result(method, **options)


def test_a_dry_run_shortens_and_counts_the_part(cli, tweet_file):
    config = f'[methods.it]\nmethod = "{HERE}:WRAP"\ninner = "fedavg"\ninner_options = {{rounds = {10**9}}}\n'
    (tweet_file.parent / "it.toml").write_text(config)
    status, table, _ = cli("run", "sent140", "--data", tweet_file, "--config", "it.toml", "--dry-run")
    assert status == 0 and re.search(r"\nit +[\d.,]+ days", table)


def test_a_plain_sum_is_exact_and_its_bytes_are_counted(result):
    made = result("SUM")
    assert (SUMS[-1] == made["data"]["train_examples"]).all() and SUMS[-1].shape == (50, 80)
    assert (made["privacy"], made["epsilon"], made["costs"]) == ("federated", None, {"upload_bytes": 4 * 4000})


def test_a_private_sum_is_clipped_and_has_the_noise_that_epsilon_needs(result):
    made = result("SUM", options={"epsilon": 4, "delta": 1.5e-6, "clip": 2})
    # One Gaussian release at this epsilon and delta needs a noise multiplier of 1.174.
    assert float(SUMS[-1].std()) == pytest.approx(2 * 1.174, rel=0.04)
    assert float(SUMS[-1].mean()) == pytest.approx(made["data"]["users"] * 2 / 4000**0.5, abs=0.12)
    assert made["privacy"] == "federated-dp" and 3.95 < made["epsilon"] <= 4


def test_two_private_sums_have_their_own_noise_and_cost_more(result):
    made = result("SUM", options={"epsilon": 4, "clip": 2}, times=2)
    assert abs(np.corrcoef(SUMS[-1].flatten(), SUMS[-2].flatten())[0, 1]) < 0.06 and 5 < made["epsilon"] < 8


def test_a_private_sum_needs_a_bound(tweet_file):
    run = silobench.run(
        "sent140", data=tweet_file, methods=[f"{HERE}:SUM"], options={"sum": {"options": {"epsilon": 4}}}
    )
    assert "needs clip" in run.failures["sum"]
