"""`make demo`: a lab, a deploy, an upgrade under load, and a bad release being taken back."""

import subprocess
import tempfile

from gaudi_fleet.lab.lab import Lab
from lab.rig import INVENTORY, MODELS, Rig
from lab.traffic import Traffic, call, client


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
        print(f"\n{model}, through the balancer: What is 23 x 17?\n  {ask(rig, service, 'What is 23 x 17?')}")
    for title, image, status in (("Upgrade", "v0.30.0", 0), ("Try a release that answers wrongly", "wrong-answers", 1)):
        heading(f"{title}, under load: image: {image}")
        rig.set("gemma", image=image)
        with Traffic(rig) as traffic:
            deploy(rig, status)
        counts = ", ".join(f"{traffic.count(outcome)} {outcome}" for outcome in ("good", "failed", "cut"))
        print(f"\nrequests: {counts}; answered by {' and '.join(sorted(traffic.labels()))}")
        traffic.assert_lossless()


def deploy(rig, status=0):
    """Shows our lines as they come, without pyinfra's own, which go to stderr."""
    print("$ pyinfra -y inventory/lab.py deploy.py", flush=True)
    argv = rig.lab.command(["pyinfra", "-y", INVENTORY, "deploy.py"])
    done = subprocess.run(argv, stderr=subprocess.PIPE, text=True, timeout=900)
    assert done.returncode == status, done.stderr


def ask(rig, service, question):
    create, messages = client(rig.lab, service).chat.completions.create, [{"role": "user", "content": question}]
    return call(rig.lab, lambda: create(model=MODELS[service], messages=messages)).choices[0].message.content


def heading(text):
    print(f"\n== {text}\n", flush=True)


if __name__ == "__main__":
    main()
