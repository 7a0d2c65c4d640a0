"""Commands in a process of their own. Each argument is one command, as JSON."""

import json
import os
import sys
import threading

from petbayes.cli.app import main


def stall_while_writing(folder):
    """Say `writing` and stop for good, as the second file below `folder` is about to be written."""
    written = set()

    def watch(event, details):
        if event == "open" and details[2] & os.O_WRONLY and str(details[0]).startswith(folder):
            written.update([str(details[0])] * ("lock" not in str(details[0])))
            if len(written) >= 2:
                os.write(sys.__stdout__.fileno(), b"writing\n")
                threading.Event().wait()

    sys.addaudithook(watch)


if __name__ == "__main__":
    if folder := os.environ.get("STALL_IN"):
        stall_while_writing(folder)
    statuses = [main(json.loads(command)) for command in sys.argv[1:]]
    sys.stdout.write(json.dumps(statuses))
