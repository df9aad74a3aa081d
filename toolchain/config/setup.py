"""All that decides how one case is built for one target. The pipeline takes each stage's parameters from it."""

from msgspec import Struct
from msgspec.structs import replace

from toolchain.backends.ethos_u import VELA_INI
from toolchain.backends.table import BACKENDS
from toolchain.config.build_params import build_params, choose_runner, limits
from toolchain.runners import Runner
from toolchain.spec.bundle import Bundle, OnBoard
from toolchain.spec.errors import UsageError
from toolchain.spec.expect import Expect
from toolchain.spec.listing import ListedCase
from toolchain.spec.params import Build, Compile, Execute, ExportCase, Limits, Lower, ModelFile
from toolchain.spec.result import Check
from toolchain.spec.target import Target
from toolchain.spec.tuning import Tuning


class Setup(Struct, frozen=True):
    """A goal tries other settings by replacing `build` or `target`."""

    model: str
    file: ModelFile
    case: ListedCase
    target: Target
    expect: Expect
    build: Build
    forced_runner: Runner | None = None
    tuning: Tuning | None = None

    @property
    def runner(self) -> Runner:
        return self.forced_runner or choose_runner(self.build, self.target.config)

    @property
    def accelerator(self) -> str | None:
        """It is None unless the runner needs it, so that other runners' keys do not hold it."""
        return self.build.compile.accelerator if self.build.compile and self.runner.needs_accelerator else None

    def tuned(self, tuning: Tuning | None) -> "Setup":
        build = build_params(self.target.config, self.case.choices, self.case.without_rules, tuning)
        return replace(self, build=build, tuning=tuning)

    def export_params(self) -> ExportCase:
        return ExportCase(self.file.path, self.file.digest, self.file.seed, self.case.name)

    def lower_params(self) -> Lower:
        lower, case = self.build.lower, self.case
        if not case.methods and not case.channels_last:
            return lower
        return replace(lower, methods=case.methods, channels_last=case.channels_last or lower.channels_last)

    def compile_params(self) -> Compile | None:
        params, budget = self.build.compile, limits(self.target.config, self.expect)
        if params is None or not params.choice.are_on or (budget.ram is None and budget.flash is None):
            return params
        return replace(params, room=Limits(budget.ram, budget.flash))

    def execute_params(self) -> Execute:
        board = self.runner.board(self.target.config) if self.runner.board else None
        is_own = not self.case.test  # ExecuTorch's tests bring their own rules.
        return Execute(self.runner.name, self.accelerator, is_own, board, is_own and self.build.quantize is not None)

    def board_params(self) -> OnBoard:
        """The bundle has one name for all cases, so that one firmware project serves them."""
        config = self.target.config
        if not config.board.command:
            raise UsageError(f"{self.target.shown_as}: the runner board needs `command` under [board]")
        names = (self.model, self.case.name, self.target.name)
        bundle = Bundle(*names, config.bundle, self.build.compile, {}, config.bundle.name or "network")
        return OnBoard(bundle, config.board.command)

    def check_params(self) -> Check:
        if test := self.case.test:
            return Check(self.expect, Limits(), test.assertions)
        config, backend = self.target.config, BACKENDS[self.build.lower.dialect.backend]
        kernels = (*config.kernels, *(self.expect.kernels or ())) if backend.has_portable_kernels_only else None
        return Check(self.expect, limits(config, self.expect), board_kernels=kernels, is_file=self.case.kind != "graph")

    def compiler_files(self) -> dict[str, str]:
        path = self.target.config.ethos_u.vela_ini
        return {VELA_INI: path} if path and self.build.compile and self.build.compile.own_vela_ini else {}

    def runner_files(self) -> dict[str, str]:
        files = self.runner.files
        return files(self.target.config) if files else {}
