"""Find out what a server can do, by sending it requests with a neutral text instead of users' data.

Servers ignore parameters that they do not know, so only the answer shows what worked: an ignored `echo` would give
every label the same score, with no error.
"""

from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from foundation_models.language.options import LanguageModelOptions
from foundation_models.language.served import answers
from foundation_models.language.served.connection import Connection, StatusError
from silo_core.errors import MethodError

ECHO = {"echo": True, "logprobs": 1, "max_tokens": 0, "temperature": 0}
"""The settings that ask for the log-probabilities of the prompt itself."""
REASONING_TOKENS = 4096
"""The tokens that a reasoning model may use for its thoughts, in addition to those of its answer."""
_TEXT = "One, two, three, four,"
_ANSWER_TOKENS = 16
_TOP_LOGPROBS = (20, 5)
"""How many first tokens to ask for: the most that OpenAI's API allows, then the most that some Azure deployments do."""
_NOT_OFFERED = {400, 403, 404, 405, 422, 501}
"""The statuses with which a server says that it does not offer an endpoint or a parameter."""


@dataclass(frozen=True)
class Dialect:
    """The endpoint and request parameters that work with one server, as found by `probe`."""

    chat: bool
    limit: str = "max_tokens"
    """The name of the parameter that limits an answer's length."""
    greedy: bool = True
    """False for a model that refuses a temperature."""
    scoring: str = "generate"
    reasoning_effort: str | None = None
    thinking_off: bool = False
    """Whether the chat template is told to skip thinking. vLLM and llama.cpp accept this; other servers refuse it."""
    reasons: bool = False
    """Whether the model reasons before it answers, and so needs more tokens."""
    top_logprobs: int = 20
    """How many of the likeliest first tokens are asked for."""
    first_token_limit: int = 1
    """The token limit when only the first token is read. Some models cannot begin an answer with a limit of 1."""

    def settings(self, answer_tokens: int) -> dict[str, Any]:
        """Return the request parameters for generating an answer of up to `answer_tokens` tokens."""
        settings: dict[str, Any] = {self.limit: answer_tokens + REASONING_TOKENS if self.reasons else answer_tokens}
        if self.greedy:
            settings["temperature"] = 0
        if self.reasoning_effort:
            settings["reasoning_effort"] = self.reasoning_effort
        if self.thinking_off:
            settings["extra_body"] = {"chat_template_kwargs": {"enable_thinking": False}}
        return settings

    def for_first_token(self) -> dict[str, Any]:
        """Return the request parameters for listing the likeliest first tokens."""
        settings = self.settings(1) | {self.limit: self.first_token_limit}
        if self.chat:
            return settings | {"logprobs": True, "top_logprobs": self.top_logprobs}
        return settings | {"logprobs": self.top_logprobs}


def probe(connection: Connection, options: LanguageModelOptions) -> Dialect:
    """Return the dialect with the most exact scoring that the server offers and the options allow."""
    server = _Prober(connection)
    only_chat = options.chat or options.reasoning_effort is not None
    if not only_chat and options.scoring in {"auto", "likelihood"} and server.echoes():
        return Dialect(False, scoring="likelihood")
    generating = []
    for chat in [True] if only_chat else [False, True]:
        dialect = server.find_generating(_candidates(chat, options.reasoning_effort))
        if dialect is None:
            continue
        # The first token of a model that reasons is that of a thought, not of a label.
        wants_scores = options.scoring == "first-token" or (options.scoring == "auto" and not dialect.reasons)
        if wants_scores and (scoring := server.find_first_token(dialect)):
            return scoring
        generating.append(dialect)
    if not generating:
        raise server.refusals[-1]
    if options.scoring not in {"auto", "generate"}:
        raise MethodError(f"the server {options.base_url} does not offer scoring={options.scoring}. Use auto")
    return min(generating, key=lambda dialect: dialect.reasons)


def _candidates(chat: bool, reasoning_effort: str | None) -> list[Dialect]:
    """Return the dialects to try on the chat or the completions endpoint, best first."""
    if not chat:
        return [Dialect(False)]
    return [
        Dialect(True, limit, greedy, reasoning_effort=reasoning_effort, reasons=reasons)
        for reasons, greedy, limit in product((False, True), (True, False), ("max_tokens", "max_completion_tokens"))
    ]


class _Prober:
    """Sends the probe's requests. It keeps the refusals, so that the last can be shown if nothing works."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.refusals: list[StatusError] = []

    def echoes(self) -> bool:
        """Return whether the server gives the log-probabilities of a prompt's own tokens."""
        echo = answers.echoed(self._ask(False, ECHO) or {})
        return echo is not None and len(echo[0]) > 3

    def find_generating(self, candidates: list[Dialect]) -> Dialect | None:
        """Return the first accepted candidate, with thinking turned off or else with enough tokens for it."""
        for dialect in candidates:
            if (choice := self._generate(dialect)) is not None:
                break
        else:
            return None
        if dialect.chat and dialect.reasoning_effort in {None, "none"}:
            without_thinking = replace(dialect, thinking_off=True)
            if (other := self._generate(without_thinking)) is not None:
                dialect, choice = without_thinking, other
        if answers.shows_reasoning(choice) and not dialect.reasons:
            reasoning = replace(dialect, reasons=True)
            if answers.has_text(self._generate(reasoning) or {}):
                return reasoning
        return dialect

    def find_first_token(self, dialect: Dialect) -> Dialect | None:
        """Return a variant of the dialect with which the server lists the likeliest first tokens, if there is one."""
        for limit, count in product((1, _ANSWER_TOKENS), _TOP_LOGPROBS):
            scoring = replace(dialect, scoring="first-token", top_logprobs=count, first_token_limit=limit)
            choice = self._ask(scoring.chat, scoring.for_first_token()) or {}
            if answers.first_tokens(choice):
                return scoring
            if answers.has_text(choice):  # the server ignores the request for log-probabilities
                return None
        return None

    def _generate(self, dialect: Dialect) -> dict[str, Any] | None:
        return self._ask(dialect.chat, dialect.settings(_ANSWER_TOKENS))

    def _ask(self, chat: bool, settings: dict[str, Any]) -> dict[str, Any] | None:
        """Return the answer's first choice, or None if the server does not offer this kind of request."""
        try:
            return self._connection.ask(chat, _TEXT, **settings)[0]
        except StatusError as refusal:
            # Some servers refuse with 500 what is not in today's OpenAI API, as some builds of llama.cpp do for echo.
            is_unusual = "echo" in settings or "extra_body" in settings
            if refusal.status not in _NOT_OFFERED and not (refusal.status == 500 and is_unusual):
                raise
            self.refusals.append(refusal)
            return None
