"""Runs the user's command, which flashes a bundle and prints the log of NAME_print_check, and reads that log."""

import os
import re
import subprocess

import numpy as np
from msgspec.structs import replace

from toolchain.engine import files
from toolchain.engine.cache.digests import digest_bytes, digest_lines
from toolchain.engine.job import Job
from toolchain.engine.workers.sockets import server_folder
from toolchain.firmware.rendering import Rendering
from toolchain.spec.bundle import OnBoard, Port, Program
from toolchain.spec.errors import UserError
from toolchain.spec.result import Result
from toolchain.spec.stage_reports import Executed

# A terminal program may put a time or a colour around each line.
_LINE = re.compile(r"lowerit: (begin|output|cycles|end) ([-0-9a-f ]*);")


def run_on_board(job: Job, params: OnBoard, program: Program, result: Result, executed: Executed) -> Executed:
    folder = job.outputs.with_name("bundle")
    for name, data in Rendering(job, params.bundle, program, result).bundle().items():
        files.write(str(folder / name), data)
    variables = os.environ | {"LOWERIT_BUNDLE": str(folder), "LOWERIT_BUNDLE_NAME": params.bundle.name}
    # One command has one board, which the cases must take in turn.
    with files.locked(f"{server_folder()}/board-{digest_lines([params.command])[:16]}"):
        done = subprocess.run(
            params.command,
            shell=True,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
    print(log := done.stdout.decode(errors="replace"))
    if done.returncode:
        raise UserError(f"the board's command exited with status {done.returncode}")
    fault, cycles = judged(log, program)
    return replace(executed, ran_on="board", compiled_fault=fault, measured_cycles=cycles)


def judged(log: str, program: Program) -> tuple[str | None, int | None]:
    """How the board's outputs differ from the simulator's, and the NPU's cycles for one call."""
    lines = [(kind, words.split()) for kind, words in _LINE.findall(log)]
    starts = [at for at, (kind, _) in enumerate(lines) if kind == "begin"]
    if not starts:
        raise UserError("the board's command printed no log of the self-check; call NAME_print_check in the firmware")
    lines = lines[starts[-1] :]
    said = dict(lines)
    if said["begin"] != [digest_bytes(program.pte)]:
        raise UserError("the board's log is that of another program; was the new firmware flashed?")
    if "end" not in said:
        raise UserError("the board's log is cut off before its end")
    if said["end"] != ["0"]:
        return f"on the board, the inference returned the error {' '.join(said['end'])}; see lowerit_npu.h", None
    parts = [words for kind, words in lines if kind == "output" and len(words) == 3]
    faults = []
    for call in range(program.sequence_calls or 1):
        for number, port in enumerate(program.outputs):
            text = "".join(data for *place, data in parts if place == [str(call), str(number)])
            wanted = port.sequence[call] if program.sequence_calls else port.golden
            if len(text) != 2 * len(wanted) or "-" in text:
                raise UserError(f"the board's log lacks a part of output {number}; were characters lost?")
            if count := _mismatches(port, wanted, bytes.fromhex(text)):
                faults.append(f"on the board, {count} values of output {number} differ from the simulator's")
    cycles = next((int(word) for word in said.get("cycles", ()) if word.isdecimal()), 0)
    return next(iter(faults), None), cycles // (program.sequence_calls or 1) or None


def _mismatches(port: Port, wanted: bytes, found: bytes) -> int:
    own, theirs = (np.frombuffer(data, port.dtype.replace("bfloat", "uint")) for data in (wanted, found))
    is_near = np.isclose(theirs, own, port.rtol, port.atol, equal_nan=True) if port.atol else theirs == own
    return int(np.count_nonzero(~is_near))
