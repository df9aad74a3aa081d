"""doit's `dumpdb`, which knows only dbm, for the SQLite file in which a workspace keeps the state of its own tasks."""

import contextlib
import os
from typing import Any

from doit.cmd_dumpdb import DumpDB as DoitsDumpDB

from toolchain.cli.loader import Loader


class DumpDB(DoitsDumpDB):
    name = "dumpdb"

    def __init__(self, task_loader: Any = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._in_a_workspace = isinstance(task_loader, Loader)

    def execute(self, opt_values: dict[str, Any], pos_args: list[str]) -> None:
        import sqlite3

        if self._in_a_workspace:
            print("This is the state of your own tasks. For lowerit's steps, try `doit explain SELECTOR`.")
            if not os.path.exists(path := opt_values["dep_file"]):
                return
            # A dodo.py may have chosen another backend.
            with contextlib.suppress(sqlite3.DatabaseError), contextlib.closing(sqlite3.connect(path)) as database:
                for task, state in database.execute("select task_id, task_data from doit"):
                    print(f"{task} -> {state}")
                return
        super().execute(opt_values, pos_args)
