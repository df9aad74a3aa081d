"""After an edit to one of ExecuTorch's test files, exports the selected test while the file is still being listed.

pytest's workers import such a file side by side too. Another model's file may download or train on its first run.
"""

import contextlib

from toolchain.engine import files
from toolchain.goals.context import Context
from toolchain.plan.selection import Pick, Selector
from toolchain.spec.errors import UsageError
from toolchain.spec.listing import CASES_FILE, cases_by_folder


def export_while_listing(selector: Selector, context: Context) -> None:
    """It goes by the last listing. If the new one differs, the export is cached under its own key and never used."""
    model, name = (*selector.parts, "", "")[:2]
    planner, scheduler, targets = context.planner, context.scheduler, context.workspace.targets
    if not (name and model.startswith("test_") and model in context.workspace.models and scheduler.may_start_early):
        return
    with contextlib.suppress(UsageError, OSError):  # Planning meets the same fault, and reports it.
        listing = planner.list_task(model)
        if scheduler.builder.reuse(listing.step):
            return
        scheduler.start_early(listing)
        case = cases_by_folder(files.read(f"{scheduler.folder.root}/{listing.folder}/{CASES_FILE}")).get(name)
        if case and case.test and case.test.build and case.targets and case.targets[0] in targets.names:
            setup = planner.setup(Pick(model, case, targets[case.targets[0]]))
            for task in planner.chain(setup, "export").tasks.values():
                scheduler.start_early(task)
