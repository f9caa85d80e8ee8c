"""Run by a notebook's kernel under test. Tracing keeps the usual collector too busy."""

import gc

gc.set_threshold(50_000)
del gc
