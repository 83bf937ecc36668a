from contextlib import closing

import pytest

from harness.lab import Lab
from harness.launchers import Program
from harness.site import Site


def pytest_addoption(parser):
    parser.addoption(
        "--launcher",
        type=Program,
        choices=list(Program),
        default=Program.SLIPWAY,
        help="the launcher under test; nodepool shows whether a test expects the right thing",
    )


@pytest.fixture
def program(request):
    return request.config.getoption("--launcher")


@pytest.fixture(scope="session")
def lab():
    return Lab()


def show_logs(site):
    """pytest shows them only if the test failed."""
    for launcher in site.launchers:
        print(f"---- {launcher.log.name}\n{launcher.log.read_text()}")


@pytest.fixture
def site(lab):
    with closing(Site(lab)) as site:
        yield site
        show_logs(site)


@pytest.fixture(scope="module")
def shared_zuul(lab):
    if not lab.has_kubelet:
        pytest.skip("a job needs a real kubelet, which needs root")
    with closing(Site(lab)) as site:
        site.start_zuul()
        yield site


@pytest.fixture
def site_with_zuul(shared_zuul):
    """Zuul is slow to start, so the tests of a file share one site."""
    yield shared_zuul
    show_logs(shared_zuul)
