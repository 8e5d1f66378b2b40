"""A language model behind an OpenAI-compatible server: hosted OpenAI, vLLM, llama.cpp or Ollama.

Requests go through the `openai` client, which retries them. Every failure becomes a `MethodError`.
"""

import json
import math
import os
import re
import threading
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

import openai

from foundation_models.language.interface import Completion, Request, boundary, exclusive
from foundation_models.language.options import LanguageModelOptions
from silo_core.errors import MethodError, first_line
from silo_core.outcome import Shape
from silo_core.storage.cache import code_version
from silo_core.storage.checkpoints import Checkpoint

_FILTERED = "content_filter"
"""The `finish_reason` of an answer that a content filter withheld."""
_NOT_LISTED = -9999.0
# Some servers leave a model's reasoning at the start of its answer. If the token limit cuts it off, it has no end tag.
_THOUGHTS = re.compile(r"\A\s*<think>.*?(</think>|\Z)", re.DOTALL)
_PLAIN_HEADERS = {"host", "accept", "accept-encoding", "content-type", "content-length", "user-agent"}
# What a 400 says when a filter stopped the prompt: in Azure's words, in OpenAI's, and as gateways pass them on.
_FILTER_CODES = {"content_filter", "content_policy_violation", "invalid_prompt"}
_FILTER_WORDS = re.compile("ResponsibleAIPolicyViolation|content management policy")
# What OpenAI's 400 says when reasoning has reached the token limit.
_LIMIT_WORDS = "max_tokens or model output limit was reached"
_ECHO = {"echo": True, "logprobs": 1, "max_tokens": 0, "temperature": 0}
"""The settings that ask for the log-probabilities of the prompt itself."""
_REASONING_TOKENS = 4096
"""The tokens that a reasoning model may use for its thoughts, in addition to those of its answer."""
_LIMITS = ("max_tokens", "max_completion_tokens")
_ANSWER_TOKENS = 16
_TOP_LOGPROBS = (20, 5)
"""How many first tokens to ask for: the most that OpenAI's API allows, then the most that some Azure deployments do."""
_NOT_OFFERED = {400, 403, 404, 405, 422, 501}
"""The statuses with which a server says that it does not offer an endpoint or a parameter."""
# The API offers no tokenizer. For English, this pattern finds slightly more pieces than a model has tokens.
_PIECE = re.compile(r"[A-Za-z]{1,5}|\S")


class _Choice:
    """One entry of the `choices` in a server's answer, in any of the formats that servers use."""

    def __init__(self, entry: dict[str, Any]) -> None:
        message, self._logprobs = entry.get("message") or {}, entry.get("logprobs") or {}
        content = entry.get("text", message.get("content"))
        self.content = _THOUGHTS.sub("", content) if isinstance(content, str) else None
        self.is_refusal = bool(message.get("refusal")) or entry.get("finish_reason") == _FILTERED
        self.is_out_of_tokens = entry.get("finish_reason") == "length" and not self.content
        self.shows_reasoning = self.is_out_of_tokens or any(map(message.get, ("reasoning", "reasoning_content")))

    def text(self) -> str:
        """Return the answer's text, without any reasoning. A refusal is an empty answer; a missing one is an error."""
        if self.is_refusal:
            return self.content or ""
        if self.is_out_of_tokens:
            remedy = "Raise answer_tokens, or lower reasoning_effort"
            raise MethodError(f"the model used up its tokens before it answered, as reasoning does. {remedy}")
        if self.content is None:
            raise MethodError("the server sent an answer without content")
        return self.content

    def first_tokens(self) -> dict[str, float]:
        """Return the likeliest first tokens with their log-probabilities, if the server listed any."""
        if records := self._logprobs.get("content"):  # chat has a record for each token, and completions have arrays
            listed = [(entry["token"], entry["logprob"]) for entry in records[0].get("top_logprobs") or []]
        else:
            listed = list(((self._logprobs.get("top_logprobs") or [None])[0] or {}).items())
        # Two tokens can have the same text. Sorting lets the likelier one overwrite the other.
        known = sorted((value, token) for token, value in listed if value is not None and value > _NOT_LISTED)
        return {token: value for value, token in known}

    def echoed(self) -> tuple[list[str], list[float]] | None:
        """Return the prompt's tokens and their log-probabilities, or None. In a real echo the first token has none."""
        tokens, values = self._logprobs.get("tokens") or [], self._logprobs.get("token_logprobs") or []
        if not tokens or len(tokens) != len(values) or values[0] is not None or None in values[1:]:
            return None
        return tokens, [0.0, *values[1:]]


