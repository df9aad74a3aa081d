"""Builds bundles as a firmware project would."""

import ctypes
import importlib.util
import json
from pathlib import Path

from support.space import call

WARNINGS = "-Wall -Wextra -Wpedantic -Wconversion -Wshadow -Wundef -Wcast-qual -Wcast-align -Wdouble-promotion -Werror"
CORTEX_M55 = "-mcpu=cortex-m55 -mthumb -mfloat-abi=hard -fno-exceptions"


def name_of(bundle):
    return json.loads((bundle / "manifest.json").read_text())["name"]


def build_with_cmake(bundles, folder, *, language="C", arm=False, main="", definitions=()):
    """One program that includes and links every bundle. Returns its path and all that the build said."""
    names, source = list(map(name_of, bundles)), "main.c" if language == "C" else "main.cpp"
    folder.mkdir()
    checks = " + ".join(f"{name}_mismatches(0, {name}_golden_outputs[0]) + ({name}_pte[4] != 'E')" for name in names)
    includes = "".join(f'#include "{name}_model.h"\n' for name in names)
    (folder / source).write_text(f"#include <string.h>\n{includes}{main}\nint main(void) {{ return {checks} != 0; }}\n")
    (folder / "CMakeLists.txt").write_text(
        f"cmake_minimum_required(VERSION 3.16)\nproject(firmware {language})\nadd_executable(firmware {source})\n"
        + "".join(
            f'add_subdirectory("{bundle}" {name})\ntarget_link_libraries(firmware PRIVATE {name}_self_check)\n'
            for bundle, name in zip(bundles, names, strict=True)
        )
    )
    settings = {
        "LOWERIT_BUNDLE_LANGUAGE": language,
        f"CMAKE_{language}_STANDARD": 11 if language == "C" else 17,
        f"CMAKE_{language}_EXTENSIONS": "OFF",
        f"CMAKE_{language}_FLAGS": f"-O2 {WARNINGS} {CORTEX_M55 * arm} {'-Wold-style-cast' * (language == 'CXX')}",
    }
    if arm:
        settings |= {
            "CMAKE_SYSTEM_NAME": "Generic",
            f"CMAKE_{language}_COMPILER": "arm-none-eabi-gcc" if language == "C" else "arm-none-eabi-g++",
            "CMAKE_TRY_COMPILE_TARGET_TYPE": "STATIC_LIBRARY",
            # Without a board there are no system calls, and no need of the C++ library.
            "CMAKE_EXE_LINKER_FLAGS": "-nostartfiles -nodefaultlibs -Wl,--entry=main",
            f"CMAKE_{language}_STANDARD_LIBRARIES": "-lc -lgcc",
        }
    options = [f"-D{name}={value}" for name, value in settings.items()]
    said = call("cmake", "-S", folder, "-B", folder / "out", *options, *definitions)
    return folder / "out/firmware", said + call("cmake", "--build", folder / "out", "--parallel", "2")


def build_on_executorch(bundle, folder, main="host_firmware.cpp"):
    home, name = Path(next(iter(importlib.util.find_spec("executorch").submodule_search_locations))), name_of(bundle)
    includes = (bundle, home / "include", home / "include/executorch/runtime/core/portable_type/c10")
    libraries = ("executorch", "executorch_kernels_optimized", "executorch_kernels_quantized")
    call(
        *("g++", "-std=c++20", "-DC10_USING_CUSTOM_GENERATED_MACROS", "-o", folder / "host"),
        *(f'-DHEADER="{name}_infer.h"', f"-Dname_prefix={name}", f"-DNAME_PREFIX={name.upper()}"),
        *(f"-I{path}" for path in includes),
        *(Path(__file__).with_name(main), *bundle.glob("*.c"), *bundle.glob("*.cpp")),
        *(f"-L{home}/lib", f"-Wl,-rpath,{home}/lib", "-Wl,--no-as-needed", *(f"-l{one}" for one in libraries)),
    )
    return folder / "host"


class Compiled:
    """A bundle as the C compiler sees it, loaded into this process."""

    def __init__(self, bundle, folder):
        self._name, self._bundle, self._folder = name_of(bundle), bundle, folder
        self._library = self._load("bundle", *bundle.glob("*.c"))

    def macros(self, *suffixes):
        values = ", ".join(f"{self._name.upper()}_{suffix}" for suffix in suffixes)
        source = self._folder / f"{self._name}_{suffixes[0]}.c"
        source.write_text(f'#include "{self._name}_model.h"\nconst double values[] = {{{values}}};\n')
        return list((ctypes.c_double * len(suffixes)).in_dll(self._load(source.stem, source), "values"))

    def pte(self):
        return bytes((ctypes.c_uint8 * int(self.macros("PTE_BYTES")[0])).in_dll(self._library, f"{self._name}_pte"))

    def golden(self, side, number):
        pointers = (ctypes.c_void_p * (number + 1)).in_dll(self._library, f"{self._name}_golden_{side}s")
        return ctypes.string_at(pointers[number], int(self.macros(f"{side.upper()}_{number}_BYTES")[0]))

    def mismatches(self, output, values):
        return self._library[f"{self._name}_mismatches"](ctypes.c_size_t(output), values)

    def _load(self, stem, *sources):
        path = self._folder / f"{self._name}_{stem}.so"
        call("gcc", "-shared", "-fPIC", f"-I{self._bundle}", "-o", path, *sources)
        return ctypes.CDLL(str(path))
