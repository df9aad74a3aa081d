"""What goals work with. A context is one look at a workspace: its files and tools are read at most once."""

import os
from typing import TYPE_CHECKING

from msgspec import Struct

from toolchain.config.workspace import BUILD, Workspace
from toolchain.engine.cache.own_code import OwnCode
from toolchain.engine.cache.packages import Packages
from toolchain.engine.cache.store import Store, default_location
from toolchain.engine.graph.build_folder import BuildFolder
from toolchain.engine.graph.builder import Builder
from toolchain.engine.graph.executors import Executors
from toolchain.engine.graph.scheduler import Scheduler
from toolchain.engine.observe.probes import Probes
from toolchain.engine.workers.protocol import Debugging
from toolchain.plan.layouts import is_reserved
from toolchain.plan.listings import Listings
from toolchain.plan.planner import Planner
from toolchain.plan.results import Results
from toolchain.plan.rules import Rules, inspect_installation
from toolchain.plan.shards import Shard
from toolchain.spec.tools import EDITED_IN_PLACE

if TYPE_CHECKING:
    from toolchain.engine.remote.shared_cache import SharedCache


class Options(Struct, frozen=True, kw_only=True):
    jobs: int | None = None
    always: bool = False
    timeout: float | None = None
    keep_going: bool = True
    strict: bool = False
    trace: bool = False
    shard: Shard | None = None
    use_shared_cache: bool = True
    use_cluster: bool = True
    debugging: Debugging = None
    of_verbs: dict[str, str] = {}
    """The values that were given for the options which verbs.py declares."""


class Context(Struct, frozen=True):
    workspace: Workspace
    options: Options
    planner: Planner
    scheduler: Scheduler
    listings: Listings
    results: Results


def open_context(workspace: Workspace, options: Options | None = None) -> Context:
    options, root, store = options or Options(), str(workspace.root), Store(default_location())
    packages, code = Packages(store.memo, EDITED_IN_PLACE), OwnCode(store.memo)
    probes = Probes(root, store.memo, packages)
    executors = Executors(
        store,
        root,
        packages,
        code,
        jobs=options.jobs or len(os.sched_getaffinity(0)),
        timeout=options.timeout or workspace.settings.timeout,
        always=options.always,
        debugging=options.debugging,
        inspect=inspect_installation if options.use_cluster else None,
    )
    shared = _shared_cache(workspace, store) if options.use_shared_cache else None
    builder = Builder(store, probes, executors, shared, always=options.always)
    build = f"{root}/{BUILD}"
    folder = BuildFolder(build, store, lambda path: is_reserved(build, workspace.targets.names, path))
    scheduler = Scheduler(builder, folder, executors)
    planner = Planner(workspace, Rules(store.memo, packages, code), probes)
    listings, results = Listings(workspace, planner, scheduler), Results(workspace, scheduler)
    return Context(workspace, options, planner, scheduler, listings, results)


def _shared_cache(workspace: Workspace, store: Store) -> "SharedCache | None":
    if not (os.environ.get("LOWERIT_REMOTE_CACHE") or workspace.settings.remote_cache.url):
        return None
    from toolchain.config.remote import find_remote
    from toolchain.engine.remote.shared_cache import SharedCache

    remote = find_remote(workspace.settings.remote_cache, workspace.root)
    return SharedCache(remote, store) if remote else None
