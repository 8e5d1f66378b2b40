"""Which examples a user's prompts show (Arora and Ré 2022, section 4.3)."""

from baselines_icl.options import PromptOptions
from leaf_data.access import Access, Silo
from leaf_data.examples import Examples
from prompts.template import Shot
from silo_core.seeds import generator


class Demonstrations:
    def __init__(self, access: Access, options: PromptOptions, seed: int) -> None:
        self._most, self._seed = options.shots, seed
        self._pool = access.pool() if options.demos == "pooled" and options.shots else None

    def of(self, silo: Silo) -> list[Shot]:
        """A user with few examples gets few, also from the pool, so that the policies differ in one thing."""
        source = silo.train if self._pool is None else self._pool
        random = generator(self._seed, "demonstrations", silo.user)
        return shots(source.take(random.choice(len(source), min(self._most, len(silo.train)), replace=False)))


def shots(examples: Examples) -> list[Shot]:
    return [Shot(text=row["text"], label=row.get("label", "")) for row in examples.table.to_pylist()]
