import os
from importlib.util import find_spec

import pytest

from miotriage.devices.registry import resolve_device
from miotriage.workers.fork_server import ForkServer

GPU = resolve_device("auto")

if find_spec("hypothesis"):  # the tests marked `gpu` do not need it
    from hypothesis import HealthCheck, settings

    # Every run draws the same examples, and no result depends on the clock.
    settings.register_profile(
        "miotriage",
        derandomize=True,
        database=None,
        deadline=None,
        max_examples=50,
        suppress_health_check=[HealthCheck.too_slow],
    )
    settings.load_profile("miotriage")


@pytest.fixture(params=["cpu", pytest.param("cuda" if GPU == "cpu" else GPU, marks=pytest.mark.gpu)])
def device_name(request):
    return request.param


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Fork servers start from a preloaded process, except in the tests marked `new_interpreter`."""
    from preloaded_servers import fork_preloaded_server
    from program import can_fork_preloaded  # it records the variables, so `pytest_configure` must precede it

    spawn_server = ForkServer._spawn_server

    def start_server(server, program, child_socket):
        if program.variables is os.environ and can_fork_preloaded():  # others have a target's own environment
            return fork_preloaded_server(program, child_socket)
        return spawn_server(server, program, child_socket)

    with pytest.MonkeyPatch.context() as patch:
        if not item.get_closest_marker("new_interpreter"):
            patch.setattr(ForkServer, "_spawn_server", start_server)
        return (yield)


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not item.get_closest_marker("slow"))
    for item in items:
        if GPU == "cpu" and item.get_closest_marker("gpu"):
            item.add_marker(pytest.mark.skip(reason="no GPU"))


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: it starts first, so that no core is idle while it finishes")
    config.addinivalue_line("markers", "new_interpreter: its fork servers start as new interpreters, as the API's do")
    # Tests neither read nor fill the user's own cache.
    os.environ.setdefault("MIOTRIAGE_CACHE", str(config.rootpath / ".pytest_cache" / "miotriage"))
    # Idle threads of PyTorch and NumPy otherwise spin, on the cores that other test processes need.
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
