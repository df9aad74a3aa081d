"""Bundles without a runtime: on QEMU, in other people's builds, and on a user's board.

With LOWERIT_ETHOSU_DRIVER they link Arm's driver. CMSIS_SCHEMAS names the folder that has clayer.schema.json.
"""

import json
import os
import sys
from pathlib import Path

import pytest
import yaml
from support import qemu_board
from support.firmware import CORTEX_M55, WARNINGS
from support.space import REPOSITORY, Space, call, needs

pytestmark = needs("qemu-system-arm", "arm-none-eabi-gcc", "cmake")
DRIVER = {name: value for name, value in os.environ.items() if name == "LOWERIT_ETHOSU_DRIVER"}
MODELS = """
from toolchain import Quantization, Streams

class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.first, self.second = nn.Embedding(300, 16), nn.Linear(16, 16), nn.Linear(16, 6)
        self.odds = nn.Softmax(-1)
        self.register_buffer("level", torch.full((1, 3, 16), 0.5))
    def forward(self, tokens):
        self.level.copy_(0.5 * self.level + 0.5 * self.first(self.words(tokens)))
        scores = self.second(self.level)
        return self.odds(scores), scores.argmax(-1)

def image():
    return torch.randn(1, 3, 12, 12)
def streams():
    return Streams([list(torch.randint(300, (6, 1, 3))) for _ in range(3)])

WAIVED = {"quantization": "random weights", "state": "short streams", "placement": "the CPU is what is tested"}
CASES = {
    "floats": Case(lambda: nn.Conv2d(3, 8, 3), image, held_out=lambda: image() / 2),
    "integers": Case(
        lambda: nn.Conv2d(3, 8, 3), image, held_out=lambda: image() / 2, quantization=Quantization(quantized_io=True)
    ),
    "reader": Case(
        Reader,
        lambda: torch.randint(300, (1, 3)),
        calibration=streams,
        held_out=streams,
        quantization=Quantization(modules={"odds": "float"}),
        waive=WAIVED,
    ),
    "sorted": Case(lambda x: (x + x).topk(2).values, lambda: torch.rand(4), waive=WAIVED),
}
"""


@pytest.fixture(scope="module")
def space(tmp_path_factory):
    folder = tmp_path_factory.mktemp("firmware")
    space = Space(folder / "a space", folder / "cache")
    space.environment |= DRIVER
    space.model(MODELS)
    return space


def bundle_of(space, case, target="u55"):
    return space / space.doit(f"bundle:net:{case}:{target}").result["bundle"]


@pytest.mark.parametrize("target", ["u55", "u65", "u85"])
def test_each_npu_passes_its_self_check_in_the_ram_that_was_counted(space, target):
    result = space.doit(f"bundle:net:floats:{target}", "--firmware").result
    sizes = result["firmware"]
    assert sizes["code_bytes"] < 8 * 1024 and sizes["has_arms_driver"] == bool(DRIVER)
    assert 0 < sizes["ram_bytes"] - sum(result["cost"]["ram"].get(part, 0) for part in PARTS) < 1400
    assert (space / result["bundle"] / "firmware.elf").exists()


PARTS = ("planned buffers", "scratch", "fast scratch")


def test_the_cpus_kernels_and_the_state_are_plain_c(space):
    result = space.doit("bundle:net:reader:u55", "--firmware").result
    manifest = json.loads((space / result["bundle"] / "manifest.json").read_text())
    kernels = {kernel.partition("::")[2].partition(".")[0] for kernel in manifest["kernels"]}
    assert kernels >= {"index_select", "_softmax", "argmax", "copy_"} and not manifest["needs_runtime"]
    assert manifest["state"]["sequence_calls"] == 6
    assert result["ram_bytes"] < 300 * 16, "the table of words stays in flash"


def test_a_program_that_needs_the_runtime_says_why(space):
    why = "it calls the kernel aten::topk"
    assert why in space.doit("bundle:net:sorted:u55", "--firmware", status=2).result["message"]
    assert json.loads((bundle_of(space, "sorted") / "manifest.json").read_text())["why_runtime"] == why


