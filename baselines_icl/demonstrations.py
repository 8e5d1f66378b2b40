"""Which examples a user's prompts show (Arora and Ré 2022, section 4.3)."""

from baselines_icl.options import PromptOptions
from leaf_data.access import Access, Silo
from leaf_data.examples import Examples
from prompts.template import Shot, Template
from silo_core.errors import MethodError
from silo_core.seeds import generator


class Demonstrations:
    def __init__(self, access: Access, template: Template, options: PromptOptions, seed: int) -> None:
        self._most, self._seed = options.shots, seed
        self._pool = access.pool() if options.demos == "pooled" and options.shots else None
        self._public = template.demonstrations[: options.shots] if options.demos == "public" else None
        if options.shots and self._public == []:
            raise MethodError("this task has no public demonstrations. Give some in the file of --classes")

    def of(self, silo: Silo) -> list[Shot]:
        """A user with few examples gets few, also from the pool, so that the policies differ in one thing."""
        if self._public is not None:
            return self._public
        source = silo.train if self._pool is None else self._pool
        random = generator(self._seed, "demonstrations", silo.user)
        return shots(
            source.take(random.choice(len(source), min(self._most, len(silo.train), len(source)), replace=False))
        )


def shots(examples: Examples) -> list[Shot]:
    """A training example of next words is shown whole."""
    return [
        Shot(text=row["whole"])
        if "whole" in row
        else Shot(text=row["text"], label=row.get("label", ""), context=row.get("context") or "")
        for row in examples.table.to_pylist()
    ]
