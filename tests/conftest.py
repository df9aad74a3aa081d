import gc
import shutil
import tempfile

import pytest
from filelock import FileLock
from support.space import TWO_CASES, Space

from toolchain.engine.workers.huge_pages import collapsing_meanwhile

# xdist hands out files in this order, and a long one that started last would leave the other core idle.
LONGEST_FIRST = ("one_shot", "cluster", "shared_cache", "dependencies", "everyday_pytorch", "tutorial", "repairs")
LONGEST_FIRST += ("shrink", "histories", "executorch_tests", "report_sections", "firmware", "streams", "tune", "qemu")


def pytest_collection_modifyitems(items):
    ranks = {f"test_{name}": rank for rank, name in enumerate(LONGEST_FIRST)}
    items.sort(key=lambda item: ranks.get(item.path.stem, len(ranks) + (item.path.parent.name != "e2e")))


def pytest_collection_finish():
    """Collecting has imported torch, which would slow each of the simulator's tests' thousands of forks."""
    with collapsing_meanwhile():
        gc.freeze()


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """A page that must neither raise nor ask for any file but itself."""
    page, faults = browser.new_page(), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda request: request.url.endswith("index.html") or faults.append(request.url))
    yield page
    page.close()
    assert faults == []


@pytest.fixture
def own_servers():
    """A value for XDG_RUNTIME_DIR under which a test can start and stop fork servers without touching the others'."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield folder


@pytest.fixture
def space(tmp_path):
    """An empty workspace with a cache of its own, under a path that is awkward on purpose."""
    return Space(tmp_path / "mon modèle", tmp_path / "the cache é")


@pytest.fixture(scope="session")
def common_folder(tmp_path_factory, worker_id):
    """It is the same for all of xdist's workers."""
    base = tmp_path_factory.getbasetemp()
    return base if worker_id == "master" else base.parent


@pytest.fixture
def warm_space(tmp_path, common_folder):
    """An empty workspace with the cache that tests share. It is for those that do not mind which stages run."""
    return Space(tmp_path / "mon modèle", common_folder / "common cache")


@pytest.fixture(scope="session")
def prebuilt(common_folder):
    """TWO_CASES on u55, built once from nothing for the whole run. Tests must work on a copy."""
    with FileLock(common_folder / "prebuilt.lock"):
        space = Space(common_folder / "prebuilt", common_folder / "prebuilt cache")
        if not (space / "build/last-run.json").exists():
            space.model(TWO_CASES)
            space.doit("test:u55")
    return space


@pytest.fixture
def built(space, prebuilt):
    """A workspace and a cache that are as `doit test:u55` leaves them."""
    shutil.copytree(prebuilt.root, space.root, dirs_exist_ok=True)
    shutil.copytree(prebuilt.cache, space.cache)
    return space
