"""`doit merge`."""

import sys
from pathlib import Path
from typing import Any

from toolchain.cli.commands import OurCommand
from toolchain.config.workspace import BUILD, REPORT_FOLDER, Workspace
from toolchain.goals.context import Options, open_context
from toolchain.reports.last_run import remove_last_run, write_last_run
from toolchain.reports.pages import PAGES, write_reports
from toolchain.reports.shard_files import FOLDER, load_shards, merged
from toolchain.reports.summary import print_summary
from toolchain.reports.text import Printer


class Merge(OurCommand):
    doc_purpose = "make one report of the results of all shards"
    doc_usage = "[FILE | FOLDER ...]"
    doc_description = f"The default is {BUILD}/{FOLDER}. It exits as the unsharded run would have."

    def execute(self, params: Any, words: list[str]) -> int:
        workspace, printer = Workspace("."), Printer(sys.stdout)
        scheduler = open_context(workspace, Options(use_shared_cache=False)).scheduler
        folder = scheduler.folder
        # If the shards are refused, one shard's own report must not pass for that of all.
        remove_last_run(workspace.root)
        folder.withdraw(REPORT_FOLDER, PAGES)
        places = [Path(word) for word in words or [f"{BUILD}/{FOLDER}"]]
        whole = merged(load_shards(places, scheduler.builder.probes))
        print_summary(printer, whole.run, whole.verbs, whole.unreached)
        for path in write_reports(whole.run.results, whole.details, workspace, folder):
            printer.line(f"Wrote {path}")
        write_last_run(workspace.root, whole.run)
        return whole.run.exit_status
