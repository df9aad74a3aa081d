"""What `doit help` and `doit VERB --help` say of the verbs."""

from toolchain.cli.doit.options import SHARED_OPTIONS
from toolchain.goals.verbs import VERBS

LIST_OF_VERBS = "".join(f"\n      {name:<10}{verb.purpose}" for name, verb in VERBS.items())
_DOITS_OPTIONS = (
    ("-n N", "run N actions at once [default: every core]"),
    ("-a", "run everything, cached or not"),
    ("-o FILE", "print to this file"),
    ("--no-continue", "stop at the first failure"),
)


def help_on(name: str) -> str:
    verb = VERBS[name]
    options = [(f"--{option.name}{'' if option.is_flag else ' VALUE'}", option.purpose) for option in verb.options]
    for shared in SHARED_OPTIONS:
        options.append((f"--{shared['long']}{'' if shared['type'] is bool else ' VALUE'}", shared["help"]))
    lines = [f"usage: doit {name}[:MODEL][:CASE][:TARGET] ... [OPTIONS]", "", f"{name}: {verb.purpose}"]
    lines += ["* is a wildcard, and `doit list --all` shows what can be selected.", ""]
    return "\n".join([*lines, *(f"  {option:<22}{purpose}" for option, purpose in (*options, *_DOITS_OPTIONS))])
