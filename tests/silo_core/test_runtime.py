"""The clock, and the patches that keep Ray on loopback."""

import os
from types import SimpleNamespace

import pytest

from silo_core.runtime import progress
from silo_core.runtime.environment import patched
from silo_core.runtime.ray_session import confined


def test_nested_pauses_count_once_and_skipped_time_is_added(monkeypatch):
    now = [100.0]
    monkeypatch.setattr(progress, "time", SimpleNamespace(perf_counter=lambda: now[0]))
    monkeypatch.setattr(progress, "_excluded_seconds", 0.0)
    stopwatch, whole = progress.Stopwatch(), progress.Stopwatch(counts_untimed=True)
    now[0] += 1
    with progress.untimed():
        with progress.untimed():
            now[0] += 10
        now[0] += 20
    progress.skip(100)
    assert (stopwatch.real_seconds, stopwatch.seconds, whole.seconds) == pytest.approx((1, 101, 131))


def test_a_patch_of_an_attribute_that_a_library_has_renamed_is_an_error():
    with pytest.raises(AttributeError), patched(SimpleNamespace(new_name=1), "old_name", 2):
        pass


def test_ray_is_confined_inside_the_block_and_restored_after_an_error(monkeypatch):
    node = pytest.importorskip("ray._private.node")
    from ray._private import ray_constants

    variable, start_api_server = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", node.Node.start_api_server
    monkeypatch.setenv(variable, "1")
    monkeypatch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", True)

    def state():
        return os.environ[variable], ray_constants.ENABLE_RAY_CLUSTER, node.Node.start_api_server is start_api_server

    with pytest.raises(KeyboardInterrupt), confined(None):
        inside = state()
        raise KeyboardInterrupt
    assert (inside, state()) == (("0", False, False), ("1", True, True))
