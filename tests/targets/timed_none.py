"""timed_none.py TURNS: ordinary work that uses None from many deep stacks. Prints the time that it took."""
import difflib
import json
import sys
import textwrap
import time

began = time.monotonic()
source = open(textwrap.__file__).read().splitlines()
for turn in range(int(sys.argv[1])):
    edited = [line.replace("text", "words") for line in source[turn % 7 :]]
    changes = [{"line": line, "note": None} for line in difflib.unified_diff(source, edited)]
    json.dumps(changes, indent=1)
print(f"seconds={time.monotonic() - began} none={id(None)}")
