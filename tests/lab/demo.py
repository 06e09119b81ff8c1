"""Runs `make demo` on simulated hosts: a deploy, an upgrade under load, and the automatic rollback of a bad one.

With a file's name as its argument, it also draws the two rollouts there. That is how docs/rollout.svg is made.
"""

import subprocess
import sys
import tempfile

from rich.console import Console
from rich.text import Text

from gaudi_fleet.lab.lab import Lab
from lab.rig import INVENTORY, MODELS, Rig
from lab.traffic import Traffic, call, client

SVG = """\
<svg viewBox="0 0 {width} {height}" xmlns="http://www.w3.org/2000/svg">
<style>.{unique_id}-matrix {{ font: {char_height}px monospace }} {styles}</style>
<defs>{lines}</defs>{chrome}
<g transform="translate({terminal_x}, {terminal_y})" class="{unique_id}-matrix">{matrix}</g>
</svg>
"""

console = Console(record=True, width=120, highlight=False, markup=False)


def main():
    with tempfile.TemporaryDirectory(prefix="gaudi-fleet-demo-") as folder:
        lab = Lab(folder)
        heading("A lab: real SSH, systemd, Docker and HAProxy, and stand-ins for cards, model hub and engine")
        try:
            lab.up()
            show(Rig(lab))
        finally:
            lab.down()
    heading("The lab is gone.")


def show(rig):
    heading("Deploy two models")
    deploy(rig)
    for service, model in MODELS.items():
        console.print(f"\n{model}, through the balancer: What is 23 x 17?\n  {ask(rig, service, 'What is 23 x 17?')}")
    console.export_text()  # This empties the recording, so the picture starts here.
    for title, image, status in (("Upgrade", "v0.30.0", 0), ("Try a release that answers wrongly", "wrong-answers", 1)):
        heading(f"{title}, under load: image: {image}")
        rig.set("gemma", image=image)
        with Traffic(rig) as traffic:
            deploy(rig, status)
        counts = ", ".join(f"{traffic.count(outcome)} {outcome}" for outcome in ("good", "failed", "cut"))
        console.print(f"\nrequests: {counts}; answered by {' and '.join(sorted(traffic.labels()))}")
        traffic.assert_lossless()
    for picture in sys.argv[1:]:
        console.save_svg(picture, title="make demo", code_format=SVG, unique_id="demo")


def deploy(rig, status=0):
    """Run a deploy and show its lines as they come, without pyinfra's own, which go to stderr."""
    console.print("$ pyinfra -y inventory/lab.py deploy.py")
    in_colour = "env", "FORCE_COLOR=1", "TTY_INTERACTIVE=0", "TERM=xterm"
    argv = rig.lab.command([*in_colour, "timeout", "900", "pyinfra", "-y", INVENTORY, "deploy.py"])
    with tempfile.TemporaryFile("w+") as errors:
        with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=errors, text=True) as process:
            for line in process.stdout:
                console.print(Text.from_ansi(line.rstrip("\n")))
        errors.seek(0)
        assert process.returncode == status, errors.read()


def ask(rig, service, question):
    create, messages = client(rig.lab, service).chat.completions.create, [{"role": "user", "content": question}]
    return call(rig.lab, lambda: create(model=MODELS[service], messages=messages)).choices[0].message.content


def heading(text):
    console.print(f"\n== {text}\n", style="bold")


if __name__ == "__main__":
    main()
