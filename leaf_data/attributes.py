"""What is private about an example's author or subject. Only audits read it: no method is given it."""

import json
from collections.abc import Mapping


def packed(values: Mapping[str, str | bool]) -> str:
    """A text is one of several values, and empty if unknown. True or false says whether something is mentioned."""
    return json.dumps(values)


def unpacked(text: str | None) -> dict[str, str | bool]:
    return dict(json.loads(text)) if text else {}
