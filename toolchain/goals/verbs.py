"""Every verb with its goal, and the syntax of VERB[:MODEL][:CASE][:TARGET]."""

from msgspec import Struct

from toolchain.config.stage import Stage
from toolchain.config.workspace import BUILD
from toolchain.engine.graph.step import declared_name
from toolchain.pipeline import PIPELINE
from toolchain.plan.selection import ANY, Selector
from toolchain.spec.errors import UsageError
from toolchain.spec.names import escape_pattern


class Option(Struct, frozen=True):
    name: str
    purpose: str
    is_flag: bool = False
    prints_a_file: bool = False
    """With it, standard output is a file for the user to keep, so all else goes to standard error."""


class Verb(Struct, frozen=True):
    goal: str
    """`module:Class` in this package. The module is imported only when the verb is used."""
    last_stage: str
    purpose: str = ""
    options: tuple[Option, ...] = ()


VERBS = {
    "export": Verb("build:Build", "export", "export each case's graph to exported.pt2"),
    "quantize": Verb("figures:Quantize", "quantize", "quantize it for each target, and print the accuracy"),
    "lower": Verb("figures:Lower", "pack", "lower and compile it to .tosa, .vgf and model.pte, and print the cost"),
    "execute": Verb("build:Build", "execute", "run the compiled program: run.log and outputs.npz"),
    "test": Verb("test:Test", "check", "check everything, and say which step is to blame"),
    "diagnose": Verb("diagnose:Diagnose", "check", "test, and measure each layer's error"),
    "report": Verb(
        "report:Report", "check", "test and diagnose, and write an HTML page, JUnit XML and Markdown to build/_report"
    ),
    "wrappers": Verb("wrappers:Wrappers", "list", "generate a pytest file for each model in build/_wrappers"),
    "bundle": Verb(
        "bundle:Bundle",
        "check",
        "test, and write a folder of C for firmware if it passes",
        options=(Option("firmware", "link it without a runtime, and run its self-check on QEMU", is_flag=True),),
    ),
    "tune": Verb(
        "tune:Tune",
        "check",
        "search for settings under which it passes, and write them beside the model",
        options=(
            Option("time-limit", "seconds after which no more candidates are started [default: 600]"),
            Option("minimize", "cycles, ram or flash: improve a case that passes, within its limits on accuracy"),
            Option(
                "allow-channels-last", "the program may take and give images with their channels last", is_flag=True
            ),
            Option("allow-quantized-io", "the program may take and give integers, to save RAM", is_flag=True),
        ),
    ),
    "shrink": Verb(
        "shrink:Shrink",
        "check",
        "test, and reduce a failure to the smallest model that fails in the same way",
        options=(Option("weights", "use and write the model's own weights and inputs", is_flag=True),),
    ),
    "sweep": Verb(
        "sweep:Sweep",
        "check",
        "test on many NPU configurations, and compare their cycles and RAM",
        options=(
            Option("sweep", "the file of configurations [default: sweep.toml]"),
            Option("pick", "print the target file of this configuration", prints_a_file=True),
        ),
    ),
}
_ON_REQUEST = [stage for stage in PIPELINE.stages if stage.on_request]
_STAGE_VERBS = {f"_{stage.name}": Verb("build:Build", stage.name) for stage in PIPELINE.stages if not stage.on_request}
_STAGE_VERBS |= {f"_{stage.name}": VERBS[stage.name] for stage in _ON_REQUEST if stage.name in VERBS}
EVERY_VERB = VERBS | _STAGE_VERBS | {"_list": Verb("build:Build", "list"), "_check": VERBS["test"]}
"""The public verbs, and the private verb of each stage, such as `_compile`."""


def is_selector(text: str) -> bool:
    return text.partition(":")[0] in EVERY_VERB


def parse(text: str) -> Selector:
    """Without a verb it is a test, which spares typing one after `explain` and `watch`."""
    verb, *parts = (text if is_selector(text) else f"test:{text}").split(":")
    if len(parts) > 3:
        raise UsageError(f"{text}: a selector is VERB[:MODEL][:CASE][:TARGET]; a colon in a name is written +3A")
    return Selector(text, verb, tuple(escape_pattern(part) or ANY for part in parts))


def for_file(path: str) -> str | None:
    """The selector that builds a file under build/."""
    top, *folders, name = path.split("/") if path.count("/") >= 2 else ("", "")
    if top != BUILD:
        return None
    # A goal that is not for one target keeps its files in a folder named after its verb.
    if len(folders) == 1 and folders[0][:1] == "_" and folders[0][1:] in VERBS:
        return folders[0][1:]
    if len(folders) > 2 and folders[2][:1] == "_" and folders[2][1:] in VERBS:
        return f"{folders[2][1:]}:{folders[0]}:{folders[1]}:*"
    if len(folders) > 3:
        makers = [stage for stage in PIPELINE.stages if [stage.subfolder] == folders[3:]]
        return ":".join((_verb_of(makers[0]), *folders[:3])) if makers else None
    per = ("model", "case", "target")[len(folders) - 1]
    stages = [stage for stage in PIPELINE.stages if stage.per == per and f"_{stage.name}" in EVERY_VERB]
    declared = declared_name(name)
    makers = [stage for stage in stages if declared in (*stage.shows, stage.goal_writes, f"{stage.name}.log")]
    verb = _verb_of(makers[-1]) if makers else ("_list", "export", "lower")[len(folders) - 1]
    return ":".join((verb, *folders, *[ANY] * (3 - len(folders))))


def _verb_of(stage: Stage) -> str:
    """The verb of the stage's name, or one that ends with it, or else its private one."""
    if stage.name in VERBS:
        return stage.name
    return next((name for name, verb in VERBS.items() if verb.last_stage == stage.name != "list"), f"_{stage.name}")
