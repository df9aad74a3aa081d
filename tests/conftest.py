import tempfile

import pytest
from support.space import Space


@pytest.fixture
def own_servers():
    """A value for XDG_RUNTIME_DIR under which a test can start and stop fork servers without touching the others'."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield folder


@pytest.fixture
def space(tmp_path):
    """An empty workspace with a cache of its own, under a path that is awkward on purpose."""
    return Space(tmp_path / "mon modèle", tmp_path / "the cache é")
