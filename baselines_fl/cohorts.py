"""Who takes part in a round: a function of the seed and the round, and of nothing that happened before."""

from leaf_data.federation import Federation
from silo_core.errors import MethodError
from silo_core.seeds import generator


class Cohorts:
    def __init__(self, federation: Federation, size: int, seed: int) -> None:
        self.population = federation.population
        if not len(self.population):
            raise MethodError("no user has a training example")
        self.size, self._seed = min(size, len(self.population)), seed

    def __call__(self, round_number: int) -> list[int]:
        drawn = generator(self._seed, "cohort", round_number).choice(len(self.population), self.size, replace=False)
        return sorted(self.population[drawn].tolist())

    def everyone(self, rounds: int) -> list[int]:
        """Who takes part in any of so many rounds."""
        return sorted({user for number in range(1, rounds + 1) for user in self(number)})
