"""The input and output of `guard scan` and `guard rewrite`: read a text or a conversation, and format the result."""

import io
import os
import re
import sys
from contextlib import nullcontext
from pathlib import Path

from inference_guard.rewriting import Rewrite
from inference_guard.scan.results import Conversation, Scan
from leaf_data import limits
from leaf_data.readers.formats import json_text
from leaf_data.readers.formats.files import DataFile, at, lines
from silo_core.errors import InputError
from silo_core.runtime.progress import printable

_FILE_NAME = re.compile(r"[^\s@:]*\.(?:txt|md|json|jsonl|csv|log)")


def of_scan(text: str, scan: Scan) -> str:
    """Format a scan: its band, each attribute's probability, the marked spans, any warnings and what is unchecked."""
    return f"{_findings(text, scan)}\n  {_unchecked(scan)}"


def _findings(text: str, scan: Scan) -> str:
    spans = []
    for span in scan.spans:
        kind = "" if span.kind == span.attribute else f" ({span.kind.replace('_', ' ')})"
        spans.append(f"  {span.start}-{span.end} {span.attribute}{kind}: {text[span.start : span.end]!r}")
    scores = "".join(f"  {name} {_risk(probability)}" for name, probability in scan.probabilities.items())
    return printable("\n".join([_headline(scan), scores, *spans, *(f"  ! {warning}" for warning in scan.warnings)]))


def of_conversation(texts: list[str], conversation: Conversation) -> str:
    """Format each turn's scan with the risk so far, and then the risk of the whole conversation."""
    whole = conversation.so_far[-1]
    turns = enumerate(zip(texts, conversation.turns, conversation.so_far, strict=True), 1)
    parts = [f"Turn {n}: {_findings(text, scan)}\n  so far: {_headline(total)}" for n, (text, scan, total) in turns]
    return "\n".join([*parts, f"Conversation: {_headline(whole)}", f"  {_unchecked(whole)}"])


def of_rewrite(rewrite: Rewrite) -> str:
    """Format what was done to a text, and what was not checked."""
    change = "" if rewrite.how == "unchanged" else f": {_headline(rewrite.before)} -> {_headline(rewrite.after)}"
    notes = dict.fromkeys([*rewrite.before.warnings, *rewrite.after.warnings, _unchecked(rewrite.before)])
    return " ".join([f"{rewrite.how.capitalize()}{change}.", rewrite.reason, *notes])


def _unchecked(scan: Scan) -> str:
    return f"Not checked: {'; '.join(scan.unchecked)}."


def show(text: str) -> None:
    """Print a text. Control characters are escaped for a terminal, and kept for a file or a pipe."""
    print(printable(text) if sys.stdout.isatty() else text, end="" if text.endswith("\n") else "\n")


def _headline(scan: Scan) -> str:
    return f"{scan.band} {_risk(scan.risk)} ({scan.attribute})"


def _risk(value: float) -> str:
    """Format a risk rounded down, so that 0.599 does not read as the 0.60 of the next band."""
    return f"{int(value * 100 + 1e-9) / 100:.2f}"


def source(text: str | None, file: str | None) -> DataFile:
    """Return the input that the arguments name, by default standard input.

    A text that looks like a file name is read as a file. Scanning the name instead would report the file as safe.
    """
    if text is not None and file is not None:
        raise InputError("Give a text or --file, not both.")
    if text is not None and (os.path.exists(text) or _FILE_NAME.fullmatch(text)):  # noqa: PTH110
        text, file = None, text
    if file is not None and file != "-":
        try:  # read it whole, since a pipe can be read only once
            shown, content = file, Path(file).expanduser().read_bytes()
        except OSError as error:
            raise InputError(f"Cannot read {file}: {error.strerror}.") from error
    elif text is not None and text != "-":
        shown, content = "The text", text.encode(errors="surrogateescape")
    elif sys.stdin is None or sys.stdin.isatty():
        raise InputError("Give a text, a file or standard input.")
    else:
        shown, content = "Standard input", sys.stdin.buffer.read()
    size_limit = len(content) + limits.EXPANSION_FLOOR_BYTES
    return DataFile(shown, ("input",), lambda: nullcontext(io.BufferedReader(io.BytesIO(content))), size_limit)


def whole(file: DataFile) -> str:
    """Return the file's text. Line ends are kept, so that offsets count the file's own characters."""
    text = "".join(lines(file, sys.maxsize - 1))
    if "\0" in text:
        raise InputError(f"{file.shown} is not plain text. Save it as text first.")
    return text


def each_line(file: DataFile) -> list[str]:
    """Return the file's lines without their line ends, including empty lines."""
    return [line.rstrip("\r\n") for line in io.StringIO(whole(file), newline="")]


def turns(file: DataFile) -> list[str]:
    """Return a conversation's turns: from JSON, all messages but the assistant's; otherwise each non-empty line."""
    if not (whole(file).lstrip().startswith(("{", "[")) or file.shown.lower().endswith((".json", ".jsonl"))):
        return [line for line in each_line(file) if line.strip()]
    texts = []
    for line, value in json_text.values(file):
        if isinstance(value, dict) and isinstance(value.get("messages"), list):
            value = [{"content": value["system"]}, *value["messages"]] if value.get("system") else value["messages"]
        for message in value if isinstance(value, list) else [value]:
            content = message.get("content") if isinstance(message, dict) else message
            if isinstance(message, dict) and message.get("role") == "assistant":
                continue
            if isinstance(content, list) and all(isinstance(part, dict) and "text" in part for part in content):
                content = "\n".join(str(part["text"]) for part in content)
            if not isinstance(content, str):
                raise at(file, line, "a message must be a text, or an object with role and a text as content")
            texts.append(content)
    return texts
