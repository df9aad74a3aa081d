"""What adapts our goals to doit: its tasks, options and variables. loader.py and run.py, one folder up, use it."""

import atexit
import gc

# Our imports and planning make many objects and few cycles. Scanning them, then and at exit, is a tenth of an idle run.
gc.set_threshold(500_000)
atexit.register(gc.freeze)
