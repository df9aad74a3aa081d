"""The rules that keep keys small and start-up short."""

import ast
import importlib.util
import pkgutil
import sys
import textwrap
from pathlib import Path

import pytest
from support.space import REPOSITORY, call

import toolchain
from toolchain.config.built_in import PACKAGE
from toolchain.config.stage import Pipeline, Stage
from toolchain.engine.cache.digests import Memo
from toolchain.engine.cache.own_code import OwnCode
from toolchain.goals.verbs import VERBS
from toolchain.pipeline import PIPELINE
from toolchain.spec.tools import Tools

WITH_TORCH = (
    "stages",
    "search",
    "firmware",
    "frontends",
    "fx",
    "vela",
    "runners",
    "backends",
    "tosa",
    "program",
    "data",
)
FOREIGN = ("torch", "executorch", "torchao")


def sources(layer):
    return [*(PACKAGE / layer).rglob("*.py"), *PACKAGE.glob(f"{layer}.py")]


def imports(layer):
    for path in sources(layer):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name.split(".") for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from ([*(node.module or "").split("."), alias.name] for alias in node.names)


def test_imports_point_down():
    """The layers are in pyproject.toml."""
    call(str(Path(sys.executable).with_name("lint-imports")), "--no-cache", cwd=REPOSITORY)


@pytest.mark.parametrize("layer", WITH_TORCH)
def test_private_names_of_torch_and_executorch_stay_in_internals(layer):
    assert [name for name in imports(layer) if name[0] in FOREIGN and any(part[0] == "_" for part in name)] == []
    attributes = [
        f"{path.name}: {ast.unparse(node)}"
        for path in (PACKAGE / layer).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Attribute)
        and node.attr[0] == "_"
        and not node.attr.endswith("__")
        and ast.unparse(node.value) not in ("self", "aten")
        and node.attr != "_tab"  # It is how FlatBuffers' own documentation reaches a generated table.
    ]
    assert attributes == []


def test_every_private_name_that_we_use_is_still_there():
    from toolchain import internals

    modules = [
        importlib.import_module(one.name) for one in pkgutil.walk_packages(internals.__path__, "toolchain.internals.")
    ]
    assert len(modules) > 4
    assert callable(internals.warm_up.torch._C._ensureCUDADeviceGuardSet)
    with internals.lowering.serialized_nodes(str) as notes:
        assert notes == {}
    assert internals.speedups.enabled(), "torch has changed: check each patch, then update the version"
    assert internals.speedups.passes.is_executorch_as_released(), "check each patch, then update the checksums"
    with (
        internals.speedups.passes.faster_passes(),
        internals.lowering.keeping_tosa(),
        internals.lowering.rejections() as reasons,
    ):
        assert reasons == {}


def test_a_stage_is_keyed_on_what_it_imports_and_no_more(tmp_path):
    def covers(root, module):
        code = OwnCode(Memo(str(tmp_path)))
        return code.digest(f"toolchain.{root}") == code.digest(f"toolchain.{root}", f"toolchain.{module}")

    assert covers("stages.lower", "internals.lowering")
    assert covers("stages.rewrite", "fx.rewrites.pooling")
    assert covers("stages.compile_vela", "tosa.workarounds.stripes")
    assert covers("runners.simulator.run", "ethosu")
    assert not covers("stages.lower", "stages.check")
    assert not covers("stages.export", "cli.run")
    assert not covers("stages.execute", "runners.simulator.run")
    assert not covers("stages.lower", "pipeline")


def test_planning_and_the_records_of_backends_and_runners_load_no_torch():
    modules = [f"toolchain.goals.{verb.goal.partition(':')[0]}" for verb in VERBS.values()]
    loaded = call(sys.executable, "-c", f"import sys, toolchain.cli.run, {', '.join(modules)}; print(*sys.modules)")
    assert "toolchain.runners.fvp" in loaded.split()
    assert not set(loaded.split()) & {*FOREIGN, "numpy", "urllib3"}


def test_only_one_module_makes_verdicts():
    def sets_a_verdict(node):
        if isinstance(node, ast.Call) and ast.unparse(node.func) in ("Result", "replace"):
            return any(keyword.arg == "verdict" for keyword in node.keywords)
        return isinstance(node, ast.Attribute) and node.attr == "verdict" and isinstance(node.ctx, ast.Store)

    makers = [path for path in PACKAGE.rglob("*.py") if any(map(sets_a_verdict, ast.walk(ast.parse(path.read_text()))))]
    assert makers == [PACKAGE / "verdicts.py"]


@pytest.mark.parametrize("dodo", ["dodo.py", "templates/workspace/dodo.py"])
def test_dodo_py_shows_the_pipeline_as_it_is(dodo):
    assert "\n".join(PIPELINE.describe()) in textwrap.dedent((REPOSITORY / dodo).read_text().split("\n\n")[1])


def test_a_stage_cannot_take_a_file_that_no_stage_makes():
    with pytest.raises(ValueError, match=r"the stage late takes exported\.pt3, which no earlier stage makes"):
        Pipeline(*PIPELINE.stages, Stage(name="late", takes=("exported.pt3",), tools=Tools()))


def test_no_import_escapes_the_keys(tmp_path):
    code = OwnCode(Memo(str(tmp_path)))
    for path in PACKAGE.rglob("*/*.py"):
        package = ".".join(path.relative_to(PACKAGE.parent).parts[:-1])
        module, used = f"{package}.{path.stem}".removesuffix(".__init__"), []
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                used += (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                home = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                used += (home, *(f"{home}.{alias.name}" for alias in node.names))
        assert code.digest(module) == code.digest(module, *used), path


def test_the_public_api():
    released = {
        "Case",
        "Expect",
        "ExpectedFailure",
        "Quantization",
        "assert_passes",
        "assert_wrapper_is_current",
        "depends_on",
    }
    assert released <= set(toolchain.__all__)
    assert all(callable(getattr(toolchain, name)) for name in toolchain.__all__)
    simulator = {"disassemble", "read_payload", "simulate", "SimulatorError"}
    assert simulator <= set(importlib.import_module("toolchain.ethosu").__all__)