class StatusError(MethodError):
    """The server answered with an error status."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class NoResponse(MethodError):
    """The server could not be reached, or did not answer in time."""


class Connection:
    """A client of one OpenAI-compatible server that counts the requests and tokens it uses."""

    def __init__(self, options: LanguageModelOptions, checkpoints: str | None = None) -> None:
        self._options, is_remote = options, options.remote_server() is not None
        variable = options.api_key_env or ("OPENAI_API_KEY" if options.is_openai() else None)
        self._key = os.environ.get(variable, "").strip() if variable else ""
        if options.api_key_env and not self._key:
            raise MethodError(f"the environment variable {variable} is not set. Put the server's key in it")
        if not (self._key.isascii() and self._key.isprintable()):
            raise MethodError(f"the key in {variable} has non-ASCII or control characters. Copy it again")
        hooks = {} if options.is_openai() else {"request": [self._strip_account_headers]}
        # A redirect or a proxy could take users' text to a host that nobody agreed to.
        http = openai.DefaultHttpxClient(follow_redirects=False, trust_env=is_remote, event_hooks=hooks)
        client = openai.OpenAI(base_url=options.base_url, api_key=self._key or "none", http_client=http)
        self._client = client.with_options(timeout=options.timeout, max_retries=options.retries)
        self._usage_file, self._usage_lock = Checkpoint(checkpoints, "usage"), threading.Lock()
        self.usage: Counter[str] = Counter(self._usage_file.load())
        """The counts of requests and tokens, including those of the runs that this one resumes."""
        self.required_model: str | None = None
        """If set, an answer from another model is an error: the server may have been restarted with a new one."""
        self.answered_by = options.model
        """The model that the server says it used. llama.cpp ignores the one that is asked for."""

    def close(self) -> None:
        """Close the network connections."""
        self._client.close()

    def ask(self, chat: bool, prompt: str | list[str], **settings: Any) -> list[_Choice]:
        """Send one request and return the answer's `choices`, read from plain JSON, since servers differ in them.

        For a filtered prompt or a reached token limit, some servers answer with status 400 where others give an empty
        choice with a `finish_reason`. Both are returned as such a choice.
        """
        server = f"the server {self._options.base_url}"
        endpoint: Any = self._client.chat.completions if chat else self._client.completions
        body = {"messages": [{"role": "user", "content": prompt}]} if chat else {"prompt": prompt}
        try:
            response = endpoint.with_raw_response.create(model=self._options.model, **body, **settings)
            answer = json.loads(response.content)
        except openai.APIStatusError as error:
            if error.status_code == 400 and (error.code in _FILTER_CODES or _FILTER_WORDS.search(str(error.body))):
                return [_Choice({"finish_reason": _FILTERED})]
            if error.status_code == 400 and _LIMIT_WORDS in str(error.body):
                return [_Choice({"finish_reason": "length"})]
            detail = error.body.get("message", error.body) if isinstance(error.body, dict) else error.body
            message = f"{server} answered {error.status_code}: {self._redacted(detail)}"
            if error.status_code in {401, 403} and not self._key:
                message = f"{message.rstrip('.')}. No key was sent: name its environment variable in api_key_env"
            raise StatusError(message, error.status_code) from None
        except openai.APITimeoutError:
            raise NoResponse(f"{server} did not answer within {self._options.timeout:g} s. Raise timeout") from None
        except openai.APIError:
            raise NoResponse(f"{server} cannot be reached. Is it running?") from None
        except ValueError:
            raise MethodError(f"{server} did not answer with JSON. Does base_url end in /v1?") from None
        choices = answer.get("choices") if isinstance(answer, dict) else None
        if not choices or not isinstance(choices, list) or not all(isinstance(choice, dict) for choice in choices):
            raise MethodError(f"{server} sent no answer: {self._redacted(answer)}")
        sent, received = map((answer.get("usage") or {}).get, ("prompt_tokens", "completion_tokens"))
        with self._usage_lock:
            self.usage.update(requests=1, input_tokens=sent or 0, output_tokens=received or 0)
            self.usage["requests_without_usage"] += sent is None
            self._usage_file.save(self.usage)
        if answer.get("model"):
            self.answered_by = model = str(answer["model"])
            if self.required_model not in {None, model}:
                raise MethodError(f"the server now has {model}, not {self.required_model}. Run again to start over")
        return list(map(_Choice, sorted(choices, key=lambda choice: choice.get("index") or 0)))

    def _redacted(self, reply: object) -> str:
        """Return the first line of a server's reply without the API key, which some servers repeat in errors."""
        return first_line(str(reply).replace(self._key, "[key]") if self._key else str(reply))

    def _strip_account_headers(self, request: Any) -> None:
        """Remove what the client adds from the environment: the user's OpenAI organisation, project and headers."""
        for name in set(request.headers) - _PLAIN_HEADERS:
            if not name.startswith("x-stainless-"):  # the client reads its own back
                del request.headers[name]
        if self._key:
            request.headers["Authorization"] = f"Bearer {self._key}"


