"""Find out what a server can do by asking it, with a text that is nobody's.

Servers ignore what they do not know, so only the answer shows what worked: an ignored `echo` would give
every label the same score, with no error.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from foundation_models.language.options import ModelOptions
from foundation_models.language.served import answers
from foundation_models.language.served.connection import Connection, Refused
from silo_core.errors import MethodError

ECHO = {"echo": True, "logprobs": 1, "max_tokens": 0, "temperature": 0}
_TEXT = "One, two, three, four,"
_TOP = 20
_ROOM = 16
_NOT_OFFERED = {400, 404, 405, 422, 501}


@dataclass(frozen=True)
class Dialect:
    chat: bool
    limit: str = "max_tokens"
    """What the server calls the limit on an answer's length."""
    greedy: bool = True
    """False for a model that refuses a temperature."""
    scoring: str = "generate"

    def settings(self, most_tokens: int) -> dict[str, Any]:
        return {self.limit: most_tokens} | ({"temperature": 0} if self.greedy else {})

    def for_first_token(self) -> dict[str, Any]:
        return self.settings(1) | ({"logprobs": True, "top_logprobs": _TOP} if self.chat else {"logprobs": _TOP})


_CHAT = [Dialect(True, limit, greedy) for greedy in (True, False) for limit in ("max_tokens", "max_completion_tokens")]


def probe(connection: Connection, options: ModelOptions) -> Dialect:
    """The most exact way that works, among those that the options allow."""
    refusals: list[Refused] = []

    def works(chat: bool, settings: dict[str, Any], shows: Callable[[dict[str, Any]], object] = bool) -> bool:
        try:
            return bool(shows(connection.ask(chat, _TEXT, **settings)[0]))
        except Refused as refusal:
            # Some builds of llama.cpp refuse an echo with 500.
            if refusal.status not in _NOT_OFFERED and not (refusal.status == 500 and "echo" in settings):
                raise
            refusals.append(refusal)
            return False

    def echoes(choice: dict[str, Any]) -> bool:
        return (found := answers.echoed(choice)) is not None and len(found[0]) > 3

    if not options.chat and options.scoring in {"auto", "likelihood"} and works(False, ECHO, echoes):
        return Dialect(False, scoring="likelihood")
    speaking = []
    for family in [_CHAT] if options.chat else [[Dialect(False)], _CHAT]:
        if dialect := next((one for one in family if works(one.chat, one.settings(_ROOM))), None):
            wants_scores = options.scoring in {"auto", "first-token"}
            if wants_scores and works(dialect.chat, dialect.for_first_token(), answers.first_tokens):
                return replace(dialect, scoring="first-token")
            speaking.append(dialect)
    if not speaking:
        raise refusals[-1]
    if options.scoring not in {"auto", "generate"}:
        raise MethodError(f"the server {options.base_url} does not offer scoring={options.scoring}. Use auto")
    return speaking[0]
