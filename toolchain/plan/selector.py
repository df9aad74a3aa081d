"""The syntax of VERB[:MODEL][:CASE][:TARGET]."""

from msgspec import Struct

from toolchain.spec.errors import UsageError
from toolchain.spec.expect import STAGES
from toolchain.spec.names import escape_pattern


class Verb(Struct, frozen=True):
    last_stage: str
    purpose: str = ""
    product: str | None = None
    """A stage after `check` that the verb exists for, so that its failure is an error."""


VERBS = {
    "export": Verb("export", "export each case's graph to exported.pt2"),
    "quantize": Verb("quantize", "quantize it for each target"),
    "lower": Verb("pack", "lower and compile it: .tosa, .vgf and model.pte"),
    "execute": Verb("execute", "run the compiled program: run.log and outputs.npz"),
    "test": Verb("check", "check everything, and say which step is to blame"),
    "diagnose": Verb("check", "test, and measure each layer's error", "diagnose"),
    "report": Verb("check", "test and diagnose, and write an HTML page, JUnit XML and Markdown to build/_report"),
    "wrappers": Verb("wrappers", "generate a pytest file for each model in build/_wrappers"),
    "bundle": Verb("check", "test, and write a folder of C for firmware if it passes", "bundle"),
    "sweep": Verb("check", "test on many NPU configurations, and compare their cycles and RAM"),
}
_EVERY_VERB = VERBS | {f"_{stage}": Verb(stage) for stage in ("list", *STAGES, "wrappers")}
_EVERY_VERB |= {f"_{name}": verb for name, verb in VERBS.items() if verb.product}
ANY = "*"
SWEEP_FOLDER = "_sweep"


class Selector(Struct, frozen=True):
    text: str
    verb: str
    parts: tuple[str, ...]

    @property
    def last_stage(self) -> str:
        return _EVERY_VERB[self.verb].last_stage

    @property
    def product(self) -> str | None:
        return _EVERY_VERB[self.verb].product

    @property
    def asks_for_diagnosis(self) -> bool:
        return self.product == "diagnose" or self.verb == "report"


def is_selector(text: str) -> bool:
    return text.partition(":")[0] in _EVERY_VERB


def parse(text: str) -> Selector:
    """Without a verb it is a test, which spares typing one after `explain` and `watch`."""
    verb, *parts = (text if is_selector(text) else f"test:{text}").split(":")
    if len(parts) > 3:
        raise UsageError(f"{text}: a selector is VERB[:MODEL][:CASE][:TARGET]; a colon in a name is written +3A")
    return Selector(text, verb, tuple(escape_pattern(part) or ANY for part in parts))


def for_file(path: str) -> str | None:
    """The selector that builds a file under build/."""
    top, *folders, name = path.split("/") if path.count("/") >= 2 else ("", "")
    if top == "build" and folders[2:3] == [SWEEP_FOLDER]:
        return f"sweep:{folders[0]}:{folders[1]}:*"
    if top == "build" and folders[3:] == ["bundle"]:
        return ":".join(("bundle", *folders[:3]))
    if top != "build" or not 1 <= len(folders) <= 3:
        return None
    if len(folders) == 1:
        return folders[0][1:] if folders[0] in ("_wrappers", "_report") else f"_list:{folders[0]}:*:*"
    if len(folders) == 2:
        return f"{'_rewrite' if name == 'rewritten.pt2' else 'export'}:{':'.join(folders)}:*"
    verbs = {"quantized.pt2": "quantize", "run.log": "execute", "outputs.npz": "execute", "result.json": "test"}
    verbs["diagnosis.json"] = "diagnose"
    return ":".join((verbs.get(name, "lower"), *folders))
