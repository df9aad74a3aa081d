"""lowerit makes its tasks from models/ and targets/: try `doit list` and `doit test:u55`.

Tasks of your own go here, and may name any selector in their `task_dep`.
"""

DOIT_CONFIG = {"default_tasks": ["test"]}
