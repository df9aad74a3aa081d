"""Executes the final .pte on ExecuTorch's own runtime and Arm's driver, in QEMU."""

import contextlib
import hashlib
import random
import re
import shutil
from collections.abc import Iterator
from typing import Any

from executorch.exir import schema

from toolchain.data.calls import continues, fed
from toolchain.internals.pte import get_scalar_type
from toolchain.program import Method, Program
from toolchain.program.values import (
    as_laid_out,
    byte_size,
    raw_bytes,
    tensor_from,
)
from toolchain.runners.common.request import Run, RunRequest
from toolchain.runners.qemu import NO_ELF, NO_QEMU, OWN_ELF, PREBUILT_ELF, QEMU, board, inference_runner, prebuilt
from toolchain.runners.qemu.elf import Elf
from toolchain.runners.qemu.firmware import Firmware, FirmwareError
from toolchain.runners.qemu.inference_runner import InferenceRunner
from toolchain.runners.qemu.npu import Npu
from toolchain.spec.errors import CannotRunError
from toolchain.spec.stage_reports import CpuStep, CpuUse

_MISSING_KERNEL = re.compile(r"Missing operator: \[\d+\] ([\w:.]+)")
_OLDER = "the prebuilt runner, which is older than this ExecuTorch,"


def run(request: RunRequest) -> Run:
    elf, method = _elf(request), Program(request.program).method
    npu = Npu(method.payloads, request.fast_scratch_bytes, request.board)
    inputs, outputs = ([method.values[index] for index in side] for side in (method.inputs, method.outputs))
    if obstacle := next(_obstacles(request, method, npu), None):
        raise CannotRunError("unsupported", obstacle)
    result, peaks, counts = Run("qemu"), [0, 0], []
    latest: list[Any] = []
    with contextlib.ExitStack() as loaded:
        for number, call in enumerate(request.counting(request.samples)):
            if number == 0 or (method.changes_buffers and not continues(call)):
                loaded.close()
                runner = loaded.enter_context(_loaded(request, method, elf, npu, peaks, keeps_log=number == 0))
            if number == 0:
                counts = runner.count_next_call()
            sample = fed(call, latest)
            given = [raw_bytes(as_laid_out(*pair)) for pair in zip(sample, inputs, strict=True)]
            found = runner.infer(given, list(map(byte_size, outputs)))
            request.keep(result, latest := method.user_outputs(list(map(tensor_from, found, outputs))))
    result.cpu_use = CpuUse(counts[-1], _steps(method, counts[:-1]), *peaks)
    return result


def _elf(request: RunRequest) -> Elf:
    has_elf = OWN_ELF in request.files or PREBUILT_ELF in request.files
    if missing := [what for what, is_there in ((NO_QEMU, shutil.which(QEMU)), (NO_ELF, has_elf)) if not is_there]:
        raise CannotRunError("missing-tool", ". And ".join(missing))
    if OWN_ELF in request.files:
        return Elf(request.files[OWN_ELF], "the `elf` under [qemu]")
    if hashlib.sha256(request.files[PREBUILT_ELF].read_bytes()).hexdigest() != prebuilt.ELF_SHA256:
        raise CannotRunError("missing-tool", "Arm's prebuilt runner is damaged; `doit fetch` gets it again")
    return Elf(request.files[PREBUILT_ELF], "the prebuilt runner")


def _obstacles(request: RunRequest, method: Method, npu: Npu) -> Iterator[str]:
    if len(request.program) > inference_runner.MOST_PROGRAM_BYTES:
        yield f"the runner has room for a program of 32 MiB, and this one has {len(request.program):,} bytes"
    for side, indices in (("input", method.inputs), ("output", method.outputs)):
        ports = [method.values[index] for index in indices]
        if not all(isinstance(port, schema.Tensor) for port in ports):
            yield f"the runner takes and gives only tensors, and an {side} is a number or None"
        if sum(map(byte_size, ports)) > inference_runner.MOST_PORT_BYTES:
            yield f"the runner has room for 16 MiB of {side}s"
    if any(payload.persistent_size for payload in npu.payloads):
        yield "the NPU on QEMU has no region for state that a delegate keeps to itself"
    if OWN_ELF in request.files:
        return
    for call in method.instructions:
        if isinstance(call, schema.KernelCall) and method.operators[call.op_index].name.startswith("cortex_m::"):
            types = [method.values[call.args[end]].scalar_type for end in (0, -1)]
            if any(get_scalar_type(scalar_type).itemsize == 2 for scalar_type in types):
                yield f"{_OLDER} has the cortex_m kernels for 8 bits only"


@contextlib.contextmanager
def _loaded(
    request: RunRequest, method: Method, elf: Elf, npu: Npu, peaks: list[int], keeps_log: bool
) -> Iterator[InferenceRunner]:
    """A board that has loaded the method. On leaving, `peaks` is raised to what its pools held."""
    is_prebuilt = OWN_ELF not in request.files
    # A board's RAM starts as anything, and QEMU's as zeros.
    junk = random.Random(request.memory_seed or 0).randbytes(sum(method.buffer_sizes))
    with board.started(elf.path, {inference_runner.PROGRAM: request.program}, request.timeout / 2) as started:
        try:
            firmware, fast = Firmware(started, elf, npu), max(request.fast_scratch_bytes, default=0)
            runner = InferenceRunner(firmware, large_pools=is_prebuilt, fast_scratch_bytes=fast, junk=junk)
            yield runner
            peaks[:] = map(max, peaks, runner.peaks())
            firmware.check_log()
        except FirmwareError:
            print(started.log)
            if is_prebuilt and (kernels := _MISSING_KERNEL.findall(started.log)):
                raise CannotRunError("unsupported", f"{_OLDER} has no kernel {', '.join(kernels)}") from None
            raise
        finally:
            if keeps_log:
                request.log(started.log.rstrip("\n"))


def _steps(method: Method, counts: list[int]) -> tuple[CpuStep, ...]:
    """After a jump the counts no longer follow the order of the program, so they are given no names."""
    calls = method.instructions
    if any(isinstance(call, schema.JumpFalseCall) for call in calls):
        return ()
    return tuple(
        CpuStep(method.operators[call.op_index].name, count)
        if isinstance(call, schema.KernelCall)
        else CpuStep(f"delegate {call.delegate_index}", count)
        for call, count in zip(calls, counts, strict=True)
        if isinstance(call, schema.KernelCall | schema.DelegateCall)
    )