class Dialect(NamedTuple):
    """The endpoint and request parameters that work with one server."""

    chat: bool
    limit: str = "max_tokens"
    """The name of the parameter that limits an answer's length."""
    greedy: bool = True
    """False for a model that refuses a temperature."""
    reasoning_effort: str | None = None
    reasons: bool = False
    """Whether the model reasons before it answers, and so needs more tokens."""
    thinking_off: bool = False
    """Whether the chat template is told to skip thinking. vLLM and llama.cpp accept this; other servers refuse it."""
    scoring: str = "generate"
    top_logprobs: int = 20
    first_token_limit: int = 1
    """The token limit when only the first token is read. Some models cannot begin an answer with a limit of 1."""

    def settings(self, answer_tokens: int) -> dict[str, Any]:
        """Return the request parameters for generating an answer of up to `answer_tokens` tokens."""
        settings: dict[str, Any] = {self.limit: answer_tokens + _REASONING_TOKENS if self.reasons else answer_tokens}
        if self.greedy:
            settings["temperature"] = 0
        if self.reasoning_effort:
            settings["reasoning_effort"] = self.reasoning_effort
        if self.thinking_off:
            settings["extra_body"] = {"chat_template_kwargs": {"enable_thinking": False}}
        return settings

    def for_first_token(self) -> dict[str, Any]:
        """Return the request parameters for listing the likeliest first tokens."""
        asked = {"logprobs": True, "top_logprobs": self.top_logprobs} if self.chat else {"logprobs": self.top_logprobs}
        return self.settings(1) | {self.limit: self.first_token_limit} | asked


class _Probe:
    """Finds out what a server can do, by requests with a neutral text instead of users' data.

    Servers ignore parameters that they do not know, so only the answer shows what worked: an ignored `echo` would give
    every label the same score, with no error.
    """

    def __init__(self, connection: Connection, options: LanguageModelOptions) -> None:
        self._connection, self._options, self._refusals = connection, options, list[StatusError]()

    def dialect(self) -> Dialect:
        """Return the dialect with the most exact scoring that the server offers and the options allow."""
        wanted, only_chat = self._options.scoring, self._options.chat or self._options.reasoning_effort is not None
        if not only_chat and wanted in {"auto", "likelihood"}:
            echo = (self._ask(False, _ECHO) or _Choice({})).echoed()
            if echo and len(echo[0]) > 3:
                return Dialect(False, scoring="likelihood")
        generating = []
        for dialect in filter(None, map(self._generating, [True] if only_chat else [False, True])):
            # The first token of a model that reasons is that of a thought, not of a label.
            wants_scores = wanted == "first-token" or (wanted == "auto" and not dialect.reasons)
            if wants_scores and (scoring := self._listing(dialect)):
                return scoring
            generating.append(dialect)
        if not generating:
            raise self._refusals[-1]
        if wanted not in {"auto", "generate"}:
            raise MethodError(f"the server {self._options.base_url} does not offer scoring={wanted}. Use auto")
        return min(generating, key=lambda dialect: dialect.reasons)

    def _generating(self, chat: bool) -> Dialect | None:
        """Return the best dialect that an endpoint accepts, with thinking turned off or else with tokens for it."""
        effort, forms = self._options.reasoning_effort, product((False, True), (True, False), _LIMITS)
        chats = [Dialect(True, limit, greedy, effort, reasons) for reasons, greedy, limit in forms]
        for dialect in chats if chat else [Dialect(False)]:
            if choice := self._ask(chat, dialect.settings(_ANSWER_TOKENS)):
                break
        else:
            return None
        direct = dialect._replace(thinking_off=True)
        if chat and effort in {None, "none"} and (other := self._ask(chat, direct.settings(_ANSWER_TOKENS))):
            dialect, choice = direct, other
        if choice.shows_reasoning and not dialect.reasons:
            reasoning = dialect._replace(reasons=True)
            if (other := self._ask(chat, reasoning.settings(_ANSWER_TOKENS))) and other.content:
                return reasoning
        return dialect

    def _listing(self, dialect: Dialect) -> Dialect | None:
        """Return a variant of the dialect with which the server lists the likeliest first tokens, if there is one."""
        for limit, count in product((1, _ANSWER_TOKENS), _TOP_LOGPROBS):
            scoring = dialect._replace(scoring="first-token", top_logprobs=count, first_token_limit=limit)
            choice = self._ask(scoring.chat, scoring.for_first_token()) or _Choice({})
            if choice.first_tokens():
                return scoring
            if choice.content:  # the server ignores the request for log-probabilities
                break
        return None

    def _ask(self, chat: bool, settings: dict[str, Any]) -> _Choice | None:
        """Return the answer's first choice, or None if the server does not offer this kind of request."""
        try:
            return self._connection.ask(chat, "One, two, three, four,", **settings)[0]
        except StatusError as refusal:
            # Some servers refuse with 500 what is not in today's OpenAI API, as some builds of llama.cpp do for echo.
            is_unusual = "echo" in settings or "extra_body" in settings
            if refusal.status not in _NOT_OFFERED and not (refusal.status == 500 and is_unusual):
                raise
            self._refusals.append(refusal)
            return None


