"""Each model in models/ goes to each target through these stages. Every file is a cached task, shown in build/.

  export   exported.pt2                           <- the model file
  rewrite  rewritten.pt2                          <- exported.pt2 ...
  quantize quantized.pt2                          <- exported.pt2 rewritten.pt2 ...
  lower    delegate-N.tosa skeleton.pte model.pte <- exported.pt2 rewritten.pt2 quantized.pt2
  compile  delegate-N.vela                        <- delegate-N.tosa skeleton.pte ...
  compile  delegate-N.vgf                         <- delegate-N.tosa
  pack     model.pte                              <- skeleton.pte delegate-N.vela delegate-N.vgf
  execute  run.log outputs.npz held_out.npz       <- exported.pt2 rewritten.pt2 quantized.pt2 skeleton.pte model.pte ...
  check    verdict.json                           <- model.pte ...

The dots are samples, outputs and reports that stay in the cache. toolchain.pipeline declares all of this, and
`doit graph SELECTOR` draws it for your models. A verb builds as far as one stage: try `doit list`, `doit lower` and
`doit test:u55`. Tasks of your own go here, and may name any selector in `task_dep` or any built file in `file_dep`.
"""

from toolchain.cli.subfolders import allow_subfolders
from toolchain.pipeline import PIPELINE

allow_subfolders(__name__)

DOIT_CONFIG = {"default_tasks": ["test"]}


def task_stages():
    """list the stages, the files that each makes, and what those are made from"""
    return {"actions": [lambda: print(*PIPELINE.describe(), sep="\n")], "verbosity": 2}
