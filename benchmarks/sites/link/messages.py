"""The messages of a study. In an exchange, every site sends one, and the coordinator answers all with the same."""

import json
from collections.abc import Collection, Sequence
from typing import Literal

import numpy as np
from flwr.app import ConfigRecord, Message, RecordDict
from pydantic import BaseModel

from silo_core.errors import InputError, MethodError, listed

INTEGER = np.dtype("<u8")
"""The numbers in the body of a `sum`."""
_RECORD = "silobench"
_CAUSES = {
    "study": "The study's settings at {} differ from the others'. Hand out the folders of one `sites init` again.",
    "code": "Silobench at {} is another version than at the others. Install the same one at every site.",
    "inputs": "The file at {} has other inputs than the others': a text, features, or both. Check its columns.",
    "users": "A column of users was found in some sites' files and not in others, and {} is the exception. If that is "
    "right, give --user-column to `sites join` wherever there is one. If not, give --user-column none.",
    "columns": "The feature columns at {} differ from the others'. Each site's terminal names its own. Give all "
    "files the same columns, or name those to use with --feature-columns of `sites init`.",
    "models": "The pretrained models at {} are other versions than at the others. Download them again there.",
    "keys": "The keys of secure aggregation are not those that {} expects. Its terminal says more.",
    "input": "There is a fault in the data or the settings at {}. Its terminal names the cause.",
    "failed": "there was an error at {}. Its terminal names the cause. Remove it, and run the same commands again. "
    "To change a setting, start a new study.",
    "step": "the messages of {} do not fit together. Start a new study, with `sites init`.",
}
"""All that a site can say about an error. The error's own text stays there, since it may quote a row."""


class Envelope(BaseModel):
    """One message, in either direction."""

    kind: Literal["share", "sum", "result", "stop", "answer", "ask", "done"]
    """A site sends one of the first four. The coordinator sends `stop`, or one of the last three."""
    number: int = -1
    """The number of the exchange. In `ask` it is the one to send again, or -1 for the site's latest."""
    body: bytes = b""
    left: int = 0
    """How many more exchanges the present training will take."""

    def content(self) -> RecordDict:
        """Return it as the content of a Flower message."""
        return RecordDict({_RECORD: ConfigRecord(self.model_dump())})

    @classmethod
    def of(cls, message: Message) -> "Envelope | None":
        """Return what a Flower message holds, or None if that is no message of a study."""
        try:
            return cls.model_validate(dict(message.content.config_records[_RECORD]))
        except (KeyError, ValueError):
            return None


class Stop(Exception):
    """The study cannot go on, for one of the fixed causes. `details` are for this terminal alone."""

    def __init__(self, cause: str, sites: Sequence[str], details: str = "") -> None:
        self.envelope = Envelope(kind="stop", body=json.dumps([cause, list(sites)]).encode())
        self._cause, self._text = cause, f"{_CAUSES[cause].format(listed(sites, 'and'))} {details}".strip()

    @classmethod
    def of(cls, envelope: Envelope, names: Collection[str]) -> "Stop":
        """Return the stop that a message reports, about some of the sites with these names."""
        try:
            cause, sites = json.loads(envelope.body)
            return cls(cause, [name for name in names if name in sites])
        except (ValueError, TypeError, KeyError):
            return cls("step", list(names))

    def error(self) -> Exception:
        """Return the error with which a command ends."""
        return MethodError(self._text.rstrip(".")) if self._cause in {"failed", "step"} else InputError(self._text)
