"""Why there is no verdict, and what to do about it, in words."""

import shlex
from collections.abc import Sequence

from reports.analysis.comparison import Comparison
from reports.analysis.obstacles import Obstacle

PROGRAM = "silobench "
HEADLINES = {
    "synthetic": "A demonstration on synthetic data, which decides nothing",
    "one user": "Nothing to decide: one user is no federation",
}


def sentences(comparison: Comparison, obstacle: Obstacle, folders: Sequence[str]) -> list[str]:
    """Return the paragraphs on an obstacle. `folders` are the run folders, as a command should name them."""
    names = ", ".join(obstacle.methods)
    resume = f"{PROGRAM}{shlex.join(['run', '--config', f'{folders[0]}/run.toml', '--out', folders[0]])}"
    if len(folders) > 1:
        resume = "repeat the command that made these runs."
    match obstacle.cause:
        case "synthetic":
            return ["The users and their examples are made up. To decide, run on real data."]
        case "one user":
            return ["A federated method would train on this user's examples alone. --user-column names the users."]
        case "unfinished":
            return [f"The run has not finished {names}. If it has stopped, resume it: {resume}"]
        case "failed":
            return [f"{names} failed, and might have changed the verdict. Remove the cause, and run again: {resume}"]
        case "cut":
            return [
                f"For {names}, most inputs are the same once they are cut to the length that the model reads. Remove "
                "the text that they begin with, or raise max_tokens and name a model that reads so many."
            ]
        case "language":
            language = comparison.entries[obstacle.methods[0]].result.unknown_language
            return [
                f"{names} cannot be recommended, since a model does not know the texts' language ({language}), and no "
                "other method stands in for that side. Name a model that knows it."
            ]
        case "seen":
            unseen = int(comparison.examples["seen"].eq(False).sum())
            which = f"All but {unseen:,} of the" if unseen else "All"
            return [
                f"{which} {len(comparison.examples):,} test inputs were seen in training, so "
                f"memorising would be enough.{on_repeats(comparison)}"
            ]


def on_repeats(comparison: Comparison) -> str:
    """Return what a user can do about test inputs that are also training inputs."""
    data = comparison.results.data
    advice = " If inputs will repeat so in real use, give --repeats legitimate."
    if "text" not in data.columns:
        return advice
    if data.similar_test_examples:
        return f"{advice} If not, give --group-column with a column that is equal for the copies of a text."
    return f"{advice} If not, give --group-column {shlex.quote(data.columns['text'])}."
