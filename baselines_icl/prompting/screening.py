"""Pass every text of a prompt through a guard before the model sees it, and record each user's exposure."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from baselines_icl.options import PromptOptions
from baselines_icl.prompting.demonstrations import Question
from prompts.fitting import FittedPrompt
from prompts.template import Shot, one_line
from silo_core.costs import UserCosts


@dataclass(frozen=True)
class Ruling:
    """The guard's decision on one text."""

    text: str | None
    """The text that may be sent; None if it is blocked."""
    how: str
    """`unchanged`, `rewritten`, `masked` or `blocked`."""
    before: float | None
    """The risk of the original text; None if it cannot be scored."""
    after: float | None
    """The risk of the text that is sent; None if it is blocked or cannot be scored."""
    flagged: bool
    """Whether the guard considers the original text too risky."""


Judge = Callable[[list[str]], list[Ruling]]
"""A guard, as a function that returns a decision for each text. If it raises an error, no prompt is written."""


class Screen:
    """Applies a guard's decisions to prompts, and records which texts each user offered and sent."""

    def __init__(self, judge: Judge, questions: Sequence[Question], options: PromptOptions, has_classes: bool) -> None:
        self._judge, self._shots_are_own = judge, options.demos == "own"
        # A class's name is public, but an answer is the user's text.
        self._parts = ("text", "context") if has_classes else ("text", "context", "label")
        self._owners = [question.silo.user for question in questions]
        self._rulings: dict[str, Ruling] = {}
        self._offered: dict[str, set[str]] = {user: set() for user in self._owners}
        self._sent: dict[str, set[str]] = {user: set() for user in self._owners}
        self.blocked: set[int] = set()
        """The indices of the test inputs that were blocked."""
        self._withheld = 0

    def admit(self, numbers: Sequence[int], prompts: Sequence[FittedPrompt]) -> list[tuple[list[Shot], Shot] | None]:
        """Return the demonstrations and the input that each prompt may show, or None if its input is blocked.

        `numbers` has the index of each prompt's test input. A blocked demonstration is left out.
        """
        texts = (text for fitted in prompts for shot in (*fitted.shots, fitted.query) for text in self._texts(shot))
        new = [text for text in dict.fromkeys(texts) if text not in self._rulings]
        self._rulings |= dict(zip(new, self._judge(new), strict=True))
        return list(map(self._admitted, numbers, prompts))

    def _admitted(self, number: int, fitted: FittedPrompt) -> tuple[list[Shot], Shot] | None:
        user = self._owners[number]
        own = [*fitted.shots, fitted.query] if self._shots_are_own else [fitted.query]
        self._offered[user].update(text for shot in own for text in self._texts(shot))
        if (query := self._ruled(fitted.query)) is None:
            self.blocked.add(number)
            return None
        self._sent[user].update(text for shot in own if self._ruled(shot) for text in self._texts(shot))
        shots = [ruled for shot in fitted.shots if (ruled := self._ruled(shot))]
        self._withheld += len(fitted.shots) - len(shots)
        return shots, query

    def _texts(self, shot: Shot) -> list[str]:
        return [text for part in self._parts if (text := one_line(getattr(shot, part)))]

    def _ruled(self, shot: Shot) -> Shot | None:
        """Return the example with the texts that the guard allows, or None if it blocks one of them."""
        changed = {part: self._rulings[text].text for part in self._parts if (text := one_line(getattr(shot, part)))}
        return None if None in changed.values() else shot.model_copy(update=changed)

    def details(self) -> dict[str, Any]:
        """Return the guard's counts for the result. A text counts once, however many prompts contain it."""
        rulings = self._rulings.values()
        return {
            "guarded_texts": len(rulings),
            "flagged_texts": sum(ruling.flagged for ruling in rulings),
            "unscored_texts": sum(ruling.before is None for ruling in rulings),
            **{f"{how}_texts": sum(one.how == how for one in rulings) for how in ("rewritten", "masked", "blocked")},
            "blocked_inputs": len(self.blocked),
            "withheld_shots": self._withheld,
        }

    def exposure(self) -> UserCosts:
        """Return the highest risk among each user's own texts, before the guard and as sent. An unscored text has 1."""

        def highest(texts: dict[str, set[str]], when: str) -> list[float]:
            risks = ([getattr(self._rulings[text], when) for text in own] for own in texts.values())
            return [float(np.nan_to_num(np.array(own, float), nan=1).max(initial=0)) for own in risks]

        return {"unguarded_exposure": highest(self._offered, "before"), "exposure": highest(self._sent, "after")}
