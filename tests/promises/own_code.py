"""A user's own method, strategy, client and models, written only against the manual."""

import torch
from flwr.serverapp.strategy import FedAvg
from pydantic import Field

import benchmarks

RECEIVED = {}
"""The objects that Silobench handed to this code, for `interface.py` to inspect."""


class ConstantOptions(benchmarks.Options):
    position: int = Field(0, description="Which class to predict.")


def constant(given):
    silo = next(iter(given.access.silos()))
    RECEIVED.update(assignment=given, silo=silo, examples=silo.train)
    return benchmarks.Outcome([given.access.classes[given.options.position]] * len(given.access.test_inputs()))


CONSTANT = benchmarks.Method("constant", "Always the same class", ["text class"], constant, ConstantOptions)


class Strategy(FedAvg):
    def aggregate_train(self, server_round, replies):
        replies = list(replies)
        RECEIVED["reply"] = replies[0].content
        return super().aggregate_train(server_round, replies)


class Client:
    def __init__(self, pull):
        self.pull = pull

    def train(self, turn):
        RECEIVED["turn"] = turn
        turn.fit(self.pull)

    def personalise(self, turn):
        RECEIVED["personal turn"] = turn


class Vowels(torch.nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.linear = torch.nn.Linear(5, len(classes))

    def forward(self, texts):
        return self.linear(torch.tensor([[text.count(vowel) / 4 for vowel in "aeiou"] for text in texts]))


class WordPicker(benchmarks.Learner):
    """Answers with the passage's word at a learnt position."""

    def __init__(self, classes):
        super().__init__()
        self.positions = torch.nn.Parameter(torch.zeros(4))

    def losses(self, examples):
        passages = [passage.split() for passage in examples.column("context")]
        targets = [words.index(answer) for words, answer in zip(passages, examples.labels, strict=True)]
        return -self.positions.log_softmax(0)[targets]

    def predict(self, examples):
        return [passage.split()[self.positions.argmax()] for passage in examples.column("context")], None
