import pytest
from support.space import Space


@pytest.fixture
def space(tmp_path):
    """An empty workspace with a cache of its own, under a path that is awkward on purpose."""
    return Space(tmp_path / "mon modèle", tmp_path / "the cache é")
