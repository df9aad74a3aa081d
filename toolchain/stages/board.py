"""board: has the user's command run the program's self-check on a board, and judges what it printed."""

from msgspec.structs import replace

from toolchain.engine.job import Job
from toolchain.firmware.board import run_on_board
from toolchain.firmware.program import describe
from toolchain.spec.bundle import OnBoard
from toolchain.spec.stage_reports import Executed, Lowered, Ports
from toolchain.verdicts import PENDING


def run(job: Job) -> None:
    executed = job.read_json("execute.json", Executed)
    # A board can be flashed or swapped at any time, and the simulator has said why a program gave no outputs.
    job.cacheable = False
    if executed.ran_on and not executed.compiled_fault:
        params, fallbacks = job.params(OnBoard), job.read_json("lower.json", Lowered).fallbacks
        cpu_ops, ports = [one.operator for one in fallbacks], job.read_optional_json("ports.json", Ports)
        result = replace(PENDING, cpu_ops=cpu_ops, ports=ports)
        executed = run_on_board(job, params, describe(job, params.bundle.compile, result), result, executed)
    job.write_json("board.json", executed)
