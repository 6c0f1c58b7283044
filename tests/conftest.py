"""Keep every test away from the developer's own clusters, and offer a real control plane."""

import os
import sys

import pytest
from hypothesis import HealthCheck, settings

from tests.support.control_plane import ControlPlane
from tests.support.processes import scratch_directory
from tests.support.programs import NoBuildError, cache_directory

pytest_plugins = ["tests.support.cli"]

settings.register_profile(
    "repeatable",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=50,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("repeatable")


def pytest_configure():
    # With PYTHONDONTWRITEBYTECODE, every run and every worker would compile all the tests again.
    sys.dont_write_bytecode = False
    os.environ["RESTOW_TEST_CACHE"] = str(cache_directory())
    os.environ["HOME"] = str(scratch_directory())
    for name in list(os.environ):
        if name == "KUBECONFIG" or name.startswith("KUBERNETES_SERVICE_"):
            del os.environ[name]


def _skip_without_a_build():
    try:
        return (yield)
    except NoBuildError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup():
    return (yield from _skip_without_a_build())


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    return (yield from _skip_without_a_build())


@pytest.fixture(scope="session")
def control_plane():
    """One control plane for each test process, as the last test left it."""
    with ControlPlane() as started:
        yield started


@pytest.fixture
def cluster(control_plane):
    """An empty cluster with controllers, kube-scheduler's default profile and a kubelet."""
    control_plane.reset()
    return control_plane


@pytest.fixture
def cluster_without_scheduler(control_plane):
    control_plane.reset(scheduler=False)
    return control_plane
