"""The paper's three tasks on images. Its frozen model, CLIP, runs as the method `similarity`."""

from benchmarks.declarations import Preset, Task
from benchmarks.kind_defaults import CLIP, RIDGE_METHODS, on_encoder
from leaf_data.kinds import Kind

# The preset `paper` has the models of Arora and Ré (2022).
_SGD = {"learning_rate": 0.03, "batch_size": 32}
_VIT_S = {"model": "timm/vit_small_patch16_224.augreg_in21k_ft_in1k", "image_size": 224, **_SGD}
_RESNET_101 = {"model": "timm/resnet101.a1_in1k", "image_size": 64, **_SGD}
_LOCAL = ("majority", "user-majority", "similarity", "prototypes")
_PAPER = ("majority", "user-majority", "similarity", "fedavg")
_SCORED = {"users": 100, "test_budget": 3000, "slow_test_budget": 1000}
_ON_VIT = {"fedavg": _VIT_S | {"rounds": 100, "curve_points": 5}}
# On photographs `similarity` is the best local method. CLIP is slow, so few users fit a federated model on it.
_ON_CLIP = {"fed-ridge-clip": {"method": "fed-ridge", "model": CLIP, "image_size": 224, "cohort": 15}}

FEMNIST = Task(
    name="femnist",
    summary="Handwritten digits and letters, 62 classes; a user is a writer",
    kind=Kind.IMAGE_CLASS,
    source="leaf_data.datasets.femnist:SOURCE",
    template="femnist",
    quick=Preset(
        {"test_fraction": 0.1, **_SCORED},
        (*_LOCAL, "fedavg", "residual", *RIDGE_METHODS),
        on_encoder(image_size=64)
        | {"residual": {"wraps": "fedavg", "image_size": 64}, "fed-ridge": {"image_size": 64, "cohort": 200}},
    ),
    paper=Preset({"test_fraction": 0.1}, _PAPER, {"fedavg": _RESNET_101 | {"rounds": 1500, "curve_points": 5}}),
    demo_options={"fedavg": {"rounds": 100}},
)
CIFAR10 = Task(
    name="cifar10",
    summary="Small photographs, 10 classes; split among 100 artificial users",
    kind=Kind.IMAGE_CLASS,
    source="leaf_data.datasets.cifar10:SOURCE",
    template="cifar10",
    quick=Preset(
        {"partition": "iid:100", "test_fraction": 0.2, **_SCORED},
        (*_LOCAL, "fedavg-frozen", *RIDGE_METHODS, "fed-ridge-clip"),
        on_encoder(max_examples=40) | _ON_CLIP,
    ),
    paper=Preset({"partition": "iid:100", "test_fraction": 0.2}, _PAPER, _ON_VIT),
)
CELEBA = Task(
    name="celeba",
    summary="Is a face smiling? A user is the person shown",
    kind=Kind.IMAGE_CLASS,
    source="leaf_data.datasets.celeba:SOURCE",
    template="celeba",
    quick=Preset(
        {"test_fraction": 0.25, **_SCORED},
        (*_LOCAL, "fedavg-frozen", *RIDGE_METHODS, "fed-ridge-clip"),
        {"fedavg-frozen": {"rounds": 100, "cohort": 10}, "fed-ridge": {"cohort": 1000}} | _ON_CLIP,
    ),
    paper=Preset({"test_fraction": 0.1, "min_examples": 5}, _PAPER, _ON_VIT),
)