RUN = "    return {{ name }}_self_check"
INFER, MAIN = "bundle/NAME_infer.c.j2", "firmware/main.c.j2"
FAULTS = {
    "scratch in .bss": (MAIN, '".scratch"', '".bss.scratch"', "cannot reach its scratch"),
    "scratch by the other port": ("firmware/firmware.ld.j2", "if scratch", "if not scratch", "NPU_REGIONCFG_1 is 0"),
    "no cleaning": (INFER, "LOWERIT_CLEAN_DCACHE(scratch, scratch_bytes);", "", "did not clean the data cache"),
    "no invalidating": (
        INFER,
        "#include <string.h>",
        "#include <string.h>\n#define LOWERIT_INVALIDATE_DCACHE(...)",
        "did not invalidate",
    ),
    "shared cache line": (MAIN, RUN, f"context.scratch += 16;\n{RUN}", "shares a cache line"),
    "no third base": (INFER, "fast_scratch : scratch", "fast_scratch : NULL", "no base address for region 2"),
    "small scratch": (MAIN, "(scratch, {{ NAME }}_SCRATCH_BYTES", "(scratch, 32", "needs NET_INTEGERS_SCRATCH_BYTES"),
    "another port": (
        MAIN,
        '#include "{{ name }}_infer.h"',
        '#define NPU_QCONFIG 1\n#include "{{ name }}_infer.h"',
        "needs NPU_QCONFIG=2",
    ),
    "spoiled input": (MAIN, RUN, f"memset((void *){{{{ name }}}}_golden_inputs[0], 0, 64);\n{RUN}", "values differ"),
    "flipped weight": (
        MAIN,
        RUN,
        f"((volatile uint8_t *){{{{ name }}}}_pte)[{{{{ program.driver_call.weights_offset + 40 }}}}] ^= 4;\n{RUN}",
        "first at byte 40",
    ),
    "fault": (MAIN, RUN, f'__asm__ volatile("udf 0");\n{RUN}', "had a usage fault in run"),
    "hang": (MAIN, RUN, f'for (;;) __asm__ volatile("");\n{RUN}', "hangs in run"),
}


def with_template(space, folder, template, old, new):
    copy, source = space.copy(folder / "copy"), (REPOSITORY / "templates" / template).read_text()
    assert old in source
    copy.environment |= DRIVER
    copy.write(f"templates/{template}", source.replace(old, new))
    return copy


@pytest.mark.parametrize("fault", FAULTS)
def test_a_firmware_that_goes_wrong_gives_no_bundle(space, tmp_path, fault):
    space.doit("test:net:integers:u55")
    copy, limit = with_template(space, tmp_path, *FAULTS[fault][:3]), ["--timeout=5"] * (fault == "hang")
    assert FAULTS[fault][3] in copy.doit("bundle:net:integers:u55", "--firmware", *limit, status=2).result["message"]
    assert not (copy / "build/net/integers/u55/bundle").exists()


def test_a_driver_for_several_npus_is_asked_for_the_right_one(space, tmp_path):
    copy = with_template(
        space,
        tmp_path,
        "firmware/ethosu_driver.h.j2",
        "#include <stddef.h>",
        "#define ETHOSU_MULTI_VARIANT\n#include <stddef.h>",
    )
    assert copy.doit("bundle:net:floats:u85", "--firmware", LOWERIT_ETHOSU_DRIVER="").result["firmware"]


# Zephyr's own sources are too large to have here. As in Zephyr, only zephyr_interface has the compiler's flags.
LIKE_ZEPHYR = """
cmake_minimum_required(VERSION 3.20)
project(firmware C)
add_library(zephyr_interface INTERFACE)
target_compile_options(zephyr_interface INTERFACE -O2 {flags})
target_link_options(zephyr_interface INTERFACE {flags} -nostartfiles -Wl,--entry=main)
function(zephyr_include_directories)
  target_include_directories(zephyr_interface INTERFACE ${{ARGV}})
endfunction()
macro(zephyr_library_named name)
  set(ZEPHYR_CURRENT_LIBRARY ${{name}})
  add_library(${{name}} STATIC "")
  target_link_libraries(${{name}} PUBLIC zephyr_interface)
  set_property(GLOBAL APPEND PROPERTY ZEPHYR_LIBS ${{name}})
endmacro()
function(zephyr_library_link_libraries)
  target_link_libraries(${{ZEPHYR_CURRENT_LIBRARY}} PUBLIC ${{ARGV}})
endfunction()
{modules}
add_library(ethosu_core_driver STATIC ethosu_driver.c)
target_link_libraries(ethosu_core_driver PUBLIC zephyr_interface)
zephyr_include_directories(.)
get_property(libraries GLOBAL PROPERTY ZEPHYR_LIBS)
add_executable(firmware main.c)
target_link_libraries(firmware ${{libraries}} ethosu_core_driver m)
"""
TWO_BUNDLES = """
#include "net_integers_infer.h"
#include "net_reader_infer.h"
LOWERIT_NPU_MEMORY(scratch, LOWERIT_MAX(NET_INTEGERS_SCRATCH_BYTES, NET_READER_SCRATCH_BYTES), ".bss.npu");
NET_INTEGERS_DEFINE_CONTEXT(one, scratch, NULL);
NET_READER_DEFINE_CONTEXT(other, scratch, NULL);
int main(void) {
    return net_integers_self_check(net_integers_infer, &one) || net_reader_self_check(net_reader_infer, &other);
}
"""


