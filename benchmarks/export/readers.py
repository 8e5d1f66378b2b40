"""The frozen model of an export: its ONNX graph, its tokenizer, and how an input is prepared for them."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from baselines_icl.prompting.labelling import CONTENT_FREE
from foundation_models.converted import graphs
from foundation_models.converted.conversion import FLOAT32, Converted
from foundation_models.encoders.encoder import Encoder
from foundation_models.encoders.image_encoder import ImageEncoder
from foundation_models.encoders.text_encoder import TextEncoder
from foundation_models.language.interface import Request, common_length
from foundation_models.language.local import LocalModel
from foundation_models.readability import tokens_around
from prompts.spellings import spellings, summed
from prompts.template import Shot, Template
from silo_core.errors import MethodError

_PLACE = "PLACE-OF-THE-TEXT"
_MOST_BYTES = 2e9
"""ONNX can keep no more in one file."""


@dataclass
class Reader:
    """How an exported model reads an input."""

    description: dict[str, Any]
    """The part `reader` of model.json."""
    graph: Path
    tokenizer: Any = field(default=None, compare=False)

    def write(self, folder: Path) -> None:
        """Write the graph and the tokenizer. The tokenizer lacks the special tokens, so no text can become one."""
        (folder / "model.onnx").write_bytes(graphs.as_one_file(self.graph))
        if self.tokenizer is not None:
            content = json.loads(self.tokenizer.backend_tokenizer.to_str())
            content["added_tokens"] = [token for token in content["added_tokens"] if not token["special"]]
            content |= {"truncation": None, "padding": None}
            (folder / "tokenizer.json").write_text(json.dumps(content, separators=(",", ":")), encoding="utf-8")


def _graph(model: Converted | None, precision: str = FLOAT32) -> Path:
    """Return the file of the graph in this precision."""
    if model is None:
        raise MethodError("its pretrained model does not convert to ONNX")
    if model.sizes[precision] / (2 if precision == FLOAT32 else 1) > _MOST_BYTES:
        raise MethodError("its pretrained model is larger than the 2 GB that one ONNX file can hold")
    return model.file(precision)


def of_encoder(encoder: Encoder) -> Reader:
    """Return the reader that gives this encoder's vectors."""
    if isinstance(encoder, ImageEncoder):
        model, preparation = encoder.converted()
        return Reader({"type": "image", **preparation}, _graph(model))
    assert isinstance(encoder, TextEncoder)
    around = dict(zip(["before", "after"], tokens_around(encoder.tokenizer), strict=True))
    description = {"type": "text", "prefix": encoder.prefix, "max_tokens": encoder.max_tokens, **around}
    return Reader(description, _graph(encoder.converted(), encoder.precision), encoder.tokenizer)


def of_prompt(
    model: LocalModel, template: Template, classes: Sequence[str], max_tokens: int, calibrate: bool
) -> Reader:
    """Return the reader that gives the classes' zero-shot scores."""
    graph = _graph(model.converted())
    forms = list(spellings({name: template.continuation(name) for name in classes}).values())
    continuations, tokenizer = tuple(text for own in forms for text in own), model.prompt_tokenizer
    prompt = template.prompt([], Shot(text=_PLACE), classes)
    context, tails = model.branches([Request(prompt, continuations)])[0]
    whole = tokenizer.encode_prompts([prompt])[0]
    remaining = iter(tails)
    description = {
        "type": "prompt",
        "prompt": prompt.split(_PLACE),
        "max_tokens": min(max_tokens, model.window - len(whole) - max(map(len, tails))),
        "before": tokenizer.head,
        "after": tokenizer.tail,
        "replaced_tokens": len(whole) - common_length(whole, context),
        "spellings": [[next(remaining) for _ in own] for own in forms],
        "past_shape": model.past_shape,
    }
    if calibrate:
        requests = [Request(template.prompt([], Shot(text=text), classes), continuations) for text in CONTENT_FREE]
        description["calibration"] = np.logaddexp.reduce(
            [summed(np.array(row), forms) for row in model.score(requests)]
        )
    return Reader(description, graph, model.tokenizer)
