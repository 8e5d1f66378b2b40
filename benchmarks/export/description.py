"""A saved method as plain data: its frozen model, its shared model, and the way in which a user personalises that.

`templates/silobench.js` predicts from that alone. Every factor is folded into the weights, and every constant of the
personalising is written out.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from baselines_fl.models.networks.head import SCALE, Head, RegressionHead
from baselines_fl.models.prompted import LEAST_SCORE, PromptEncoder
from baselines_fl.trained_model import TrainedModel
from baselines_fl.trained_table_model import TrainedTableModel
from baselines_icl import personal, similarity
from baselines_icl.prompter import wording
from baselines_icl.prompting import CONTENT_FREE
from benchmarks.runner.fitted import Fitted
from benchmarks.runner.saving import SavedMethod
from foundation_models.converted import graphs
from foundation_models.converted.conversion import FLOAT32, Converted
from foundation_models.encoders.encoder import Encoder
from foundation_models.encoders.images import ImageEncoder
from foundation_models.encoders.options import open_encoder
from foundation_models.encoders.text_encoder import TextEncoder
from foundation_models.language.cached import open_model
from foundation_models.language.interface import Request, common_length
from foundation_models.language.local import LocalModel
from foundation_models.readability import tokens_around
from leaf_data.examples import CATEGORY_CODES
from leaf_data.readers.data_warnings import PLACEHOLDERS
from leaf_data.readers.features import TRUTH
from leaf_data.targets import LEAST_PROBABILITY, Targets
from prompts.template import Shot, Template, spellings, summed
from silo_core.context import Context
from silo_core.errors import MethodError
from silo_core.metrics import THRESHOLD
from table_models import encoding, linear, losses, trees
from table_models.options import LinearOptions
from table_models.predicting import TableModel

FORMAT = 1
_COVERED = (
    "An export can be of similarity, prototypes, local-ridge, fed-ridge, a head on a frozen model, zero-shot scoring, "
    "adapted or residual on one of those, and the linear models and trees of tables"
)
_OF_TREES = "depths rate least_in_a_leaf penalty most_rounds patience held_out least_rows rows_for_depth bins between"
_PLACE = "PLACE-OF-THE-TEXT"
_MOST_BYTES = 2e9
"""ONNX can keep no more in one file."""


@dataclass
class Reader:
    """The frozen model of an export: its ONNX graph, its tokenizer, and how an input is prepared for them."""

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


def _reader_of_encoder(encoder: Encoder) -> Reader:
    """Return the reader that gives this encoder's vectors."""
    if isinstance(encoder, ImageEncoder):
        model, preparation = encoder.converted()
        return Reader({"type": "image", **preparation}, _graph(model))
    assert isinstance(encoder, TextEncoder)
    around = dict(zip(["before", "after"], tokens_around(encoder.tokenizer), strict=True))
    description = {"type": "text", "prefix": encoder.prefix, "max_tokens": encoder.max_tokens, **around}
    return Reader(description, _graph(encoder.converted(), encoder.precision), encoder.tokenizer)


