"""The prompts of a run as requests to a language model, and how scorers of them are compared."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from baselines_icl.prompter import Prompter
from baselines_icl.prompter import questions as questions_of
from foundation_models.language.interface import Request
from foundation_models.language.local import LocalModel
from leaf_data.access import Access
from perf.ratios import planned, timed
from prompts.template import spellings, summed
from silo_core.context import Context

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
Scorer = Callable[[Sequence[Request]], Any]
"""Returns the log-probability of each continuation of each request."""


@dataclass(frozen=True)
class PromptSet:
    """A request for each test example of a run."""

    requests: list[Request]
    spellings: list[tuple[str, ...]]
    """The continuations that stand for each class."""
    right: np.ndarray
    """Each example's class, as a number."""

    def predictions(self, scores: Any) -> np.ndarray:
        """Return the likeliest class for each row of scores."""
        return np.array([np.argmax(summed(np.array(row), self.spellings)) for row in scores])


def prompt_set(
    model: LocalModel, task: str, method: str, options: dict[str, Any], cased: bool, **data: Any
) -> PromptSet:
    """Return the method's prompts. With `cased`, each label has all the spellings that a run scores, else one."""
    plan = planned(task, method, options, **data)
    access, template = Access(plan.sample.federation, plan.sample.users), plan.methods[method].template
    questions, classes = list(questions_of(access, None)), tuple(access.classes)
    prompter = Prompter(access, template, model, plan.methods[method].options, Context(), None)
    written = prompter.write([(number, classes) for number in range(len(questions))], questions)
    labels = {name: template.continuation(name) for name in classes}
    forms = [tuple(own) for own in spellings(labels).values()] if cased else [(text,) for text in labels.values()]
    right = np.array(list(map(classes.index, plan.sample.federation.test(plan.sample.users).labels)))
    return PromptSet([Request(one.prompt, sum(forms, ())) for one in written.values()], forms, right)


def race(
    prompts: PromptSet, scorers: Mapping[str, Scorer], count: int | None = None, turn: int = 64
) -> dict[str, float]:
    """Print and return each scorer's seconds for an input. Its agreement is with the first scorer.

    They take turns on the first `count` requests, so that a change in the machine's speed affects all alike.
    """
    requests = prompts.requests[:count]
    seconds, scores = dict.fromkeys(scorers, 0.0), {name: [] for name in scorers}
    for start in range(0, len(requests), turn):
        for name, scorer in scorers.items():
            spent, rows = timed(lambda scorer=scorer, start=start: scorer(requests[start : start + turn]))
            seconds[name] += spent / len(requests)
            scores[name] += list(rows)
    made = {name: prompts.predictions(rows) for name, rows in scores.items()}
    for name, own in made.items():
        agreeing, right = np.mean(own == next(iter(made.values()))), np.mean(own == prompts.right[: len(own)])
        print(f"  {name}: {1e3 * seconds[name]:.1f} ms, agrees on {agreeing:.1%} of {len(own):,}, accuracy {right:.1%}")
    return seconds
