"""Fixtures that start servers. One that exits badly, or trips a sanitizer, fails its test."""

from contextlib import ExitStack

import pytest

pytest.register_assert_rewrite("harness")

from harness import Server  # noqa: E402


def server_starter():
    with ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(Server(*args, **options))


@pytest.fixture
def serve():
    """serve(path, *flags) starts a server that lasts for the test."""
    yield from server_starter()


@pytest.fixture(scope="module")
def serve_for_module():
    """The same, for a fixture that a whole module shares."""
    yield from server_starter()
