"""Privacy levels, and the ledger from which a result's level is derived."""

from enum import StrEnum


class Privacy(StrEnum):
    """From the most private to the least."""

    LOCAL = "local"
    FEDERATED_DP = "federated-dp"
    FEDERATED = "federated"
    POOLED = "pooled"
    REMOTE = "remote"


MEANINGS = {
    Privacy.LOCAL: "a user's answers depend only on their own data, public models and the class list",
    Privacy.FEDERATED_DP: "model updates leave the device, under user-level differential privacy",
    Privacy.FEDERATED: "model updates leave the device",
    Privacy.POOLED: "other users' raw data is used",
    Privacy.REMOTE: "prompts go to a server that is not on this machine",
}


class Ledger:
    """Whatever hands out users' data writes here. The level is the least private entry."""

    def __init__(self) -> None:
        self.level = Privacy.LOCAL

    def record(self, level: Privacy) -> None:
        self.level = max(self.level, level, key=list(Privacy).index)
