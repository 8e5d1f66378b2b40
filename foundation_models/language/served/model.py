"""A language model behind an OpenAI-compatible server."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, replace
from typing import Any

from foundation_models.language.interface import Completion, Request, boundary, exclusive
from foundation_models.language.options import LanguageModelOptions
from foundation_models.language.served import answers
from foundation_models.language.served.connection import Connection, NoResponse
from foundation_models.language.served.probe import ECHO, Dialect, probe
from silo_core.costs import Shape
from silo_core.errors import MethodError
from silo_core.storage.cache import code_version
from silo_core.storage.checkpoints import Checkpoint

# The API offers no tokenizer. For English, this pattern finds slightly more pieces than a model has tokens.
_PIECE = re.compile(r"[A-Za-z]{1,5}|\S")


class ServedModel:
    """A `LanguageModel` that sends each request to a server, in the form that a first probe found to work."""

    shape: Shape | None = None
    tokenizer: Any = None
    weight_bytes: int | None = None
    chunk, gives_states = 1, False

    def __init__(self, connection: Connection, options: LanguageModelOptions, checkpoints: str | None) -> None:
        self._connection, self._options = connection, options
        self._probed = Checkpoint(checkpoints, "probe")  # so that a resumed run does not pay for the probe again
        if earlier := self._probed.load():
            self._dialect, self._served = Dialect(*earlier["dialect"]), earlier["model"]
        else:
            self._dialect, self._served = probe(connection, options), connection.answered_by
            self._probed.save({"dialect": astuple(self._dialect), "model": self._served})
        connection.required_model = self._served
        # Answers are paid for, so only a change to the code that shapes them may discard them.
        code = code_version("foundation_models.language.served", "foundation_models.language.interface")
        self.identity: tuple[object, ...] = ("server", code, options.base_url, options.model, self._served)
        self.identity += astuple(self._dialect)
        self.window, self.scoring, self.workers = options.window, self._dialect.scoring, options.concurrency

    def facts(self) -> dict[str, Any]:
        """Return what a result records: the endpoint, the served model, and the requests, tokens and money used."""
        usage, options = self._connection.usage, self._options
        endpoint = "chat" if self._dialect.chat else "completions"
        facts: dict[str, Any] = {"endpoint": endpoint, "greedy": self._dialect.greedy}
        facts |= {"served_model": self._served, "requests": usage["requests"]}
        if not usage["requests_without_usage"]:
            sent, received = usage["input_tokens"], usage["output_tokens"]
            facts |= {"input_tokens": sent, "output_tokens": received}
            if options.input_price is not None or options.output_price is not None:
                facts["money"] = (sent * (options.input_price or 0) + received * (options.output_price or 0)) / 1e6
        return facts

    def render(self, prompt: str) -> str:
        """Return the prompt unchanged. The server applies any chat template."""
        return prompt

    def count(self, text: str) -> int:
        """Return an estimate of the number of tokens in the text."""
        return len(_PIECE.findall(text))

    def clip(self, text: str, most: int, keep_end: bool = False) -> str:
        """Return the text truncated to `most` estimated tokens. It keeps the start, or with `keep_end` the end."""
        pieces = list(_PIECE.finditer(text))
        if len(pieces) <= most:
            return text
        return text[pieces[-most].start() :] if keep_end else text[: pieces[most - 1].end()]

    def score(self, requests: Sequence[Request]) -> list[list[float]]:
        """Return each continuation's log-probability: of all its tokens if the server echoes, else of its first."""
        return self._each(self._by_echo if self.scoring == "likelihood" else self._by_first_token, requests)

    def generate(self, completions: Sequence[Completion]) -> list[str]:
        """Return the server's continuation of each prompt."""
        return self._each(self._complete, completions)

    def _complete(self, request: Completion) -> str:
        def answer(dialect: Dialect) -> str:
            settings = dialect.settings(request.most_tokens)
            return answers.text(self._connection.ask(dialect.chat, request.prompt, **settings)[0])

        try:
            return answer(self._dialect)
        except answers.OutOfTokens:
            if self._dialect.reasons:
                raise
        # A model may reason about a real prompt although it did not about the probe's.
        return answer(replace(self._dialect, reasons=True))

    def _each(self, ask: Callable[[Any], Any], requests: Sequence[Any]) -> list[Any]:
        try:
            return list(map(ask, requests))
        except MethodError as error:
            if not isinstance(error, NoResponse):  # the server may no longer offer what the probe found
                self._probed.save(None)
            raise

    def _by_echo(self, request: Request) -> list[float]:
        texts = [request.prompt, *(request.prompt + text for text in request.continuations)]
        choices = self._connection.ask(False, texts, **ECHO)
        if any(map(answers.is_refusal, choices)):
            return [-math.inf] * len(request.continuations)
        echoes = [echo for choice in choices if (echo := answers.echoed(choice))]
        if len(echoes) != len(texts):
            raise MethodError("the server left out a prompt's log-probabilities")
        (prompt, _), *full = echoes
        start = boundary(prompt, [tokens for tokens, _ in full])
        return exclusive([sum(values[start:]) for _, values in full], [tokens[start:] for tokens, _ in full])

    def _by_first_token(self, request: Request) -> list[float]:
        chat = self._dialect.chat
        choice = self._connection.ask(chat, request.prompt, **self._dialect.for_first_token())[0]
        listed = answers.first_tokens(choice)
        # An empty answer or a refusal is not an error: it counts as a wrong answer.
        if listed is None and answers.shows_reasoning(choice):
            raise MethodError("the model reasons before it answers. Set reasoning_effort=none, or scoring=generate")
        if listed is None and not answers.is_refusal(choice) and answers.text(choice):
            raise MethodError("the server left out an answer's log-probabilities")
        return first_token_scores(listed or {}, [text.lstrip() if chat else text for text in request.continuations])


def first_token_scores(listed: Mapping[str, float], continuations: Sequence[str]) -> list[float]:
    """Return for each continuation the log-probability of the longest listed token that begins it and no other class.

    Continuations that differ only in case are spellings of one class. Their probabilities will be added, so a token
    that several of them begin with counts for the first alone.
    """
    longest: dict[int, str] = {}
    for token in sorted(filter(str.strip, listed), key=len):
        matching = [number for number, text in enumerate(continuations) if text.startswith(token)]
        if len({continuations[number].upper().casefold() for number in matching}) == 1:
            longest |= dict.fromkeys(matching, token)
    unused = dict(listed)
    return [unused.pop(longest[at], -math.inf) if at in longest else -math.inf for at in range(len(continuations))]
