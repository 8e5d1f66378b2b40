"""Read one choice of a server's answer, in each of the shapes that servers give it."""

from typing import Any

from silo_core.errors import MethodError

_NOT_LISTED = -9999.0


def text(choice: dict[str, Any]) -> str:
    """A refusal is the model's answer, and a wrong one. Nothing at all is a fault."""
    message = choice.get("message") or {}
    content = choice.get("text", message.get("content"))
    if not content and (message.get("refusal") or choice.get("finish_reason") == "content_filter"):
        return ""
    if not content and choice.get("finish_reason") == "length":
        raise MethodError("the model used up its tokens before it answered, as reasoning does. Raise answer_tokens")
    if not isinstance(content, str):
        raise MethodError("the server sent an answer without content")
    return content


def first_tokens(choice: dict[str, Any]) -> dict[str, float] | None:
    """The likeliest first tokens with their log-probabilities, from chat-style records or parallel arrays."""
    logprobs = choice.get("logprobs") or {}
    if logprobs.get("content"):
        listed = [(entry["token"], entry["logprob"]) for entry in logprobs["content"][0].get("top_logprobs") or []]
    else:
        listed = list(((logprobs.get("top_logprobs") or [None])[0] or {}).items())
    # Two tokens can have one text. Sorted so, the likelier is kept.
    known = sorted((value, token) for token, value in listed if value is not None and value > _NOT_LISTED)
    return {token: value for value, token in known} or None


def echoed(choice: dict[str, Any]) -> tuple[list[str], list[float]] | None:
    """The prompt's own tokens and log-probabilities. The first token has none, which tells a real echo."""
    logprobs = choice.get("logprobs") or {}
    tokens, values = logprobs.get("tokens") or [], logprobs.get("token_logprobs") or []
    if not tokens or len(tokens) != len(values) or values[0] is not None or None in values[1:]:
        return None
    return tokens, [0.0, *values[1:]]