def test_two_modules_share_a_scratch_and_take_their_flags_from_the_project(space, tmp_path):
    def build(*bundles):
        folders = [one / yaml.safe_load((one / "zephyr/module.yml").read_text())["build"]["cmake"] for one in bundles]
        modules = "\n".join(f'add_subdirectory("{folder}" {number})' for number, folder in enumerate(folders))
        flags = f"{CORTEX_M55} {WARNINGS}"
        (tmp_path / "CMakeLists.txt").write_text(LIKE_ZEPHYR.format(flags=flags, modules=modules))
        options = ("SYSTEM_NAME=Generic", "C_COMPILER=arm-none-eabi-gcc", "TRY_COMPILE_TARGET_TYPE=STATIC_LIBRARY")
        call("cmake", "-S", tmp_path, "-B", tmp_path / "out", *(f"-DCMAKE_{option}" for option in options))
        call("cmake", "--build", tmp_path / "out")

    (tmp_path / "main.c").write_text(TWO_BUNDLES)
    for name in ("ethosu_driver.c", "ethosu_driver.h"):
        (tmp_path / name).write_text((REPOSITORY / f"templates/firmware/{name}.j2").read_text())
    build(bundle_of(space, "integers"), reader := bundle_of(space, "reader"))
    assert (tmp_path / "out/firmware").exists()
    with pytest.raises(AssertionError, match=r"needs\s+NPU_QCONFIG=2"):
        build(bundle_of(space, "floats", "u85"), reader)


def test_the_cmsis_layer_names_files_that_are_there(space):
    bundle = bundle_of(space, "reader")
    layer = yaml.safe_load((bundle / "net_reader.clayer.yml").read_text())
    assert {entry["file"] for entry in layer["layer"]["groups"][0]["files"]} == {one.name for one in bundle.glob("*.c")}


@pytest.mark.skipif("CMSIS_SCHEMAS" not in os.environ, reason="needs the CMSIS-Toolbox's schemas")
def test_the_cmsis_layer_follows_its_schema(space):
    jsonschema, referencing = map(pytest.importorskip, ("jsonschema", "referencing"))
    schemas = {path.name: json.loads(path.read_text()) for path in Path(os.environ["CMSIS_SCHEMAS"]).glob("*.json")}
    registry = referencing.Registry(retrieve=lambda uri: referencing.Resource.from_contents(schemas[Path(uri).name]))
    layer = yaml.safe_load((bundle_of(space, "reader") / "net_reader.clayer.yml").read_text())
    jsonschema.validate(layer, schemas["clayer.schema.json"], registry=registry)


def test_a_board_passes_only_with_the_whole_log_of_this_program(space):
    def on_board(command, status):
        space.write("targets/mine.toml", f'extends = "u55"\nrunner = "board"\nboard.command = {json.dumps(command)}')
        return space.doit("test:net:floats:mine", status=status).result

    result = on_board(f"{sys.executable} {qemu_board.__file__} | tee right.log", 0)
    assert (result["ran_on"], result["measured_cycles"]) == ("board", qemu_board.CYCLES if DRIVER else None)
    assert "lowerit: end 0" in (space / result["log"]).read_text()
    timed = r"sed 's/cycles.*/cycles 77;/; s/^/[0.5] /; s/$/\r/' right.log"
    assert on_board(f"head -3 right.log; {timed}", 0)["measured_cycles"] == 77
    wrong = on_board("sed -E '2s/ [0-9a-f]{8}([0-9a-f]+;)/ 0000807e\\1/' right.log", 1)
    assert (wrong["blame"], wrong["ran_on"]) == ("compiler", "board") and "1 values of output 0" in wrong["message"]
    for command, cause in (
        ("head -5 right.log", "cut off"),
        ("sed 3d right.log", "lacks a part"),
        ("true", "printed no log"),
        ("cat right.log; false", "exited with status 1"),
        ("sed 's/begin /begin 0/' right.log", "another program"),
    ):
        assert cause in on_board(command, 2)["message"]
