"""A Corstone-300 in QEMU, halted unless it is told to run.

QEMU is reached over inherited socket pairs, so no port is opened. Its gdb stub stops and steps the CPU, qtest reaches
memory and interrupts, and QMP counts instructions.
"""

import base64
import contextlib
import json
import re
import socket
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from toolchain.runners.qemu import QEMU
from toolchain.spec.errors import UserError

SP, LR, PC = 13, 14, 15
_INTERRUPTS = "/machine/iotkit/cluster0/armv7m0 unnamed-gpio-in"
_CHUNK_BYTES = 1 << 16  # qtest takes quadratic time over a long line.


class Board:
    def __init__(self, sockets: Mapping[str, socket.socket], uart: Path) -> None:
        self._sockets, self._uart, self._traced = sockets, uart, 0
        self._readers = {name: connection.makefile("rb") for name, connection in sockets.items()}
        self._readers["qmp"].readline()
        self._qmp("qmp_capabilities")
        self._gdb("qXfer:features:read:target.xml:0,fff")  # The stub refuses single registers until this is read.

    @property
    def log(self) -> str:
        return self._uart.read_text(errors="replace")

    @property
    def instructions(self) -> int:
        return int(self._qmp("query-replay")["icount"])

    def system_writes(self) -> list[tuple[int, int]]:
        """The offset and the value of each write to the CPU's own registers since the last call."""
        with self._uart.with_name("trace").open("rb") as trace:
            trace.seek(self._traced)
            self._traced += len(news := trace.read())
        return [(int(offset, 16), int(value, 16)) for offset, value in re.findall(rb"addr (\w+) data (\w+)", news)]

    def read(self, address: int, length: int) -> bytes:
        parts = ((address + at, min(_CHUNK_BYTES, length - at)) for at in range(0, length, _CHUNK_BYTES))
        return b"".join(base64.b64decode(self._qtest(f"b64read {start} {size}")) for start, size in parts)

    def write(self, address: int, data: bytes) -> None:
        for at in range(0, len(data), _CHUNK_BYTES):
            part = data[at : at + _CHUNK_BYTES]
            self._qtest(f"b64write {address + at} {len(part)} {base64.b64encode(part).decode()}")

    def word(self, address: int) -> int:
        return int.from_bytes(self.read(address, 4), "little")

    def set_word(self, address: int, value: int) -> None:
        self.write(address, value.to_bytes(4, "little"))

    def register(self, number: int) -> int:
        return int.from_bytes(bytes.fromhex(self._gdb(f"p{number:x}")), "little")

    def set_register(self, number: int, value: int) -> None:
        self._gdb(f"P{number:x}={value.to_bytes(4, 'little').hex()}")

    def set_breakpoint(self, address: int, on: bool) -> None:
        self._gdb(f"{'Z' if on else 'z'}1,{address:x},2")

    def watch_writes(self, address: int, length: int, on: bool) -> None:
        self._gdb(f"{'Z' if on else 'z'}2,{address:x},{length:x}")

    def interrupt(self, number: int) -> None:
        """A pulse, which stays pending until the CPU takes it."""
        for level in (1, 0):
            self._qtest(f"set_irq_in {_INTERRUPTS} {number} {level}")

    def step(self) -> None:
        self._gdb("s")

    def resume(self) -> bool:
        """Runs to the next stop, and says whether that is before a watched write rather than at a breakpoint."""
        return "watch:" in self._gdb("c")

    def halt(self) -> None:
        """For a CPU that `resume` gave up waiting for. A reader cannot be used again once it has timed out."""
        self._readers["gdb"] = self._sockets["gdb"].makefile("rb")
        self._sockets["gdb"].sendall(b"\x03")
        self._gdb_answer()

    def _gdb(self, command: str) -> str:
        self._sockets["gdb"].sendall(f"${command}#{sum(command.encode()) % 256:02x}".encode())
        return self._gdb_answer()

    def _gdb_answer(self) -> str:
        packet = bytearray()
        while packet[-3:-2] != b"#":
            packet += _received(self._readers["gdb"].read(1))
        self._sockets["gdb"].sendall(b"+")
        return packet[packet.index(b"$") + 1 : -3].decode()

    def _qtest(self, command: str) -> bytes:
        self._sockets["qtest"].sendall(f"{command}\n".encode())
        status, _, answer = _received(self._readers["qtest"].readline()).strip().partition(b" ")
        if status != b"OK":
            raise UserError(f"{QEMU} refused `{command[:80]}`: {answer.decode()}")
        return answer

    def _qmp(self, command: str) -> Any:
        self._sockets["qmp"].sendall(json.dumps({"execute": command}).encode())
        while "event" in (answer := json.loads(_received(self._readers["qmp"].readline()))):
            pass
        return answer["return"]


def _received(data: bytes) -> bytes:
    if not data:
        raise ConnectionResetError
    return data


@contextlib.contextmanager
def started(elf: Path, loaded: Mapping[int, bytes], patience_seconds: float) -> Iterator[Board]:
    """`loaded` is put into memory before the first instruction."""
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=".")))
        (folder / "firmware.elf").symlink_to(elf.absolute())
        command = [QEMU, "-M", "mps3-an547", "-accel", "tcg", "-icount", "shift=0,sleep=off", "-S", "-no-reboot"]
        command += ["-nodefaults", "-display", "none", "-serial", "file:uart", "-kernel", "firmware.elf"]
        command += ["-d", "trace:nvic_sysreg_write", "-D", "trace"]
        for address, data in loaded.items():
            (folder / f"{address:x}").write_bytes(data)
            command += ["-device", f"loader,file={address:x},addr={address},force-raw=on"]
        pairs = {name: socket.socketpair() for name in ("gdb", "qtest", "qmp")}
        for name, (ours, theirs) in pairs.items():
            stack.enter_context(ours).settimeout(patience_seconds)
            command += ["-chardev", f"socket,id={name},fd={stack.enter_context(theirs).fileno()}"]
        command += [
            "-gdb",
            "chardev:gdb",
            "-object",
            "qtest,id=test,chardev=qtest,log=none",
            "-mon",
            "qmp,mode=control",
        ]
        said = stack.enter_context((folder / "said").open("w"))
        inherited = [theirs.fileno() for _, theirs in pairs.values()]
        process = subprocess.Popen(
            command, cwd=folder, stdin=subprocess.DEVNULL, stdout=said, stderr=said, pass_fds=inherited
        )
        stack.enter_context(process)
        stack.callback(process.kill)
        for _, theirs in pairs.values():
            theirs.close()
        try:
            yield Board({name: ours for name, (ours, _) in pairs.items()}, folder / "uart")
        except ConnectionError:
            lines = [line for line in (folder / "said").read_text().splitlines() if line and "warning" not in line]
            raise UserError(f"{QEMU} ended early: {lines[0] if lines else 'the firmware reset the board'}") from None
