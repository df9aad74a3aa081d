"""`python -m toolchain.ethosu FILE` prints the disassembly of a Vela payload."""

import argparse
import sys
from pathlib import Path

from . import SimulatorError, disassemble


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m toolchain.ethosu", description="Disassemble an Ethos-U payload.")
    parser.add_argument("file", type=Path, help="a vela_bin_stream: the bytes of one Ethos-U delegate")
    path = parser.parse_args().file
    try:
        print(disassemble(path.read_bytes()))
    except BrokenPipeError:
        sys.stderr.close()  # The reader, such as `head`, has seen enough.
    except (OSError, SimulatorError) as error:
        sys.exit(f"{path}: {error}")


if __name__ == "__main__":
    main()
