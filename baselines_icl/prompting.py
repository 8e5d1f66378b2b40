"""Zero-shot and few-shot prediction (Arora and Ré 2022, section 3): labels by likelihood, text greedily."""

from functools import partial

import numpy as np

from baselines_icl.demonstrations import Demonstrations, shots
from baselines_icl.options import PromptOptions
from foundation_models.language.interface import Completion, LanguageModel, Request
from foundation_models.language.remembered import Remembered
from leaf_data.access import Access
from leaf_data.kinds import Kind
from prompts.fitting import Fitted, Fitter
from prompts.template import Template
from silo_core.context import Context
from silo_core.outcome import Outcome
from silo_core.words import AFTER_FIRST_WORD, first_word

_AFTER_FIRST_LINE = r"\S.*\n"


def predict(
    access: Access, template: Template, model: LanguageModel, options: PromptOptions, context: Context
) -> Outcome:
    labels = tuple(template.continuation(name) for name in access.classes)
    room = model.window - max(map(model.count, labels), default=options.answer_tokens)
    fitter = Fitter(model, options.max_tokens, room, keep_end=access.kind == Kind.NEXT_WORD)
    write = partial(template.prompt, classes=access.classes)
    demonstrations = Demonstrations(access, template, options, context.seed)
    prompts: list[Fitted] = []
    dropped = 0
    for silo in access.silos():
        shown = [fitter.clip(shot) for shot in demonstrations.of(silo)]
        for query in shots(silo.test):
            prompts.append(fitter.fit(write, shown, query))
            dropped += len(shown) - len(prompts[-1].shots)
    remembered, scores = Remembered(model, context), None
    if labels:
        scores = np.array(remembered.score([Request(fitted.prompt, labels) for fitted in prompts]))
        predictions = [access.classes[best] for best in scores.argmax(axis=1)]
    else:
        until, parse = (AFTER_FIRST_WORD, first_word) if fitter.keep_end else (_AFTER_FIRST_LINE, _first_line)
        texts = remembered.generate([Completion(fitted.prompt, options.answer_tokens, until) for fitted in prompts])
        predictions = [parse(text) for text in texts]
    return Outcome(
        predictions,
        label_scores=scores,
        prompts=[fitted.prompt for fitted in prompts] if context.keep_prompts else None,
        details={
            "mean_shots": float(np.mean([len(fitted.shots) for fitted in prompts])),
            "dropped_shots": dropped,
            "truncated_inputs": sum(fitted.clipped for fitted in prompts),
            "unparsed": predictions.count(""),
        },
        cached=remembered.memo.served,
    )


def _first_line(text: str) -> str:
    return text.strip().partition("\n")[0].strip()
