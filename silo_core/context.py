"""The settings that say how a method is run. They are plain values, so they can be sent to another process."""

from dataclasses import dataclass, replace
from pathlib import Path


@dataclass(frozen=True)
class Context:
    """How one method is run: its seed, device, engine, and use of the cache and of checkpoints."""

    name: str = ""
    """The method's name in this run, shown in its progress bars."""
    seed: int = 0
    device: str = "cpu"
    engine: str = "local"
    """What runs the users' work: `local` for this process, or `ray`."""
    use_cache: bool = True
    offline: bool = True
    """Whether a model that the method can do without is used only if it is on this machine."""
    keep_prompts: bool = False
    """Whether the prompts are stored with the predictions."""
    metric: str = "accuracy"
    """The metric to maximise when a method tunes a setting."""
    ray_address: str | None = None
    checkpoints: str | None = None
    """A folder for the checkpoints from which an interrupted method resumes. It is removed once that has a result."""
    outputs: str | None = None
    """Without `use_cache`, a folder that keeps models' outputs between calls. By default `checkpoints` does."""

    def for_part(self, part: str) -> "Context":
        """Return the context of an inner method, which has a name and a checkpoint folder of its own."""
        checkpoints = self.checkpoints and str(Path(self.checkpoints, "parts", part))
        return replace(self, name=f"{self.name}: {part}", checkpoints=checkpoints)