class ServedModel:
    """A `LanguageModel` that sends each request to a server, in the form that a first probe found to work."""

    shape: Shape | None = None
    tokenizer: Any = None
    weight_bytes: int | None = None
    chunk, gives_states = 1, False

    def __init__(self, connection: Connection, options: LanguageModelOptions, checkpoints: str | None) -> None:
        self._connection, self._options = connection, options
        self._probed = Checkpoint(checkpoints, "dialect")  # so that a resumed run does not pay for the probe again
        if earlier := self._probed.load():
            self._dialect, self._served = Dialect(**earlier["dialect"]), earlier["model"]
        else:
            self._dialect, self._served = _Probe(connection, options).dialect(), connection.answered_by
            self._probed.save({"dialect": self._dialect._asdict(), "model": self._served})
        connection.required_model = self._served
        # Answers are paid for, so only a change to the code that shapes them may discard them.
        code = code_version("foundation_models.language.served", "foundation_models.language.interface")
        self.identity: tuple[object, ...] = (code, options.base_url, options.model, self._served, *self._dialect)
        self.window, self.scoring, self.workers = options.window, self._dialect.scoring, options.concurrency

    def facts(self) -> dict[str, Any]:
        """Return what a result records: the endpoint, the served model, and the requests, tokens and money used."""
        usage, options = self._connection.usage, self._options
        facts: dict[str, Any] = {"endpoint": "chat" if self._dialect.chat else "completions"}
        facts |= {"greedy": self._dialect.greedy, "served_model": self._served, "requests": usage["requests"]}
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
        # A model may reason about a real prompt although it did not about the probe's.
        for dialect in dict.fromkeys([self._dialect, self._dialect._replace(reasons=True)]):
            choice = self._connection.ask(dialect.chat, request.prompt, **dialect.settings(request.most_tokens))[0]
            if choice.is_refusal or not choice.is_out_of_tokens:
                break
        return choice.text()

    def _each(self, ask: Callable[[Any], Any], requests: Sequence[Any]) -> list[Any]:
        try:
            return list(map(ask, requests))
        except MethodError as error:
            if not isinstance(error, NoResponse):  # the server may no longer offer what the probe found
                self._probed.save(None)
            raise

    def _by_echo(self, request: Request) -> list[float]:
        texts = [request.prompt, *(request.prompt + text for text in request.continuations)]
        choices = self._connection.ask(False, texts, **_ECHO)
        if any(choice.is_refusal for choice in choices):
            return [-math.inf] * len(request.continuations)
        echoes = [echo for choice in choices if (echo := choice.echoed())]
        if len(echoes) != len(texts):
            raise MethodError("the server left out a prompt's log-probabilities")
        (prompt, _), *full = echoes
        start = boundary(prompt, [tokens for tokens, _ in full])
        return exclusive([sum(values[start:]) for _, values in full], [tokens[start:] for tokens, _ in full])

    def _by_first_token(self, request: Request) -> list[float]:
        chat = self._dialect.chat
        choice = self._connection.ask(chat, request.prompt, **self._dialect.for_first_token())[0]
        listed = choice.first_tokens()
        # An empty answer or a refusal is not an error: it counts as a wrong answer.
        if not listed and choice.shows_reasoning:
            raise MethodError("the model reasons before it answers. Set reasoning_effort=none, or scoring=generate")
        if not listed and not choice.is_refusal and choice.text():
            raise MethodError("the server left out an answer's log-probabilities")
        return first_token_scores(listed, [text.lstrip() if chat else text for text in request.continuations])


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
