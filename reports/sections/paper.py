"""The size of each task's data, beside the figures of Arora and Ré (2022), Table 4."""

from collections.abc import Sequence

from reports.analysis.comparison import Comparison
from reports.tables import Table

_SOURCE = 'Arora and Ré, "Can Foundation Models Help Us Achieve Perfect Secrecy?" (2022)'

_TABLE_4 = {
    "reddit": ["non-IID", "34.1", "25,500"],
    "mrqa": ["non-IID", "501.5", "3,000"],
    "sent140": ["non-IID", "2.4", "286,600"],
    "20news": ["IID", "113.1", "7,500"],
    "celeba": ["IID", "21.4", "11,100"],
    "cifar10": ["IID", "varied", "10,000"],
    "femnist": ["IID", "226.8", "81,700"],
}
"""For each task, how the paper describes its users, their training examples, and the number of test examples."""


def table4(comparisons: Sequence[Comparison]) -> Table:
    """Return the size of each task's data, beside the paper's."""
    rows = []
    for comparison in comparisons:
        task, data = comparison.results.task, comparison.results.data
        sizes = [f"{data.users:,}", f"{data.train_examples / data.users:,.1f}", f"{data.all_test_examples:,}"]
        rows.append(
            [task, "artificial" if data.made_users else "real", *sizes, f"{data.test_examples:,}", *_TABLE_4[task]]
        )
    header = ["task", "users are", "users", "training examples a user", "test examples", "scored"]
    header += ["quoted: users", "quoted: examples a user", "quoted: test examples"]
    caption = f"The data of each task. The last three columns are quoted from {_SOURCE}, Table 4."
    return Table(header, rows, 2, ("Synthetic demo data. " if comparisons[0].demo else "") + caption)
