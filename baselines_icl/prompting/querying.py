"""Send prompts to a language model, and record what each user sent and what that cost."""

from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np

from baselines_icl.options import PromptOptions
from baselines_icl.prompting.decomposition import Ask
from baselines_icl.prompting.demonstrations import Question
from foundation_models.language.cached import CachedModel
from foundation_models.language.interface import Completion, LanguageModel, Request
from leaf_data.access import Access
from prompts.fitting import FittedPrompt
from silo_core.context import Context
from silo_core.costs import UserCosts, frozen_model_costs, user_costs


class Querier:
    """Queries a model through the cache, and charges each prompt to the user whose test input it is for.

    A user pays once for a prompt that they repeat, and also pays for a prompt whose answer was cached.
    """

    def __init__(
        self, questions: Sequence[Question], model: LanguageModel, options: PromptOptions, context: Context
    ) -> None:
        self.model, self._options = model, options
        self.cached_model = CachedModel(model, context, keep_states=not options.shots)
        self._prompts: list[list[str]] | None = [[] for _ in questions] if context.keep_prompts else None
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

    def kept_prompts(self) -> list[list[str]] | None:
        """Return every prompt that went into each input's answer, the deciding one last; None if none are kept."""
        return None if self._prompts is None else [own or [""] for own in self._prompts]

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
        if self._prompts is not None:
            self._prompts[number].append(self.model.render(prompt))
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
