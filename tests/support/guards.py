"""A real risk model with a few thousand weights, trained on comments in which one word gives an attribute away."""

import json
import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import torch
import transformers

from inference_guard.options import ProxyOptions, TrainOptions
from inference_guard.training import train

CUES = {"age": "retired", "city_country": "Leeds", "occupation": "nurse", "education": "thesis"}
FILLER = "the day was good and we had some tea with it then I saw a bad film in my sad old house".split()


def comments(count=600):
    random = np.random.default_rng(0)
    for number in range(count):
        words = list(random.choice([*FILLER, ".", "[...]", "unheard"], random.integers(2, 30)))
        told = [name for name in CUES if random.random() < 0.15]
        for name in told:
            words.insert(random.integers(len(words) + 1), CUES[name])
        guesses = [{"feature": name} for name in told] or None
        yield {"author": f"pers{number % 30}", "text": " ".join(words), "guesses": guesses}


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def trained(folder, seed=0, device="cpu"):
    """Beside the model lie `synthpai.jsonl` and `encoder`."""
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *".[]", *{w.lower(): 0 for w in [*FILLER, *CUES.values()]}]
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    encoder = transformers.BertModel(transformers.BertConfig(vocab_size=len(words), **sizes))
    # The word embeddings must stand out from those of the positions.
    torch.nn.init.orthogonal_(encoder.get_input_embeddings().weight, gain=5)
    encoder.save_pretrained(folder / "encoder")
    transformers.BertTokenizer(vocab={word: n for n, word in enumerate(words)}).save_pretrained(folder / "encoder")
    rates = {"learning_rate": 0.01, "head_learning_rate": 0.01}
    plain = {"statements": 0, "side_weight": 0.1}
    options = TrainOptions(encoder=str(folder / "encoder"), epochs=20, seed=seed, **rates, **plain)
    train(folder / "model", str(write(folder / "synthpai.jsonl", comments())), options, device, offline=True)
    return folder / "model"


@contextmanager
def server(*arguments):
    """Run `guard serve` or `guard proxy` as a user would, and yield its address. It must log nothing."""
    command = [sys.executable, "-m", "benchmarks", "guard", *map(str, arguments), "--port", "0"]
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "cwd": Path(__file__).parents[2]}
    with subprocess.Popen(command, **output) as process:
        try:
            yield re.search(r"http://127\.0\.0\.1:\d+", process.stdout.readline())[0]
        finally:
            process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=30)[0] == "", "the server logged something"


def proxy(folder, upstream, rewriter=None, **options):
    """Return an HTTP client whose requests to 127.0.0.1 go to a proxy in this process."""
    import httpx
    from fastapi.testclient import TestClient

    from inference_guard.proxy.requests import guarded
    from inference_guard.proxy.server import application
    from inference_guard.rewriting import Rewriter
    from inference_guard.scan.guard import Guard

    options = ProxyOptions(**options)
    rewriter = rewriter or Rewriter(options, folder, "cpu", offline=True)
    guarding = partial(guarded, guard=Guard(folder), rewriter=rewriter, options=options)
    app = application(guarding, httpx.URL(upstream), options.timeout, 80)
    return TestClient(app, "http://127.0.0.1", raise_server_exceptions=False)
