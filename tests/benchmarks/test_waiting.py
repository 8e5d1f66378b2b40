import os
from pathlib import Path

import pytest

from benchmarks.config.settings import resolve
from benchmarks.runner.dry_run import estimate
from benchmarks.runner.plan import plan
from foundation_models.encoders.text_network import TextNetwork
from silo_core.runtime import progress
from silo_core.runtime.environment import limit_spinning
from tests.support import reviews


def test_a_dry_run_counts_shared_and_repeated_embeddings_once(tiny_encoder, monkeypatch):
    frame = reviews.frame()
    frame.assign(text=frame["text"][:48].tolist() * 2).to_csv("a.csv")
    embed = TextNetwork.texts
    monkeypatch.setattr(TextNetwork, "texts", lambda self, some: progress.skip(1000 * len(some)) or embed(self, some))
    options = {name: {"model": tiny_encoder} for name in ("similarity", "local-ridge", "fed-ridge")}
    planned = plan(
        resolve("a.csv", methods=list(options), options=options, given={}), None, offline=True, allow_remote=False
    )
    similarity, local, federated = estimate(planned).values()
    # There are 48 different texts, and each of the first two methods embeds two class descriptions.
    assert similarity + local == pytest.approx(52_000, abs=400) and federated < 400


@pytest.mark.page
def test_a_tiny_run_draws_only_its_confusions_and_report_draws_the_rest(cli):
    reviews.frame(3, 8).to_csv("a.csv")
    assert cli("run", "a.csv", "--methods=majority,user-majority", "--out=run")[0] == 0
    assert [file.stem for file in Path("run/figures").glob("*.png")] == ["confusions"]
    assert "report draws them all" in Path("run/report.html").read_text(encoding="utf-8")
    assert cli("report", "run")[0] == 0 and len(list(Path("run/figures").glob("*.png"))) > 4


@pytest.mark.parametrize(
    ("own", "spins"), [({}, "2000"), ({"OMP_WAIT_POLICY": "active"}, None), ({"GOMP_SPINCOUNT": "7"}, "7")]
)
def test_threads_spin_briefly_unless_the_user_chose(monkeypatch, own, spins):
    monkeypatch.setattr(os, "environ", dict(own))
    limit_spinning()
    assert os.environ.get("GOMP_SPINCOUNT") == spins
