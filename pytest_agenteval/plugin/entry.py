"""What pytest loads in every session. Nothing imported from here may import a dependency until a suite is found."""

from collections.abc import Iterator

import pytest

from pytest_agenteval.plugin import hookspecs
from pytest_agenteval.plugin.discovery import Discovery, rewrite_targets_early
from pytest_agenteval.plugin.hosting import Hosting
from pytest_agenteval.plugin.options import add_options, read_options
from pytest_agenteval.plugin.overhead import OwnModules
from pytest_agenteval.plugin.state import STATE, State


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.add_hookspecs(hookspecs)


def pytest_addoption(parser: pytest.Parser) -> None:
    add_options(parser)


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    OwnModules().install(early_config)
    rewrite_targets_early(early_config)


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> None:
    # Before pytest configures its cache, which --cache-clear empties.
    if config.getoption("agenteval_resume"):
        read_options(config)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "agenteval: a task of an agent evaluation suite")
    state = config.stash[STATE] = State(config, read_options(config))
    config.pluginmanager.register(Discovery(state), "agenteval-discovery")
    if not state.is_worker:
        config.pluginmanager.register(Hosting(state), "agenteval-hosting")


@pytest.fixture(scope="session")
def agenteval_run(pytestconfig: pytest.Config) -> Iterator[None]:
    """Opens and closes the evaluation: its setup runs `before_run`, and its teardown the reports and `after_run`."""
    # An xdist worker has no host. The controller opens and closes the run there, so that it happens once.
    host = pytestconfig.stash[STATE].host_if_any
    if host:
        host.open()
    yield
    if host:
        host.close()
