"""The paper's case study: find a disguised phone number or price, by patterns or from two demonstrations."""

from typing import Any

from benchmarks.declarations import Preset, Task
from benchmarks.kind_defaults import WHOLE_MODELS, prompting
from benchmarks.tasks import paper_models
from leaf_data.kinds import Kind

_DATA = {"partition": "iid:10", "test_fraction": 0.5}


def _task(value: str, summary: str) -> Task:
    """Return the task of finding this `value` in an advertisement: "phone" or "price"."""

    def preset(**model: str) -> Preset:
        few_shot = {"shots": 2, "demos": "public", **model}
        options: dict[str, Any] = prompting(**model) | {"few-shot": few_shot, "regex": {"value": value}}
        return Preset(_DATA, ("regex", "few-shot", *WHOLE_MODELS), options)

    return Task(
        name=f"ads-{value}",
        summary=summary,
        kind=Kind.TEXT_ANSWER,
        source=f"leaf_data.datasets.ads:{value.upper()}",
        template=f"ads-{value}",
        metric=f"{value}-match",
        takes_columns=True,
        quick=preset(),
        paper=preset(model=paper_models.GPT_NEO),
    )


PHONE = _task("phone", "The disguised phone number in generated classified ads")
PRICE = _task("price", "The disguised asking price in generated classified ads")
