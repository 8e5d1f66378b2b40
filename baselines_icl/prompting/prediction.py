"""Predict by prompting a frozen language model (Arora and Ré 2022, sections 3 and 4)."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import log_softmax

from baselines_icl import caveats
from baselines_icl.options import PromptOptions
from baselines_icl.prompting.demonstrations import Question
from baselines_icl.prompting.labelling import AFTER_FIRST_LINE, Labeller, Querier, answer_line
from baselines_icl.prompting.prompter import Ask, Prompter, decompose
from baselines_icl.prompting.screening import Judge, Screen
from foundation_models.language.interface import LanguageModel
from foundation_models.readability import count_unreadable
from leaf_data.access import Access
from leaf_data.kinds import Kind
from leaf_data.targets import Targets
from prompts.template import Template
from silo_core.context import Context
from silo_core.metrics.answers import AFTER_FIRST_WORD, first_word
from silo_core.outcome import Outcome

LISTED_ANSWERS = 5
"""How many of the most common answers that named no class are listed in a result."""
_UNREADABLE_INSTRUCTION = (
    "its model cannot read the instruction, whose characters are unknown to its tokenizer, so write it in a language "
    "that the model knows"
)


def predict(
    access: Access,
    questions: Sequence[Question],
    template: Template,
    model: LanguageModel,
    options: PromptOptions,
    context: Context,
    judge: Judge | None = None,
) -> Outcome:
    """Prompt the model with each test input, and return its predictions with their costs, counts and warnings.

    With a `judge`, every text passes through that guard before it is put into a prompt.
    """
    screen = Screen(judge, questions, options, bool(access.classes)) if judge else None
    prompter = Prompter(access, template, model, options, context, screen)
    querier = Querier(questions, model, options, context)
    if access.classes:
        outcome = _by_the_kinds_rule(_classify(questions, prompter, querier, options, context.seed), access.targets)
    else:
        outcome = _answer(questions, prompter, querier, access.kind)
    details = {"unparsed": outcome.predictions.count("")} | outcome.details | prompter.counts() | model.facts()
    costs = querier.costs(access)
    if screen:
        # A blocked input must get no answer, but in a decomposition a class that is alone in its group wins unasked.
        predictions = ["" if number in screen.blocked else text for number, text in enumerate(outcome.predictions)]
        outcome = replace(outcome, predictions=predictions)
        details |= screen.details()
        if "unparsed" not in outcome.details:
            details["unparsed"] = predictions.count("") - len(screen.blocked)
        costs |= screen.exposure()
    warnings = list(outcome.warnings)
    if model.tokenizer is not None:
        inputs = access.test_inputs()
        details["unreadable_inputs"] = count_unreadable(model.tokenizer, inputs.texts, inputs.column("context"))
        if count_unreadable(model.tokenizer, [prompter.template.instruction]):
            warnings.append(_UNREADABLE_INSTRUCTION)
    return replace(
        outcome,
        prompts=querier.kept_prompts(),
        warnings=warnings + caveats.from_counts(details, len(questions)),
        user_costs=costs,
        details=details,
        cached=querier.cached_model.result_cache.served,
    )


def _classify(
    questions: Sequence[Question], prompter: Prompter, querier: Querier, options: PromptOptions, seed: int
) -> Outcome:
    """Choose a class for each input, among all classes at once or group by group."""
    labeller = Labeller(questions, prompter, querier, options)
    classes = prompter.classes
    size = len(classes) if options.group_size == "all" else options.group_size
    predictions = decompose(len(questions), classes, size, seed, labeller.choose)
    # Scores from different groups' prompts cannot be compared.
    scores = np.array(labeller.scores) if labeller.scores and size >= len(classes) else None
    details = {
        "scoring": labeller.scoring,
        "unmatched_answers": dict(labeller.unmatched.most_common(LISTED_ANSWERS)),
        "improbable_prompts": labeller.improbable,
    }
    if "" in classes:  # an empty prediction is then an answer: no label
        details["unparsed"] = labeller.unmatched.total()
    return Outcome(predictions, scores, warnings=labeller.warnings, details=details)


def _by_the_kinds_rule(outcome: Outcome, targets: Targets) -> Outcome:
    """For ratings and several labels, predict from all the probabilities, and not only the likeliest label."""
    if targets.kind.has_plain_labels or outcome.label_scores is None:
        return outcome
    answered = np.isfinite(outcome.label_scores).any(axis=1)
    scores = log_softmax(np.where(answered[:, None], outcome.label_scores, 0), axis=1)[:, : len(targets.classes)]
    chosen = [label if has_answer else "" for label, has_answer in zip(targets.choose(scores), answered, strict=True)]
    return replace(outcome, predictions=chosen, label_scores=np.where(answered[:, None], scores, -np.inf))


def _answer(questions: Sequence[Question], prompter: Prompter, querier: Querier, kind: Kind) -> Outcome:
    """Generate the next word or a one-line answer for each input of a task without classes."""
    until, read = (AFTER_FIRST_WORD, first_word) if kind.target == "next-word" else (AFTER_FIRST_LINE, answer_line)
    asks: list[Ask] = [(number, ()) for number in range(len(questions))]
    texts = querier.generate(prompter.write(asks, questions), until)
    return Outcome([read(texts.get(ask, "")) for ask in asks], details={"scoring": "generate"})
