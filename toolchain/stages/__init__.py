"""The stages: functions from input files to output files, run only in a fork server's children.

Equal bytes stop a rebuild, so no output may hold a path, an address or a time.
"""
