"""Zero-shot and few-shot prediction by the likelihood of each label (Arora and Ré 2022, section 3)."""

from functools import partial

import numpy as np

from baselines_icl.demonstrations import Demonstrations, shots
from baselines_icl.options import PromptOptions
from foundation_models.language.interface import LanguageModel, Request
from foundation_models.language.remembered import Remembered
from leaf_data.access import Access
from prompts.fitting import Fitted, clip, fit
from prompts.template import Template
from silo_core.context import Context
from silo_core.outcome import Outcome


def predict(
    access: Access, template: Template, model: LanguageModel, options: PromptOptions, context: Context
) -> Outcome:
    labels = tuple(template.continuation(name) for name in access.classes)
    room = model.window - max(map(model.count, labels))
    write = partial(template.prompt, classes=access.classes)
    demonstrations = Demonstrations(access, options, context.seed)
    prompts: list[Fitted] = []
    dropped = 0
    for silo in access.silos():
        shown = [clip(shot, model, options.max_tokens) for shot in demonstrations.of(silo)]
        for query in shots(silo.test):
            prompts.append(fit(write, shown, query, model, options.max_tokens, room))
            dropped += len(shown) - len(prompts[-1].shots)
    remembered = Remembered(model, context)
    scores = np.array(remembered.score([Request(fitted.prompt, labels) for fitted in prompts]))
    return Outcome(
        [access.classes[best] for best in scores.argmax(axis=1)],
        label_scores=scores,
        prompts=[fitted.prompt for fitted in prompts] if context.keep_prompts else None,
        details={
            "mean_shots": float(np.mean([len(fitted.shots) for fitted in prompts])),
            "dropped_shots": dropped,
            "truncated_inputs": sum(fitted.clipped for fitted in prompts),
        },
        cached=remembered.memo.served,
    )
