"""What a method costs one user for one task, in bytes, FLOPs and time on a device, and when another is cheaper."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import Field, PositiveFloat

from reports.units import counted
from silo_core.errors import unknown
from silo_core.options import Options
from silo_core.outcome import COSTS
from silo_core.storage.files import read_toml

if TYPE_CHECKING:
    from reports.analysis.comparison import Comparison, Entry

BITS = (32, 16, 8, 4)
"""The precisions, in bits for each weight, at which a model is tested for fitting a device."""
FIT_HEADINGS = [f"fits at {bits} bits" for bits in BITS]


class Device(Options):
    """A user's device: its network speed in Mbit/s, its peak speed in TFLOP/s, and its memory and storage."""

    name: str = Field(min_length=1)
    download_mbps: PositiveFloat
    upload_mbps: PositiveFloat
    tflops: PositiveFloat
    memory_gb: PositiveFloat
    storage_gb: PositiveFloat
    memory_share: float = Field(0.5, gt=0, le=1)
    """The share of the memory that one app may take. The system and other apps need the rest; half is assumed."""

    @property
    def app_memory_bytes(self) -> float:
        """The memory that one app may take."""
        return 1e9 * self.memory_gb * self.memory_share

    def transfer_seconds(self, download_bytes: float, upload_bytes: float) -> float:
        """Return the time to download and upload this much, at full speed and without latency."""
        return 8e-6 * (download_bytes / self.download_mbps + upload_bytes / self.upload_mbps)

    def compute_seconds(self, flops: float) -> float:
        """Return the time for this many FLOPs at peak speed."""
        return flops / (1e12 * self.tflops)

    def describe(self) -> str:
        """Return the device's name and figures, for a caption."""
        return (
            f"{self.name}: {self.download_mbps:g} Mbit/s down and {self.upload_mbps:g} up, {self.tflops:g} TFLOP/s, "
            f"{self.memory_gb:g} GB of memory, of which an app may take {self.memory_share:.0%}, "
            f"{self.storage_gb:,g} GB of storage"
        )


DEVICES = {
    # Arora and Ré (2022), Table 3.
    "phone": Device(name="phone", download_mbps=61, upload_mbps=8, tflops=16, memory_gb=4, storage_gb=1000),
    # Round figures for a laptop with a small GPU on a home line. They are assumed, not measured.
    "laptop": Device(name="laptop", download_mbps=200, upload_mbps=30, tflops=4, memory_gb=16, storage_gb=500),
}


def device_named(name: str) -> Device:
    """Return the built-in device with this name, or read a device from the TOML file at this path."""
    if name in DEVICES:
        return DEVICES[name]
    if not name.lower().endswith(".toml") and not Path(name).expanduser().is_file():
        raise unknown("device", name, [*DEVICES, "FILE.toml"])
    return Device.parse({"name": Path(name).stem, **read_toml(Path(name))}, name)


@dataclass(frozen=True)
class Bill:
    """What a method costs one user for one task. `docs/deciding.md#costs` defines each cost."""

    download_bytes: float
    upload_bytes: float
    training_flops: float
    inference_flops: float
    """The FLOPs of one prediction."""
    storage_bytes: float
    memory_bytes: float
    shared_bytes: float
    """The part of the download that is a frozen model, which other tasks can use too."""
    parameters: float
    model_bytes: float | None = None
    """The part of `memory_bytes` that is those parameters as they are loaded; None if it equals `storage_bytes`."""

    def fits(self, device: Device, bits: int) -> bool:
        """Return whether the model fits the device's storage and an app's memory, with weights of this many bits."""
        loaded = self.storage_bytes if self.model_bytes is None else self.model_bytes
        weights = self.parameters * bits / 8 if self.parameters else loaded
        memory = self.memory_bytes - loaded + weights
        return memory <= device.app_memory_bytes and weights <= 1e9 * device.storage_gb

    def fit_cells(self, device: Device) -> list[str]:
        """Return "yes" or "no" for each of `FIT_HEADINGS`."""
        return ["yes" if self.fits(device, bits) else "no" for bits in BITS]

    def describe_fit(self, device: Device) -> str:
        """Say whether, and at which precision, the model fits the device."""
        fitting = [bits for bits in BITS if self.fits(device, bits)]
        if not fitting:
            return f"does not fit the {device.name}, even at {BITS[-1]} bits"
        return f"fits the {device.name}" + (f" only at {fitting[0]} bits or fewer" if fitting[0] < BITS[0] else "")

    def transfer_seconds(self, device: Device) -> float:
        """Return the time for the whole download and upload."""
        return device.transfer_seconds(self.download_bytes, self.upload_bytes)

    def shared_seconds(self, device: Device) -> float:
        """Return the time to download the frozen model, which is spent once for all tasks."""
        return device.transfer_seconds(self.shared_bytes, 0)

    def task_seconds(self, device: Device) -> float:
        """Return the time for transfer and training that is spent again for each task."""
        return self.transfer_seconds(device) - self.shared_seconds(device) + device.compute_seconds(self.training_flops)


