"""GPUs that cannot do what the CPU does, imitated on the CPU."""

from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
import torch

from baselines_fl import costs
from baselines_fl.models.learner import Learner
from baselines_fl.steps.differential_privacy import clipped
from foundation_models.loading import choose_device
from leaf_data.examples import Examples


def test_auto_passes_over_a_visible_gpu_that_has_no_kernels(monkeypatch, capsys):
    def ones(*shape, device):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.setattr(torch, "ones", ones)
    assert choose_device("auto") == "cpu" and "no kernel image" in capsys.readouterr().err
    monkeypatch.setattr(torch, "ones", lambda *shape, device: torch.tensor([1.0]))
    assert choose_device("auto") == "cuda" and capsys.readouterr().err == ""


class WithoutFloat64(torch.Tensor):
    """As a tensor on Apple's MPS, until it is moved to the CPU."""

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        if torch.float64 in (kwargs or {}).values() or function is torch.Tensor.double:
            raise TypeError("this device has no float64")
        result = super().__torch_function__(function, types, args, kwargs)
        return result.as_subclass(torch.Tensor) if function is torch.Tensor.cpu else result


def test_an_update_is_clipped_on_a_device_without_float64():
    # The squares of these overflow in float32.
    update = torch.tensor([3e30, 4e30]).as_subclass(WithoutFloat64)
    assert clipped(update, 1.0).tolist() == pytest.approx([0.6, 0.8])


class FusedOnMps(Learner):
    """A product of a 4 by 4 matrix with each example's vector. On MPS it runs in a way that the counter omits."""

    def __init__(self):
        super().__init__()
        self.weight, self.place = torch.nn.Parameter(torch.eye(4)), torch.device("mps")

    @property
    def device(self):
        return self.place

    def to(self, device):
        self.place = torch.device(device)
        return self

    def losses(self, examples):
        inputs = torch.ones(len(examples), 4)
        outputs = inputs @ self.weight if self.place.type == "cpu" else (inputs[..., None] * self.weight).sum(dim=1)
        return outputs.sum(dim=1)

    def predict(self, examples):
        return [str(loss) for loss in self.losses(examples).tolist()], None


def test_flops_on_mps_are_counted_on_the_cpu_and_the_model_goes_back():
    learner, examples = FusedOnMps(), Examples(pa.table({"text": ["a", "b"]}))
    one = np.ones(1)
    learning = costs.of_learning(learner, examples, SimpleNamespace(batch_size=1, optimizer="sgd"), one, one)
    assert (learning["training_flops"], learner.device.type) == (64, "mps")
