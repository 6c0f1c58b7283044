"""Keep every test away from the developer's own clusters, and offer a real control plane."""

import gc
import os
import signal
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support import forking
from tests.support.control_plane import ControlPlane
from tests.support.processes import scratch_directory
from tests.support.programs import NoBuildError, cache_directory

pytest_plugins = ["tests.support.cli"]
LIVE = Path(__file__).with_name("live")
CONTROL_PLANE = pytest.StashKey[ControlPlane]()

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
    forking.enabled = sys.platform == "linux"
    # Under nohup, the programs that tests start would inherit an ignored hang-up. A handler
    # keeps this process as deaf to it, and is not inherited.
    if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN:
        signal.signal(signal.SIGHUP, lambda *_: None)
    os.environ["RESTOW_TEST_CACHE"] = str(cache_directory())
    os.environ["HOME"] = str(scratch_directory())
    for name in list(os.environ):
        if name == "KUBECONFIG" or name.startswith("KUBERNETES_SERVICE_"):
            del os.environ[name]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark the live tests and put them first, so that the short ones fill the gaps at the end."""
    for item in items:
        if "control_plane" in item.fixturenames or item.path.is_relative_to(LIVE):
            item.add_marker("live")
    items.sort(key=lambda item: not _is_live(item))


def _is_live(item):
    return item.get_closest_marker("live") is not None


def pytest_collection_finish():
    # What is loaded by now stays, so the garbage collector need not search it again and again.
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.hookimpl(trylast=True)
def pytest_runtest_teardown(item, nextitem):
    """Stop the control plane after the last live test: even an idle one takes CPU time."""
    if nextitem and not _is_live(nextitem) and CONTROL_PLANE in item.config.stash:
        item.config.stash[CONTROL_PLANE].rest()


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
def control_plane(pytestconfig):
    """One control plane for each test process, as the last test left it."""
    with ControlPlane(small=True) as started:
        pytestconfig.stash[CONTROL_PLANE] = started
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
