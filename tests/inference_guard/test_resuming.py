import os
import subprocess
import sys

import pytest

from benchmarks import Guard
from foundation_models.hub import HubUnreachable
from silo_core.storage.checkpoints import Checkpoint
from tests.support import tiny_models

KILLED_IN_THE_ADAPTER = """
import os, signal, sys
from benchmarks.cli.main import main
from silo_core.storage.checkpoints import Checkpoint

def offer(self, state, last=False):
    self.save(state())
    if self.path.name == "rewriter adapter" and state()["steps_done"] == 3:
        os.kill(os.getpid(), signal.SIGKILL)

Checkpoint.offer = offer
main(sys.argv[1:])
"""
WEIGHTS = ["model.safetensors", "rewriter/adapter_model.safetensors"]


@pytest.mark.skipif(os.name == "nt", reason="needs SIGKILL")
@pytest.mark.slow
def test_a_training_that_is_interrupted_and_killed_ends_with_the_same_weights(cli, tiny_guard, tmp_path, monkeypatch):
    base, beside = tiny_models.encoder_decoder(tmp_path / "t5"), tiny_guard.parent
    asked = ["guard", "train", "--offline", "--device=cpu", f"--data={beside / 'synthpai.jsonl'}", "--dropout"]
    asked += [f"--encoder={beside / 'encoder'}", "--statements=60", f"--rewrite-model={base}", "--rewrite-pairs=48"]
    assert cli(*asked, "--out=whole")[0] == 0
    asked.append("--out=resumed")

    def interrupted(checkpoint, state, last=False):
        if state()["steps_done"] == 3:
            checkpoint.save(state())
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "offer", interrupted)
        assert cli(*asked)[0] == 130
    killed = subprocess.run([sys.executable, "-c", KILLED_IN_THE_ADAPTER, *asked], capture_output=True)
    assert killed.returncode == -9, killed.stderr
    assert b"Resuming the risk model after step 3 " in killed.stderr and b"teachers" not in killed.stderr
    status, _, said = cli(*asked)
    assert status == 0 and "Resuming the rewriter adapter after step 3 of 6" in said
    for name in WEIGHTS:
        assert (tmp_path / "resumed" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()
    assert not (tmp_path / "resumed/.checkpoints.partial").exists()
    assert Guard(tmp_path / "resumed").facts.marks_tokens


def test_checkpoints_of_another_training_are_not_used(cli, tiny_guard, tmp_path):
    (tmp_path / "out/.checkpoints.partial/another").mkdir(parents=True)
    asked = ["--offline", "--data=demo", "--encoder", tiny_guard.parent / "encoder", "--statements=0", "--epochs=1"]
    status, _, said = cli("guard", "train", *asked, "--out", tmp_path / "out")
    assert status == 0 and "starts afresh" in said and not (tmp_path / "out/.checkpoints.partial").exists()


@pytest.mark.parametrize("missing", ["e5-small-v2", "all-mpnet-base-v2", "flan-t5-base"])
def test_a_default_model_that_cannot_be_downloaded_is_named_and_no_weaker_guard_is_trained(
    cli, tiny_guard, tmp_path, monkeypatch, missing
):
    def all_but_one(name, offline):
        if name.endswith(missing):
            raise HubUnreachable("no network")
        return tiny_guard.parent / "encoder"

    monkeypatch.setattr("inference_guard.training.obtain", all_but_one)
    asked = ["guard", "train", "--data", tiny_guard.parent / "synthpai.jsonl", "--statements", 6, "--epochs", 1]
    status, _, said = cli(*asked, "--out", tmp_path / "out")
    assert status == 3 and missing in said.splitlines()[-1] and not list((tmp_path / "out").iterdir())