def _reader_of_prompt(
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
        scores = [summed(np.array(row), forms) for row in model.score(requests)]
        description["calibration"] = np.logaddexp.reduce(scores)
    return Reader(description, graph, model.tokenizer)


@dataclass
class Parts:
    """What a device needs of a method."""

    reader: Reader | None
    shared: Any = None
    """A head or a table's model. Without one, a language model's scores are used as they are."""
    personal: dict[str, Any] | None = None
    balanced: bool = False
    """For a table, whether each class's probability is divided by its share."""


def described(fitted: Fitted, stored: SavedMethod, context: Context) -> tuple[dict[str, Any], Reader | None]:
    """Return the content of model.json, and the frozen model. Raise `MethodError` for a method that has no export."""
    targets = Targets(stored.kind, stored.classes)
    parts, columns = _Describer(targets, context).parts(fitted), None
    if stored.kind.inputs == "table" or stored.kind.target == "number":
        columns = {
            **(stored.features.model_dump() if stored.features else {"names": []}),
            **{role: stored.columns.get(role) for role in ("text", "context")},
            "truth": TRUTH,
            "missing": sorted(PLACEHOLDERS),
            "category_codes": CATEGORY_CODES,
            "text_length": encoding.TEXT_LENGTH,
        }
    content = {
        "format": FORMAT,
        "method": context.name,
        "epsilon": stored.epsilon,
        "synthetic": stored.synthetic,
        "inputs": stored.kind.inputs,
        "target": stored.kind.target,
        "classes": stored.classes,
        "levels": losses.Loss(targets).levels,
        "threshold": THRESHOLD,
        "least_probability": LEAST_PROBABILITY,
        "columns": columns,
    }
    return content | vars(parts) | {"reader": parts.reader and parts.reader.description}, parts.reader


@dataclass
class _Describer:
    targets: Targets
    context: Context

    def parts(self, fitted: Fitted) -> Parts:
        """Return the parts of a method."""
        source, options, model = fitted.planned.source, fitted.planned.options, fitted.model
        if isinstance(model, TrainedTableModel):
            return self._of_table(model.shared.options, model.encoder, model.shared.model, model.personal)
        if source in {"local-linear", "local-trees"} and isinstance(options, LinearOptions):
            encoder = self._encoder(fitted, options.encoder) if options.encoder else None
            return self._of_table(options, encoder, None, personalises=True)
        if isinstance(model, TrainedModel) and isinstance(model.learner, Head):
            return self._of_head(model, model.learner, options)
        if source in {"similarity", "prototypes", "local-ridge"}:
            return self._of_descriptions(fitted, source, options)
        if source in {"zero-shot", "few-shot", "calibrated", "decomposed"} and self.targets.classes:
            return self._of_prompting(fitted, options)
        if source in {"adapted", "residual"}:
            return self._of_wrapper(fitted, source, options)
        raise MethodError(f"{source} runs only in Python. {_COVERED}")

    def _encoder(self, fitted: Fitted, name: str) -> Encoder:
        options = fitted.planned.options.model_dump()
        return open_encoder(self.targets.kind.inputs, name, fitted.folders[name], options, self.context)

    def _of_head(self, model: TrainedModel, head: Head, options: Any) -> Parts:
        _refuse({"fine-tuning on each device": model.personal, "a model for each peer": model.peers})
        encoder, spec = model.public.encoder, model.public.spec
        weights, bias = (value.detach().cpu().numpy() for value in (head.linear.weight, head.linear.bias))
        shared = _head(SCALE * weights, isinstance(head, RegressionHead)) | {"bias": bias}
        if isinstance(encoder, PromptEncoder) and spec.template:
            reader = _reader_of_prompt(encoder.model, spec.template, spec.classes, spec.options.max_tokens, False)
            reader.description["centre"], shared["least_score"] = encoder.centre, LEAST_SCORE
            return Parts(reader, shared)
        assert encoder
        own = self._residual(options) if getattr(options, "personalise", False) else None
        return Parts(_reader_of_encoder(encoder), shared, own)

    def _of_descriptions(self, fitted: Fitted, source: str, options: Any) -> Parts:
        _refuse({"penalty": getattr(options, "penalty", None)})
        targets, encoder = self.targets, self._encoder(fitted, options.model)
        reader, has_several = _reader_of_encoder(encoder), targets.kind.target == "multi-label"
        if isinstance(encoder, ImageEncoder) and not encoder.reads_descriptions:
            vectors = np.zeros((len(targets.classes), encoder.width), np.float32)
        else:
            vectors = similarity.embed_classes(targets.classes, fitted.planned.template, encoder, options.ensemble)
        if source == "similarity":
            return Parts(reader, _head(vectors * (1 if has_several else similarity.COSINE_SCALE), has_several))
        if source == "local-ridge":
            weights = targets.public_weights(vectors).T * (1 if has_several else targets.regression_scale)
            return Parts(reader, _head(weights, has_several), self._residual(options))
        own = {
            "descriptions": options.description_weight * vectors,
            "scale": similarity.COSINE_SCALE,
            "impossible": similarity.IMPOSSIBLE,
            "centred": targets.kind.inputs == "image",
        }
        return Parts(reader, None, _way("prototypes", options) | own)

    def _of_prompting(self, fitted: Fitted, options: Any) -> Parts:
        others = {"group_size": options.group_size != "all", "scoring=generate": options.scoring == "generate"}
        _refuse({"shots": options.shots, "guard": options.guard != "off", "base_url": options.base_url} | others)
        template, classes = wording(fitted.planned.template, self.targets, options)
        with open_model(options, fitted.folders[options.model], self.context.device) as model:
            assert isinstance(model, LocalModel)
            return Parts(_reader_of_prompt(model, template, classes, options.max_tokens, options.calibrate))

    def _of_wrapper(self, fitted: Fitted, source: str, options: Any) -> Parts:
        _refuse({"neighbours": getattr(options, "neighbours", 0)})
        parts = self.parts(inner := fitted.parts["inner"])
        _refuse({"an inner method that personalises too": parts.personal})
        if source == "adapted":
            assumed = personal.assumed_prior(self.targets, inner.model.label_prior if inner.model else None)
            parts.personal = _way("prior", options) | {"assumed": assumed, "weight": options.prior_weight}
        else:
            own = _reader_of_encoder(self._encoder(fitted, options.encoder))
            _refuse({"another encoder or max_tokens than its inner method": own != parts.reader})
            parts.personal = self._residual(options)
        return parts

    def _residual(self, options: Any) -> dict[str, Any]:
        is_ordinal = self.targets.kind.target == "ordinal"
        return _way("residual", options) | {
            "penalties": personal.PENALTIES,
            "intercept_penalties": personal.FOR_RATINGS if is_ordinal else personal.INTERCEPT_PENALTIES,
            "balanced": options.class_weights == "balanced",
        }

    def _of_table(
        self, options: LinearOptions, encoder: Encoder | None, shared: TableModel | None, personalises: bool
    ) -> Parts:
        penalties, of_intercepts = linear.penalties_for(shared.linear if shared else None)
        own = {
            "way": "table",
            "squared": options.loss == "squared",
            "penalties": penalties,
            "intercept_penalties": of_intercepts,
            **_constants(losses, "huber largest_step"),
            **_constants(encoding, "octaves bins_in_an_octave trimmed reach few_values most_categories"),
            **_constants(linear, "softmax_complexity most_steps tolerance noise_tolerance with_curvature"),
            "trees": options.trees and _constants(trees, _OF_TREES),
        }
        reader, is_balanced = _reader_of_encoder(encoder) if encoder else None, options.class_weights == "balanced"
        return Parts(reader, shared and shared.model_dump(), own if personalises else None, is_balanced)


def _constants(module: Any, names: str) -> dict[str, Any]:
    return {name: getattr(module, name.upper()) for name in names.split()}


def _head(weights: np.ndarray, gives_probabilities: bool) -> dict[str, Any]:
    outputs = "probabilities" if gives_probabilities else "logits"
    return {"weights": weights, "bias": np.zeros(len(weights)), "outputs": outputs}


def _way(name: str, options: Any) -> dict[str, Any]:
    return {"way": name, "max_examples": None if options.max_examples == "all" else options.max_examples}


def _refuse(features: dict[str, object]) -> None:
    if used := [name for name, value in features.items() if value]:
        raise MethodError(f"with {used[0]} it runs only in Python")