def bill_of(comparison: "Comparison", entry: "Entry") -> Bill | None:
    """Return what a method costs the mean user, or None if that is not known.

    The upload is that of a user who takes part, and the memory that of the user who needs most.
    """
    result = entry.result
    if not result.costs.keys() >= COSTS.keys():
        return None
    costs = {name: result.costs[name] for name in COSTS}
    costs["inference_flops"] /= entry.estimate.size.examples / entry.estimate.size.users
    costs["upload_bytes"] = upload_of(entry)
    if "memory_bytes" in entry.costs:
        costs["memory_bytes"] = entry.costs["memory_bytes"].max()
    model = result.details if costs["storage_bytes"] else {}
    return Bill(**costs, parameters=model.get("parameters", 0), model_bytes=model.get("model_bytes"))


def upload_of(entry: "Entry") -> float:
    """Return the bytes that a user who takes part sends. In a large federation, most users are never drawn."""
    if (sent := entry.result.details.get("participant_upload_bytes")) is not None:
        return float(sent)
    uploads = entry.costs.get("upload_bytes")
    if uploads is not None and uploads.any():
        return float(uploads[uploads > 0].mean())
    return float(entry.result.costs.get("upload_bytes") or entry.result.details.get("mean_upload_bytes", 0))


@dataclass(frozen=True)
class BreakEven:
    """The points at which a frozen local model or federated training becomes the cheaper. None means never."""

    tasks: int | None
    """The number of tasks from which the frozen model has taken less time for transfer and training."""
    predictions: int | None
    """The number of predictions after which training has saved time, if the frozen model is already on the device."""
    predictions_by_flops: int | None
    """The number of predictions after which training has saved FLOPs."""

    @classmethod
    def between(cls, local: Bill, federated: Bill, device: Device) -> "BreakEven":
        """Compute the break-even points of two methods on a device."""
        extra_task_seconds = federated.task_seconds(device) - local.task_seconds(device)
        saved_flops = local.inference_flops - federated.inference_flops
        tasks = _paid_off(local.shared_seconds(device) - federated.shared_seconds(device), extra_task_seconds)
        return cls(
            tasks if tasks is None else max(1, tasks),
            _paid_off(extra_task_seconds, device.compute_seconds(saved_flops)),
            _paid_off(federated.training_flops - local.training_flops, saved_flops),
        )

    def sentences(self, local: str, federated: str) -> list[str]:
        """Describe the break-even points, using these names for the two methods."""

        def after(count: int | None, saving: str) -> str:
            if count is None:
                return f"never saves {saving}"
            return f"saves {saving} " + (f"after {counted(count, 'prediction')}" if count else "from the start")

        set_up = f"cheaper from {counted(self.tasks, 'task')} on" if self.tasks else "slower for any number of tasks"
        return [
            f"If an app has several such tasks, {federated} trains for each, while {local} fetches its model once. In "
            f"set-up time, {local} is {set_up}.",
            f"With the frozen model already on the device, {federated} {after(self.predictions, 'time')}, and "
            f"{after(self.predictions_by_flops, 'FLOPs')}.",
        ]


def _paid_off(outlay: float, saving: float) -> int | None:
    """Return how many savings it takes to make up for the outlay for good, or None if they never do."""
    if outlay <= 0 and saving >= 0:
        return 0
    return math.ceil(round(outlay / saving, 9)) if saving > 0 else None
