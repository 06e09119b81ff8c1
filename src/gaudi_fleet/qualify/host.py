"""Judges a replica's host for the acceptance test `gaudi-fleet qualify`: cards in use, host faults and restarts.

The host faults are those that `gaudi-fleet doctor` finds. It also reports start times and software versions.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from gaudi_fleet.agent import paths
from gaudi_fleet.agent.model.cards import HostCards
from gaudi_fleet.agent.model.doctor import CardUser
from gaudi_fleet.agent.model.image import digest_of
from gaudi_fleet.agent.model.replica import Replica
from gaudi_fleet.agent.model.survey import Survey
from gaudi_fleet.agent.probes.stress.outcome import Outcome
from gaudi_fleet.agent.queries.history import EngineHistory
from gaudi_fleet.agent.text import count, duration
from gaudi_fleet.plan.doctor import CheckResult
from gaudi_fleet.plan.placement import IDLE_MIB


def cards(replica: Replica, found: HostCards, users: Iterable[CardUser]) -> Outcome:
    """Check that the engine's processes have opened the planned cards and no others, and that those hold its memory."""
    planned = set(replica.current.modules)
    indexes = {user.index for user in users if user.container == paths.container(replica.name)}
    opened = {card.module for card in found.cards if card.index in indexes and card.module is not None}
    used = {row.address: row.used_mib for row in found.smi}
    memory = {card.module: used.get(card.address) or 0 for card in found.cards}
    if opened != planned:
        return Outcome(False, f"modules {_listed(planned)} were planned, and the engine has opened {_listed(opened)}")
    if idle := [module for module in planned if memory[module] <= IDLE_MIB]:
        return Outcome(False, f"hl-smi shows no memory in use on modules {_listed(idle)} {found.smi_error}".rstrip())
    sizes = ", ".join(f"{memory[module]:,}" for module in sorted(planned))
    return Outcome(True, f"the engine has opened modules {_listed(planned)}, as planned, and uses {sizes} MiB on them")


def doctor(host: str, found: HostCards, results: Sequence[CheckResult]) -> Outcome:
    own = [each for each in results if host in each.where.split()[:1]]
    lines = [f"{'warning: ' if each.warning else ''}{each.what}" for each in own] or ["no fault"]
    return Outcome(all(each.warning for each in own), f"{count(len(found.cards), 'card')}; {'; '.join(lines)}")


def stability(before: EngineHistory, after: EngineHistory) -> Outcome:
    """Check that the engine is still the same process, and that the watchdog never took it for stalled."""
    if after.invocation != before.invocation or after.ended:
        return Outcome(False, f"the engine has exited or restarted: {after.cause or 'somebody stopped it'}")
    if stalls := after.stalls - before.stalls:
        return Outcome(False, f"the watchdog saw {count(stalls, 'stall')}; see `timers.stall_timeout`")
    return Outcome(True, "the same engine ran throughout, and the watchdog saw no stall")


def starts(history: EngineHistory) -> Outcome:
    """Report the engine's start times on this host, its exits, and the CPUs that it is pinned to.

    The times are those of the current release, so they show what the graph cache saves.
    """
    took = ", ".join(map(duration, history.start_seconds)) or "unknown"
    exits = f"{count(history.restarts, 'exit')} since the boot{history.cause and ', the last: '}{history.cause}"
    bound = f"bound to the CPUs {history.cpus}" if history.cpus else "not bound to CPUs"
    return Outcome(None, f"from start to admission, oldest first: {took}; {exits}; {bound}")


def versions(replica: Replica, survey: Survey, kernel: str) -> dict[str, str]:
    """List the software versions. Flags, variables and the registry's name are left out, since they may be private."""
    found: dict[str, object] = {"release": replica.current.release, "image": replica.current.label}
    if release := survey.releases.get(replica.current.release):
        found |= {"digest": digest_of(release.image), "weights": release.commit, "fixes": ", ".join(release.fixes)}
        if image := survey.images.get(release.image):
            found |= {"vllm-gaudi": image.vllm_gaudi, "vllm-gaudi commit": image.commit, "vllm": image.vllm}
            found |= {"Gaudi software": image.gaudi_sw, "torch": image.torch, "transformers": image.transformers}
    names = sorted({row.name for row in survey.cards.smi if row.name})
    found |= {"cards": ", ".join(names), "driver": survey.cards.driver, "kernel": kernel}
    return {name: str(value) for name, value in found.items() if value}


def _listed(modules: Iterable[int]) -> str:
    return ",".join(map(str, sorted(modules))) or "none"
