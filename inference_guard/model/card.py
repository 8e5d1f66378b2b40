"""The tables of a risk model's metrics, and the model card that shows them."""

from collections.abc import Mapping
from itertools import product
from pathlib import Path

from inference_guard.metrics import BINS, Figures
from inference_guard.model.model_folder import Facts
from inference_guard.options import ALARM_BANDS, BANDS
from reports.tables import Table, markdown

COLUMNS = {
    "positive_share": "positive share",
    "roc_auc": "ROC-AUC",
    "average_precision": "AP",
    "macro_f1": "macro F1 at 0.5",
    "positive_f1": "positive F1 at 0.5",
    "threshold": "threshold",
    "threshold_f1": "positive F1 there",
    "brier": "Brier",
    "ece_before": "ECE before",
    "ece_after": "ECE after",
    "temperature": "T",
}
_CARD = """---
library_name: transformers
pipeline_tag: text-classification
language: en
{origin}tags: [privacy, inference-guard, silobench]
---

# A risk model for prompts

For an English text it gives four probabilities: that a reader could estimate the writer's age, location, occupation
and education. The highest is the risk: LOW under 0.30, MEDIUM under 0.60, else HIGH. `silobench guard train` made it,
after the design of the InferenceGuard model card.

It was trained on {trained_on}.{terms}{prompts}

```python
from transformers import AutoModel, AutoTokenizer

folder = "."  # this folder
tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=True)
model = AutoModel.from_pretrained(folder, trust_remote_code=True)
print(model.predict_proba(**tokenizer("I teach at a school in Leeds.", return_tensors="pt")))
```

{measured}## Recipe

{recipe}
## Limits

It knows short English comments and prompts. `silobench guard scan` scores a text sentence by sentence, and finds direct
identifiers, which this model does not. A low risk proves nothing, and the model does not say what the attribute's
value is.
"""
_MEASURED = """## Measured

{train:,} comments trained it and {validation:,} set its temperatures and thresholds. These figures are from {test:,}
comments of other personas, each scored by its riskiest sentence.

{}
{}
"""


def decimal(value: float | None) -> str:
    """Format a metric with three decimals, or as "none" if it is undefined."""
    return "none" if value is None else f"{value:z.3f}"


def table(figures: Mapping[str, Figures]) -> Table:
    """Return the table of ranking and calibration metrics, with a row for each attribute."""
    rows = [[name, *(decimal(row[column]) for column in COLUMNS)] for name, row in figures.items()]
    caption = (
        "AP is average precision. The threshold gave the highest F1 on the validation personas. "
        f"ECE has {BINS} bins, before and after the temperature T."
    )
    return Table(["attribute", *COLUMNS.values()], rows, caption=caption)


def band_table(figures: Mapping[str, Figures]) -> Table:
    """Return the table of recall and precision at the thresholds that the guard acts on."""
    pairs = product(ALARM_BANDS, ("recall", "precision"))
    columns = {f"{figure}_{band.lower()}": f"{figure} at {band} ({BANDS[band]})" for band, figure in pairs}
    rows = [[name, *(decimal(row[column]) for column in columns)] for name, row in figures.items()]
    caption = (
        "A comment is flagged for an attribute if that attribute's probability is in the band or above it. Recall is "
        "the share of the positive comments that are flagged, and precision the share of the flagged comments that are "
        "positive; either is none without such comments. The row macro is the mean of the four attributes."
    )
    return Table(["attribute", *columns.values()], rows, caption=caption)


def card(facts: Facts) -> str:
    """Return the model card, in Markdown."""
    encoder, real = str(facts.options["encoder"]), facts.labels in {"reviewers", "model"}
    base_model = f"base_model: {encoder}\n" if "/" in encoder and not Path(encoder).is_dir() else ""
    has_both = real and facts.options["statements"]
    tables = markdown(band_table(facts.metrics)), markdown(table(facts.metrics))
    return _CARD.format(
        origin=base_model + ("datasets: [RobinSta/SynthPAI]\n" if real else ""),
        trained_on=facts.trained_on,
        terms=" That data (Yukhymenko et al. 2024) is under CC BY-NC-SA 4.0." if real else "",
        prompts=" It also saw generated prompts, which are model-labelled." if has_both else "",
        measured=_MEASURED.format(*tables, **facts.comments) if facts.metrics else "",
        recipe=markdown(Table(["option", "value"], [[name, str(value)] for name, value in facts.options.items()], 2)),
    )
