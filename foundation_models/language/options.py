"""The options that choose a language model, and say how it is run or reached."""

import ipaddress
import re
from typing import Literal
from urllib.parse import urlsplit

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from silo_core.errors import InputError
from silo_core.options import Options

_SERVER_OPTIONS = ("api_key_env", "input_price", "output_price", "reasoning_effort")
# Ollama passes the prompts for a model with such a tag on to its own servers.
_OLLAMA_CLOUD_TAG = re.compile(r":([^:/]*-)?cloud$", re.IGNORECASE)
# OpenAI's API, or one of its regions, such as eu.api.openai.com.
_OPENAI = re.compile(r"https://([a-z]+\.)?api\.openai\.com(:443)?(/|$)", re.IGNORECASE | re.ASCII)


class LanguageModelOptions(Options):
    """The options of a local or served language model."""

    model: str = Field(
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        min_length=1,
        description="Language model: a Hugging Face name or a folder; with base_url, its name on that server.",
    )
    chat: bool = Field(False, description="Send each prompt as a chat message. Automatic if a server offers only chat.")
    precision: Literal["float32", "bfloat16", "float16", "int8", "auto"] = Field(
        "auto",
        description="Number format of a local language model. auto takes 8 bits on a CPU, if they agree with float32. "
        "The other small formats are for saving memory. Default with the preset paper: float32.",
    )
    scoring: Literal["auto", "likelihood", "first-token", "generate"] = Field(
        "auto",
        description="How a label is chosen: by the probability of all its tokens, by that of its first token (servers "
        "only), or by generating text. auto takes the first of these that the model offers.",
    )
    base_url: str | None = Field(None, description="An OpenAI-compatible server, such as http://127.0.0.1:8080/v1.")
    api_key_env: str | None = Field(
        None, description="Environment variable with the server's API key. Default: OPENAI_API_KEY for OpenAI itself."
    )
    window: PositiveInt = Field(4096, description="Context window of a served model, in tokens.")
    concurrency: int = Field(4, ge=1, le=256, description="Maximum number of simultaneous requests to the server.")
    timeout: PositiveFloat = Field(60, description="Seconds to wait for the server's answer to one request.")
    retries: NonNegativeInt = Field(4, description="Retries of a server request after a time-out, 429 or 5xx status.")
    input_price: NonNegativeFloat | None = Field(None, description="A server's price per million prompt tokens.")
    output_price: NonNegativeFloat | None = Field(None, description="A server's price per million generated tokens.")
    reasoning_effort: str | None = Field(
        None, min_length=1, description="How long a served model may reason first, such as none, low or high."
    )

    def remote_host(self) -> str | None:
        """Return the other machine that receives the prompts, if any: the server, or a cloud that it forwards to."""
        is_forwarded = self.base_url and _OLLAMA_CLOUD_TAG.search(self.model.strip())
        return self.remote_server() or ("ollama.com" if is_forwarded else None)

    def remote_server(self) -> str | None:
        """Return the server's host unless it is this machine. Names are not resolved: only localhost is local."""
        host = urlsplit(self.base_url).hostname if self.base_url else None
        try:
            address = ipaddress.ip_address(host or "")
        except ValueError:
            return None if host == "localhost" else host
        return None if address.is_loopback or address.is_unspecified else host

    def is_openai(self) -> bool:
        """Return whether the server is OpenAI's own, over HTTPS. Only that gets the user's OpenAI key unasked."""
        return bool(_OPENAI.match(self.base_url or ""))

    def check_back_end(self) -> None:
        """Raise `InputError` if the options conflict. No message repeats a value, since that might be an API key."""
        if self.api_key_env is not None and not re.fullmatch(r"[A-Z_][A-Z0-9_]*", self.api_key_env):
            raise InputError("api_key_env takes the name of an environment variable, in capitals, not the key.")
        if self.base_url is None:
            unused = [name for name in _SERVER_OPTIONS if getattr(self, name) is not None]
            if unused or self.scoring == "first-token":
                name = unused[0] if unused else "scoring=first-token"
                raise InputError(f"{name} is for a served model. Give base_url, or leave it out.")
            return
        try:
            url = urlsplit(self.base_url)
            is_address = url.scheme in {"http", "https"} and url.hostname and url.port != 0
        except ValueError:
            is_address = False
        if not is_address or re.search(r"[\s\\]", self.base_url):
            raise InputError("base_url must be an address such as http://127.0.0.1:8080/v1.")
        if "@" in url.netloc or url.query or url.fragment:
            raise InputError("base_url is stored with the run, so it may hold no password or query. Use api_key_env.")
        if self.reasoning_effort and self.scoring == "likelihood":
            raise InputError("reasoning_effort is for chat requests, which cannot give scoring=likelihood. Use auto.")
        if self.precision not in {"auto", "float32"}:
            raise InputError("A server chooses its own precision. Leave precision out.")
