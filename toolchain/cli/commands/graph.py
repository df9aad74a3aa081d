"""`doit graph`."""

import sys
from typing import Any

from toolchain.cli.commands import OurCommand
from toolchain.cli.doit.options import VERB_OPTIONS, verb_options
from toolchain.cli.errors import complain
from toolchain.config.workspace import Workspace
from toolchain.engine.graph.goal import together
from toolchain.engine.graph.preview import Preview
from toolchain.goals.context import Options, open_context
from toolchain.goals.main import plan_goal
from toolchain.reports.dot import dot
from toolchain.reports.text import Printer
from toolchain.spec.errors import ERROR


class Graph(OurCommand):
    doc_purpose = "print the selected steps and their files as Graphviz DOT"
    doc_usage = "[SELECTOR ...]"
    doc_description = "It lists the selected models and builds nothing else. Cached steps are green."
    cmd_options = VERB_OPTIONS

    def execute(self, params: Any, words: list[str]) -> int:
        context = open_context(Workspace("."), Options(of_verbs=verb_options(params)))
        goals = [plan_goal(selector, context) for selector in words or ["test"]]
        preview = Preview(context.scheduler)
        tasks = preview.tasks_of(together(goal.build() for goal in goals))
        Printer(sys.stdout).line("\n".join(dot(tasks, preview.record)))
        return max((complain(error.message, ERROR) for goal in goals for error in goal.model_errors()), default=0)
