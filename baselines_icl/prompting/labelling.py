"""Choose a label for each prompt: by its probability, calibrated or not, or by generating text and matching it."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from baselines_icl.options import PromptOptions
from baselines_icl.prompting.calibration import CONTENT_FREE, calibrated
from baselines_icl.prompting.decomposition import Ask
from baselines_icl.prompting.demonstrations import Question
from baselines_icl.prompting.prompter import Prompter
from baselines_icl.prompting.querying import Querier
from foundation_models import readability
from foundation_models.language.interface import Request
from prompts.fitting import FittedPrompt
from prompts.spellings import first_words_differ, match, spellings, summed
from prompts.template import Shot
from silo_core.errors import MethodError, quoted

AFTER_FIRST_LINE = r"\S.*\n"
"""Matches once a generated text contains a complete line that is not blank."""
_SHOWN_WORDS, _SHOWN_CHARACTERS = 3, 30
# A label is improbable below 1e-6 for its first token, times 1e-2 for each further token.
_IMPROBABLE_FIRST_TOKEN, _IMPROBABLE_FURTHER_TOKEN = 1e-6, 1e-2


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
        self.scoring = querier.model.scoring if options.scoring == "auto" else options.scoring
        if self.scoring == "first-token" and not first_words_differ(self._spellings):
            if options.scoring != "auto":
                raise MethodError("scoring=first-token needs classes that start with different words. Use auto")
            self.scoring = "generate"
        if self.scoring == "generate" and options.calibrate:
            raise MethodError("calibration needs the labels' probabilities, and this server cannot score these labels")
        self.scores: list[np.ndarray] = []
        """The classes' log-probabilities for each ask of the last call of `choose`; empty if labels are generated."""
        self.unmatched: Counter[str] = Counter()
        """The starts of generated answers that named no class."""
        self.improbable = 0
        """The number of prompts after which every label was improbable."""
        self.warnings = self._label_warnings()
        self._thresholds = {name: self._improbable_below(forms[0]) for name, forms in self._spellings.items()}

    def choose(self, asks: list[Ask]) -> list[str]:
        """Return the winning class of each ask, which is a test input's index with the classes to choose among.

        It is empty if the model named no class, or if the guard blocked the input, which then gets no prompt.
        """
        prompts = self._prompter.write(asks, self._questions)
        if self.scoring == "generate":
            answers = self._querier.generate(prompts, AFTER_FIRST_LINE)
            return [self._match(answers[ask], ask[1]) if ask in answers else "" for ask in asks]
        requests = {ask: self._requests(fitted, ask[1]) for ask, fitted in prompts.items()}
        results = self._querier.score(requests)
        scores = {ask: self._class_scores([results[r] for r in own], ask[1]) for ask, own in requests.items()}
        self.scores = [scores.get(ask, np.full(len(ask[1]), -np.inf)) for ask in asks]
        return [
            classes[row.argmax()] if np.isfinite(row).any() else ""
            for row, (_, classes) in zip(self.scores, asks, strict=True)
        ]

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
            self.improbable += 1
        return calibrated(scores, np.array(content_free)) if content_free else scores

    def _match(self, answer: str, classes: tuple[str, ...]) -> str:
        label = match(answer, {name: self._spellings[name] for name in classes})
        # In a multi-label task the class "" stands for no label, and is answered with its description.
        if not label and not ("" in classes and match(answer, {"none": self._spellings[""]})):
            # Keep only the start, since a model may go on to repeat the user's text.
            words = answer_line(answer).split()[:_SHOWN_WORDS]
            self.unmatched[" ".join(words)[:_SHOWN_CHARACTERS]] += 1
        return label

    def _label_warnings(self) -> list[str]:
        """Return warnings about labels that a local model's tokenizer cannot represent or tell apart."""
        tokenizer = self._querier.model.tokenizer
        if tokenizer is None:
            return []
        labels = [forms[0] for forms in self._spellings.values()]
        tokens = tokenizer(labels, add_special_tokens=False)["input_ids"]
        if [] in tokens:
            name = quoted(self._prompter.classes[tokens.index([])])
            raise MethodError(f"the class {name} has no tokens in this model. Describe it in the file of --classes")
        return readability.class_warnings(self._prompter.classes, tokens, readability.unreadable(tokenizer, labels))

    def _improbable_below(self, label: str) -> float:
        """Return the log-probability below which this label counts as improbable."""
        further = 0 if self.scoring == "first-token" else self._querier.model.count(label) - 1
        return math.log(_IMPROBABLE_FIRST_TOKEN) + further * math.log(_IMPROBABLE_FURTHER_TOKEN)
