"""Predict by prompting a frozen language model (Arora and Ré 2022, sections 3 and 4), and record the costs.

A label is chosen by its probability, or generated. Contextual calibration (Zhao et al. 2021) removes a model's bias
towards some labels. It uses no other test input and no other user's data, so a local method stays local.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
from scipy.special import log_softmax

from baselines_icl import caveats
from baselines_icl.options import PromptOptions
from baselines_icl.prompter import Ask, Judge, Prompter, Question, Screen, decompose
from foundation_models.language.cached import CachedModel
from foundation_models.language.interface import Completion, LanguageModel, Request
from foundation_models.readability import class_warnings, count_unreadable, unreadable
from leaf_data.access import Access
from leaf_data.kinds import Kind
from leaf_data.targets import Targets
from prompts.template import FittedPrompt, Shot, Template, first_words_differ, match, spellings, summed
from silo_core.answers import AFTER_FIRST_WORD, first_word
from silo_core.context import Context
from silo_core.errors import MethodError, quoted
from silo_core.outcome import Outcome, UserCosts, frozen_model_costs, user_costs

LISTED_ANSWERS = 5
"""How many of the most common answers that named no class are listed in a result."""
CONTENT_FREE = ("N/A", "", "[MASK]")
AFTER_FIRST_LINE = r"\S.*\n"
"""Matches once a generated text contains a complete line that is not blank."""
_SHOWN_WORDS, _SHOWN_CHARACTERS = 3, 30
# A label is improbable below 1e-6 for its first token, times 1e-2 for each further token.
_IMPROBABLE_FIRST_TOKEN, _IMPROBABLE_FURTHER_TOKEN = 1e-6, 1e-2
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
        labeller = Labeller(questions, prompter, querier, options)
        outcome = _by_the_kinds_rule(labeller.classify(context.seed), access.targets)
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
        prompts=querier.prompts and [own or [""] for own in querier.prompts],
        warnings=warnings + caveats.from_counts(details, len(questions)),
        user_costs=costs,
        details=details,
        cached=querier.cached_model.result_cache.served,
    )


def _by_the_kinds_rule(outcome: Outcome, targets: Targets) -> Outcome:
    """For ratings and several labels, predict from all the probabilities, and not only the likeliest label."""
    if targets.kind.has_plain_labels or outcome.label_scores is None:
        return outcome
    answered = np.isfinite(outcome.label_scores).any(axis=1)
    scores = log_softmax(np.where(answered[:, None], outcome.label_scores, 0), axis=1)[:, : len(targets.classes)]
    chosen = [label if has_answer else "" for label, has_answer in zip(targets.choose(scores), answered, strict=True)]
    return replace(outcome, predictions=chosen, label_scores=np.where(answered[:, None], scores, -np.inf))


def _answer(questions: Sequence[Question], prompter: Prompter, querier: "Querier", kind: Kind) -> Outcome:
    """Generate the next word or a one-line answer for each input of a task without classes."""
    until, read = (AFTER_FIRST_WORD, first_word) if kind.target == "next-word" else (AFTER_FIRST_LINE, answer_line)
    asks: list[Ask] = [(number, ()) for number in range(len(questions))]
    texts = querier.generate(prompter.write(asks, questions), until)
    return Outcome([read(texts.get(ask, "")) for ask in asks], details={"scoring": "generate"})


def calibrated(scores: np.ndarray, content_free: np.ndarray) -> np.ndarray:
    """Return the labels' log-probabilities after dividing by their mean on content-free inputs, and normalising.

    `content_free` has a row of log-probabilities for each such input.
    """
    bias = np.logaddexp.reduce(content_free, axis=0)
    if not np.isfinite(scores).any() or not np.isfinite(bias).any():
        return scores
    # A label that a server did not list is at most as likely as the least likely one that it did.
    return np.asarray(log_softmax(scores - np.maximum(bias, bias[np.isfinite(bias)].min())))


class Querier:
    """Queries a model through the cache, and charges each prompt to the user whose test input it is for.

    A user pays once for a prompt that they repeat, and also pays for a prompt whose answer was cached.
    """

    def __init__(
        self, questions: Sequence[Question], model: LanguageModel, options: PromptOptions, context: Context
    ) -> None:
        self.model, self._options = model, options
        self.cached_model = CachedModel(model, context)
        self.prompts: list[list[str]] | None = [[] for _ in questions] if context.keep_prompts else None
        """Every prompt that went into each input's answer, the deciding one last."""
        users = {user: index for index, user in enumerate(dict.fromkeys(question.silo.user for question in questions))}
        self._owners = [users[question.silo.user] for question in questions]
        self._flops, self._sent, self._received, self._longest = np.zeros((4, len(users)))
        self._charged: set[int] = set()
        self._count_answer = cache(model.count)

    def score(self, requests: Mapping[Ask, Sequence[Request]]) -> dict[Request, np.ndarray]:
        """Return the log-probabilities of the continuations for all requests of all test inputs."""
        for (number, _), own in requests.items():
            for request in own:
                self._record(number, request.prompt, request.continuations)
        distinct = list(dict.fromkeys(request for own in requests.values() for request in own))
        return dict(zip(distinct, self.cached_model.score(distinct), strict=True))

    def generate(self, prompts: Mapping[Ask, FittedPrompt], until: str) -> dict[Ask, str]:
        """Return the model's continuation of each prompt. It may stop once it matches the pattern `until`."""
        completions = [Completion(fitted.prompt, self._options.answer_tokens, until) for fitted in prompts.values()]
        answers = dict(zip(prompts, self.cached_model.generate(completions), strict=True))
        for ask, answer in answers.items():
            self._record(ask[0], prompts[ask].prompt, [answer])
        return answers

    def costs(self, access: Access) -> UserCosts:
        """Return each user's costs of all queries so far."""
        users, options, shape = len(self._flops), self._options, self.model.shape
        pooled = access.pooled_bytes() if options.demos == "pooled" and options.shots else np.zeros(users)
        if options.remote_host():
            return user_costs(users, upload_bytes=self._sent + pooled, download_bytes=self._received)
        if shape is None:  # a server on the user's device does not tell its model's size, so other costs are unknown
            return {"upload_bytes": pooled.tolist()}
        value_bytes = 2 if options.precision.endswith("16") else 4
        memory = self.model.facts()["model_bytes"] + self._longest * shape.remembered * value_bytes
        files = frozen_model_costs(self.model.weight_bytes or 0)
        return user_costs(users, upload_bytes=pooled, inference_flops=self._flops, memory_bytes=memory, **files)

    def _record(self, number: int, prompt: str, answers: Sequence[str]) -> None:
        """Record a prompt for the test input `number`, and the `answers` that were scored or generated after it."""
        if self.prompts is not None:
            self.prompts[number].append(self.model.render(prompt))
        user = self._owners[number]
        if (key := hash((user, prompt, *answers))) in self._charged:
            return
        self._charged.add(key)
        self._sent[user] += len(prompt.encode())
        self._received[user] += sum(len(answer.encode()) for answer in answers)
        if self.model.shape:
            prompt_tokens = self.model.count(self.model.render(prompt))
            answer_tokens = sum(map(self._count_answer, answers))
            self._flops[user] += self.model.shape.flops(prompt_tokens, max(1, answer_tokens))
            self._longest[user] = max(self._longest[user], prompt_tokens + answer_tokens)


