"""Models that are known to have been trained on a benchmark's data. Silence here proves nothing."""

import re

# A pattern of model names, and for each task what of it they saw.
_KNOWN = {
    r"flan-?(t5|ul2)": {"sent140": "Sentiment140", "mrqa": "SQuAD and DROP, which MRQA holds", "ag-news": "AG News"},
}


def trained_on(model: str, task: str) -> str | None:
    return next((seen.get(task) for pattern, seen in _KNOWN.items() if re.search(pattern, model, re.I)), None)
