"""Runs `gaudi-fleet top` in a terminal and captures its screen, for the tests and for the manual's picture.

`PYTHONPATH=tests python -m lab.live_top docs/top.svg` draws the picture from simulated hosts of its own, under load.
"""

import io
import re
import subprocess
import sys
import tempfile

from rich.console import Console
from rich.text import Text

from gaudi_fleet.lab.lab import Lab
from lab.demo import SVG
from lab.rig import INVENTORY, Rig, wait_for
from lab.traffic import Traffic

WIDTH = 100
ERASE = re.compile(r"\x1b\[2K(?:\x1b\[1A\x1b\[2K)*")  # This comes before each screen but the first.
ON_A_TERMINAL = "import pty, sys, os; sys.exit(os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:])))"
CURSOR_ON = "\x1b[?25h"


class LiveTop:
    def __init__(self, rig):
        terminal = "env", "--unset=NO_COLOR", "TERM=xterm", f"COLUMNS={WIDTH}", "LINES=40"
        argv = *terminal, sys.executable, "-c", ON_A_TERMINAL, "gaudi-fleet", "top", INVENTORY
        self.command = rig.start(*argv, stdin=subprocess.PIPE)

    def shows(self, pattern):
        """Wait for a whole screen that matches, and return it."""

        def matching():
            assert self.command.process.poll() is None, self.command.output
            screens = [Text.from_ansi(screen.strip()) for screen in ERASE.split(self.command.output)[-2:-1]]
            return next((screen for screen in screens if re.search(pattern, screen.plain)), None)

        return wait_for(matching, f"top to show {pattern}")

    def press_ctrl_c(self):
        self.command.process.stdin.write("\x03")
        self.command.process.stdin.flush()
        assert CURSOR_ON in self.command.ends()


def draw(rig, picture):
    """gemma gets more streams than its two batches of 16 hold, and laguna a few."""
    many = range(100, 400, 15)
    with Traffic(rig, "gemma", many), Traffic(rig, "gemma", many), Traffic(rig, "laguna", (60, 90, 120, 150)):
        top = LiveTop(rig)
        screen = top.shows(r"watched for 2\ds")
        top.press_ctrl_c()
    console = Console(record=True, width=WIDTH, file=io.StringIO())
    console.print(screen)
    console.save_svg(picture, title=f"gaudi-fleet top {INVENTORY}", code_format=SVG, unique_id="top")


def main():
    with tempfile.TemporaryDirectory(prefix="gaudi-fleet-top-") as folder:
        lab = Lab(folder)
        try:
            lab.up()
            Rig(lab).deploy()
            draw(Rig(lab), sys.argv[1])
        finally:
            lab.down()


if __name__ == "__main__":
    main()
