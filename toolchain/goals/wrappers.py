"""`doit wrappers`: a pytest file for each model."""

from collections.abc import Iterator

from toolchain.engine.graph.step import declared_name
from toolchain.engine.graph.task import Layout, Task
from toolchain.goals.build import Build
from toolchain.goals.context import Context
from toolchain.plan.selection import ANY, Selector, select
from toolchain.spec.names import shortened
from toolchain.spec.params import WrappedTest, Wrapper
from toolchain.spec.result import Result

_FOLDER = "_wrappers"
_LONGEST_STEM = 200  # pytest adds its own name and version to that of the bytecode.


class Wrappers(Build):
    own_folder = _FOLDER

    def __init__(self, selector: Selector, context: Context) -> None:
        super().__init__(selector, context)
        self._wrappers = [self._task(model) for model in dict.fromkeys(pick.model for pick in self.selection.picks)]

    def tasks(self) -> list[Task]:
        return super().tasks() + self._wrappers

    def results(self) -> Iterator[Result]:
        yield from super().results()
        yield from filter(None, map(self.context.results.of_model_task, self._wrappers))

    def _task(self, model: str) -> Task:
        workspace, planner = self.context.workspace, self.context.planner
        # pytest takes a dot for a package.
        file = "test_{}.py".format(shortened(model.replace("+", "+2B").replace(".", "+2E"), _LONGEST_STEM))
        params = Wrapper(model, workspace.models[model], file, tests_of(model, self.context))
        template = planner.constant("template", workspace.template("test_model.py.j2"))
        layout = Layout(f"wrappers.{shortened(model, _LONGEST_STEM)}", frozenset([declared_name(file)]))
        return planner.model_task("wrappers", model, params, _FOLDER, layout, [template])


def tests_of(model: str, context: Context) -> tuple[WrappedTest, ...]:
    picks = select(Selector(model, "test", (model, ANY, ANY)), context.workspace, context.listings.of).picks
    return tuple(WrappedTest(pick.case.name, pick.target.name) for pick in picks)
