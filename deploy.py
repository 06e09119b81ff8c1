"""Bring the fleet to what its fleet file says: pyinfra inventory/prod.py deploy.py

Keep every role, in this order. Your own pyinfra operations may go between them: pass `_if=roles.may_change` to keep
them off hosts that have failed, or that `gaudi-fleet hold` has taken out of service.
"""

from gaudi_fleet import roles

roles.plan()  # read every host, decide, and show what will happen
roles.lock()  # one operator at a time

# Staging, on all hosts at once, while the old replicas serve. A host that fails is left as it is.
roles.preflight()  # cards, driver, Docker, disk, ports
roles.provision()  # what a host lacks: Docker, the habana runtime, hugepages, HAProxy
roles.firewall()  # who may reach the vLLM engines and their gates (health-check sidecars)
roles.image()  # pull by digest, and check what is inside
roles.weights()  # one revision for the whole service, every shard checked
roles.release()  # write the launch files, and try the vLLM patches in a throwaway container
roles.replica()  # our host program, the gates and the systemd units: nothing here restarts an engine
roles.balancer()  # HAProxy learns of new replicas; their gates keep them out until they pass

roles.driver()  # where one is pinned and a reboot is allowed: drain, install, reboot, probe
roles.rollout()  # replicas that are out of service, a canary, then a sliding window
roles.finish()  # remove retired replicas from the balancers, and record the run
