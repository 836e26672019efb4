"""Runs the rows whose names start with one of the arguments, or all of them. benches/run calls this."""

import sys

import paced
import peers
import wide

ROWS = peers.ROWS | paced.ROWS | wide.ROWS
wanted = sys.argv[1:] or [""]
if not all(any(name.startswith(word) for name in ROWS) for word in wanted):
    sys.exit(f"The rows are: {' '.join(ROWS)}")
for word in wanted:
    for name, row in ROWS.items():
        if name.startswith(word):
            row()
