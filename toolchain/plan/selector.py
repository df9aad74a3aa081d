"""The syntax of VERB[:MODEL][:CASE][:TARGET]."""

from msgspec import Struct

from toolchain.spec.errors import UsageError
from toolchain.spec.expect import STAGES
from toolchain.spec.names import escape_pattern

VERBS = {
    "export": "export each case's graph to exported.pt2",
    "quantize": "quantize it for each target",
    "lower": "lower and compile it: .tosa, .vgf and model.pte",
    "execute": "run the compiled program: run.log and outputs.npz",
    "test": "check everything, and say which step is to blame",
    "diagnose": "test, and measure each layer's error",
    "report": "test and diagnose, and write an HTML page, JUnit XML and Markdown to build/_report",
    "wrappers": "generate a pytest file for each model in build/_wrappers",
}
_LAST_STAGE = {"export": "export", "quantize": "quantize", "lower": "pack", "execute": "execute", "test": "check"}
_LAST_STAGE |= {"diagnose": "check", "report": "check", "_diagnose": "check", "wrappers": "wrappers"}
_LAST_STAGE |= {f"_{stage}": stage for stage in ("list", *STAGES, "wrappers")}
ANY = "*"


class Selector(Struct, frozen=True):
    text: str
    verb: str
    parts: tuple[str, ...]

    @property
    def last_stage(self) -> str:
        return _LAST_STAGE[self.verb]

    @property
    def asks_for_diagnosis(self) -> bool:
        return self.verb in ("diagnose", "_diagnose", "report")


def is_selector(text: str) -> bool:
    return text.partition(":")[0] in _LAST_STAGE


def parse(text: str) -> Selector:
    """Without a verb it is a test, which spares typing one after `explain` and `watch`."""
    verb, *parts = (text if is_selector(text) else f"test:{text}").split(":")
    if len(parts) > 3:
        raise UsageError(f"{text}: a selector is VERB[:MODEL][:CASE][:TARGET]; a colon in a name is written +3A")
    return Selector(text, verb, tuple(escape_pattern(part) or ANY for part in parts))


def for_file(path: str) -> str | None:
    """The selector that builds a file under build/."""
    top, *folders, name = path.split("/") if path.count("/") >= 2 else ("", "")
    if top != "build" or not 1 <= len(folders) <= 3:
        return None
    if len(folders) == 1:
        return folders[0][1:] if folders[0] in ("_wrappers", "_report") else f"_list:{folders[0]}:*:*"
    if len(folders) == 2:
        return f"{'_rewrite' if name == 'rewritten.pt2' else 'export'}:{':'.join(folders)}:*"
    verbs = {"quantized.pt2": "quantize", "run.log": "execute", "outputs.npz": "execute", "result.json": "test"}
    verbs["diagnosis.json"] = "diagnose"
    return ":".join((verbs.get(name, "lower"), *folders))