def answer_line(generated: str) -> str:
    """Return the first line of a generated text that is not blank."""
    return generated.strip().partition("\n")[0].strip()


class Labeller:
    """Asks a language model which class each test input has, and counts the answers that were of no use."""

    def __init__(
        self, questions: Sequence[Question], prompter: Prompter, querier: Querier, options: PromptOptions
    ) -> None:
        self._questions, self._prompter, self._querier, self._options = questions, prompter, querier, options
        self._spellings = spellings({name: prompter.template.continuation(name) for name in prompter.classes})
        self._scoring = querier.model.scoring if options.scoring == "auto" else options.scoring
        if self._scoring == "first-token" and not first_words_differ(self._spellings):
            if options.scoring != "auto":
                raise MethodError("scoring=first-token needs classes that start with different words. Use auto")
            self._scoring = "generate"
        if self._scoring == "generate" and options.calibrate:
            raise MethodError("calibration needs the labels' probabilities, and this server cannot score these labels")
        self._scores: list[np.ndarray] = []
        """The classes' log-probabilities for each ask of the last call of `_choose`; empty if labels are generated."""
        self._unmatched: Counter[str] = Counter()
        """The starts of generated answers that named no class."""
        self._improbable = 0
        """The number of prompts after which every label was improbable."""
        self._warnings = self._label_warnings()
        self._thresholds = {name: self._improbable_below(forms[0]) for name, forms in self._spellings.items()}

    def classify(self, seed: int) -> Outcome:
        """Choose a class for each input, among all classes at once or group by group."""
        classes = self._prompter.classes
        size = len(classes) if self._options.group_size == "all" else self._options.group_size
        predictions = decompose(len(self._questions), classes, size, seed, self._choose)
        # Scores from different groups' prompts cannot be compared.
        scores = np.array(self._scores) if self._scores and size >= len(classes) else None
        unmatched = dict(self._unmatched.most_common(LISTED_ANSWERS))
        details = {"scoring": self._scoring, "unmatched_answers": unmatched, "improbable_prompts": self._improbable}
        if "" in classes:  # an empty prediction is then an answer: no label
            details["unparsed"] = self._unmatched.total()
        return Outcome(predictions, scores, warnings=self._warnings, details=details)

    def _choose(self, asks: list[Ask]) -> list[str]:
        """Return the winning class of each ask, which is a test input's index with the classes to choose among.

        It is empty if the model named no class, or if the guard blocked the input, which then gets no prompt.
        """
        prompts = self._prompter.write(asks, self._questions)
        if self._scoring == "generate":
            answers = self._querier.generate(prompts, AFTER_FIRST_LINE)
            return [self._match(answers[ask], ask[1]) if ask in answers else "" for ask in asks]
        requests = {ask: self._requests(fitted, ask[1]) for ask, fitted in prompts.items()}
        results = self._querier.score(requests)
        scores = {ask: self._class_scores([results[r] for r in own], ask[1]) for ask, own in requests.items()}
        self._scores = [scores.get(ask, np.full(len(ask[1]), -np.inf)) for ask in asks]
        rows = zip(self._scores, asks, strict=True)
        return [classes[row.argmax()] if np.isfinite(row).any() else "" for row, (_, classes) in rows]

    def _requests(self, fitted: FittedPrompt, classes: tuple[str, ...]) -> list[Request]:
        """Return the content-free requests, if calibration needs them, followed by the request for the real input."""
        inputs = CONTENT_FREE if self._options.calibrate else ()
        prompts = [self._prompter.template.prompt(fitted.shots, Shot(text=text), classes) for text in inputs]
        continuations = tuple(text for name in classes for text in self._spellings[name])
        return [Request(prompt, continuations) for prompt in [*prompts, fitted.prompt]]

    def _class_scores(self, results: list[np.ndarray], classes: tuple[str, ...]) -> np.ndarray:
        """Return each class's log-probability, from the model's results for the list that `_requests` returned."""
        *content_free, scores = (summed(row, [self._spellings[name] for name in classes]) for row in results)
        if (scores < [self._thresholds[name] for name in classes]).all():
            self._improbable += 1
        return calibrated(scores, np.array(content_free)) if content_free else scores

    def _match(self, answer: str, classes: tuple[str, ...]) -> str:
        label = match(answer, {name: self._spellings[name] for name in classes})
        # In a multi-label task the class "" stands for no label, and is answered with its description.
        if not label and not ("" in classes and match(answer, {"none": self._spellings[""]})):
            # Keep only the start, since a model may go on to repeat the user's text.
            words = answer_line(answer).split()[:_SHOWN_WORDS]
            self._unmatched[" ".join(words)[:_SHOWN_CHARACTERS]] += 1
        return label

    def _label_warnings(self) -> list[str]:
        """Return warnings about labels that a local model's tokenizer cannot represent or tell apart."""
        if (tokenizer := self._querier.model.tokenizer) is None:
            return []
        labels = [forms[0] for forms in self._spellings.values()]
        tokens = tokenizer(labels, add_special_tokens=False)["input_ids"]
        if [] in tokens:
            name = quoted(self._prompter.classes[tokens.index([])])
            raise MethodError(f"the class {name} has no tokens in this model. Describe it in the file of --classes")
        return class_warnings(self._prompter.classes, tokens, unreadable(tokenizer, labels))

    def _improbable_below(self, label: str) -> float:
        """Return the log-probability below which this label counts as improbable."""
        further = 0 if self._scoring == "first-token" else self._querier.model.count(label) - 1
        return math.log(_IMPROBABLE_FIRST_TOKEN) + further * math.log(_IMPROBABLE_FURTHER_TOKEN)
