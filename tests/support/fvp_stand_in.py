"""Stands in for a Corstone FVP, which needs Arm's licence. It holds its caller to the documented arguments and files.

It executes nothing: the "ELF" that it is given is JSON that says what to expect, what to answer and how to misbehave.
"""

import json
import re
import sys
import time
from pathlib import Path

name, *words = sys.argv[1:]
if words == ["--version"]:
    sys.exit(print(f"Stand-in {Path(__file__).with_name('version').read_text()}"))

options = list(zip(words[::2], words[1::2], strict=True))
assert sorted(flag for flag, _ in options if flag != "-C") == ["--timelimit", "-a"]
assert int(dict(options)["--timelimit"]) > 0
script = json.loads(Path(dict(options)["-a"]).read_text())
assert name == script["fvp"]
settings = dict(value.split("=", 1) for flag, value in options if flag == "-C")

board, chip = ("mps4_board", "mps4_board.subsystem.") if name.endswith("320") else ("mps3_board", "")
folder = Path(settings.pop(f"{chip}cpu0.semihosting-cwd"))
command_line = settings.pop(f"{chip}cpu0.semihosting-cmd_line")
required = {
    f"{chip}ethosu.num_macs": str(script["macs"]),
    f"{chip}ethosu.extra_args": "'--fast'",
    f"{chip}cpu0.semihosting-enable": "1",
    f"{chip}cpu0.semihosting-stack_base": "0",
    f"{chip}cpu0.semihosting-heap_limit": "0",
    f"{board}.visualisation.disable-visualisation": "1",
    f"{board}.telnetterminal0.start_telnet": "0",
    f"{board}.uart0.out_file": "'-'",
}
if chip:
    required |= dict.fromkeys(
        ["vis_hdlcd.disable_visualisation", f"{board}.uart0.unbuffered_output", f"{board}.uart0.shutdown_on_eot"], "1"
    )
assert settings == required
assert len(command_line) <= 258
assert re.fullmatch(r"'executor_runner -m program.pte -o out( -i \S+)+'", command_line)
assert b"COP1" in (folder / "program.pte").read_bytes()
assert [(folder / file).read_bytes().hex() for file in re.findall(r"-i ([^\s']+)", command_line)] == script["inputs"]
assert not list(folder.glob("out-*"))

fault = script["fault"]
if fault == "hangs":
    time.sleep(1000)
output = bytes.fromhex(script["output"])
if fault != "no output":
    (folder / "out-0.bin").write_bytes({"short output": output[:-1], "wrong output": output[::-1]}.get(fault, output))
print("I [executorch] ethosu_pmu_cycle_cntr : 4321")
print(script.get("says", ""))
if fault != "silent":
    print("I [executorch] Program complete, exiting.")
sys.exit(fault == "exit status")
