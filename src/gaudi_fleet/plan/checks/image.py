"""Checks a container image's package versions against the host's driver, the model's recipe and the fleet file."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from gaudi_fleet.agent.model.image import ImageVersions
from gaudi_fleet.plan.checks.check import Check, Fault, Group, HostFacts, When
from gaudi_fleet.plan.model import Target
from gaudi_fleet.spec.model import Image, Launch, Verified
from gaudi_fleet.spec.versions import gaudi_release

# These are the last series of `transformers` with which each combination works, and the version that we test with.
LAST_FOR_PLUGIN_0_26 = (5, 16)
LAST_FOR_GEMMA_4_ON_VLLM_0_26 = (5, 14)
TESTED_TRANSFORMERS = "5.14.1"
# Commits of vllm-gaudi and of vLLM from which a release branch was built before either had that release's tag.
BRANCH_COMMITS = {"058f107": "v0.30.0", "ced6857a": "v0.30.0"}


def check(facts: HostFacts) -> Iterator[Fault]:
    """Check the staged images that the host has already read. The others are checked right after their pull."""
    for target in facts.staged:
        if contents := facts.survey.images.get(target.release.image):
            yield from target_faults(target, contents, facts.survey.cards.driver, facts.driver_is_pinned)


def check_candidates(facts: HostFacts) -> Iterator[Fault]:
    """Check the image of each service that may run here, using any host's record of that image's contents."""
    records = [record for survey in facts.observed.surveys.values() for record in survey.images.values()]
    known = {each.ref: each for each in sorted(records, key=lambda each: each.is_complete)}  # Complete records win.
    driver = gaudi_release(facts.survey.cards.driver)
    for target in facts.candidates:
        service = target.service
        verified = None if facts.driver_is_pinned else gaudi_release(service.verified.gaudi_sw)
        if contents := known.get(service.image.ref):
            yield from target_faults(target, contents, facts.survey.cards.driver, facts.driver_is_pinned)
            if not contents.is_complete:
                yield Fault(
                    f"{service.name}: an earlier gaudi-fleet read the image {service.image.label}, "
                    "and did not check its version of transformers",
                    f"run `gaudi-fleet image inspect {service.image.ref} --host {facts.host}`, and then this again",
                    warning=True,
                )
        elif driver and verified not in (None, driver) and not service.image.allow_gaudi_sw:
            yield Fault(
                f"{service.name}: this host's driver is {driver}, but the recipe is for {verified}, "
                f"so the image {service.image.label} cannot suit both",
                f"install the driver {verified}, or accept the image's release with `allow_gaudi_sw`",
            )


def must_be_read(target: Target, known: Mapping[str, ImageVersions]) -> bool:
    """Whether a host has to pull or read the target's image before it can be checked. A rollback's is not checked."""
    contents = known.get(target.release.image)
    if contents is None or target.rollback:
        return contents is None
    return not contents.is_complete or (contents.ports is None and target.service.launch.port is not None)


def target_faults(target: Target, contents: ImageVersions, driver: str, pinned: bool = False) -> Iterator[Fault]:
    """Yield what is wrong with a service's image on a host that has this driver.

    A driver that is `pinned` is the operator's choice of Gaudi software, and overrules the recipe's.
    """
    if target.rollback:
        return  # That image has already served on this host, and the fleet file describes another one.
    service = target.service
    verified = replace(service.verified, gaudi_sw=None) if pinned else service.verified
    for fault in faults(service.image, verified, service.launch.env, contents, driver, service.launch):
        yield replace(fault, what=f"{service.name}: the image {service.image.label} {fault.what}")


def faults(
    image: Image,
    verified: Verified,
    env: Mapping[str, str],
    contents: ImageVersions,
    driver: str,
    launch: Launch | None = None,
) -> Iterator[Fault]:
    """Yield what is wrong with an image. Without a `launch`, only faults that affect every model are found."""
    yield from _gaudi_software(image, verified, contents, driver)
    yield from _version(image, verified, contents)
    yield from _transformers(contents, launch)
    yield from _port(image, contents, launch.port if launch else None)
    if env.get("PT_HPU_LAZY_MODE") == "1" and not has_lazy_mode(contents):
        yield Fault(
            f"has upstream PyTorch {contents.torch}, but the recipe sets PT_HPU_LAZY_MODE=1, which needs Intel's fork",
            "build the image on pytorch-installer, not on pytorch-upstream-installer",
        )


def has_lazy_mode(contents: ImageVersions) -> bool:
    """Whether the image has Intel's fork of PyTorch, whose versions look like 2.11.0a0+git1234567."""
    return bool(re.search(r"\+(git|hpu)", contents.torch or ""))


def version_of(contents: ImageVersions) -> str | None:
    """Return the vllm-gaudi version that the fleet file should declare for an image.

    A build from a branch gets the version of its commit if we know that commit, and otherwise that of the image's vLLM.
    """
    if ".dev" in (contents.vllm_gaudi or ""):
        commits = [*_commits(contents), *_commit_in(contents.vllm)]
        for known, version in BRANCH_COMMITS.items():
            if any(_same_commit(commit, known) for commit in commits):
                return version
    release = gaudi_release(contents.vllm if ".dev" in (contents.vllm_gaudi or "") else contents.vllm_gaudi)
    return f"v{release}" if release else None


def _gaudi_software(image: Image, verified: Verified, contents: ImageVersions, driver: str) -> Iterator[Fault]:
    """Compare the image's Gaudi software release with the host's driver and with the recipe's."""
    inside = gaudi_release(contents.gaudi_sw)
    if inside is None:
        yield Fault("has no habana-torch-plugin", "use a vllm-gaudi image")
    elif inside not in image.allow_gaudi_sw:
        wanted = {
            "this host's driver is": gaudi_release(driver),
            "the recipe is for": gaudi_release(verified.gaudi_sw),
        }
        if differing := [f"{who} {release}" for who, release in wanted.items() if release not in (None, inside)]:
            yield Fault(
                f"is built on Gaudi software {inside}, but {' and '.join(differing)}",
                f'use another image, or accept it with `allow_gaudi_sw: ["{inside}"]`',
            )


def _version(image: Image, verified: Verified, contents: ImageVersions) -> Iterator[Fault]:
    """Compare the image's vllm-gaudi with its declared version.

    A branch build reports a development version of whichever tag came before it, so its commit counts too.
    """
    reported = contents.vllm_gaudi
    if reported is None:
        yield Fault("has no vllm_gaudi", "use a vllm-gaudi image")
        return
    allowed = {version.removeprefix("v") for version in (image.version, *image.allow_version)}
    commits = _commits(contents)
    recipes_commit = verified.version == image.version and any(_same_commit(c, verified.commit) for c in commits)
    # For a recipe that was verified on another version, the vLLM beside a branch build says which release it is for.
    bases = (gaudi_release(contents.vllm), (version_of(contents) or "")[1:]) if ".dev" in reported else ()
    if not recipes_commit and allowed.isdisjoint({reported, gaudi_release(reported), *bases}):
        yield Fault(
            f"is declared as {image.version}, but holds vllm-gaudi {reported}",
            f'correct its `version`, or accept it with `allow_version: ["{reported}"]`',
        )


def _port(image: Image, contents: ImageVersions, port: str | None) -> Iterator[Fault]:
    if port and contents.ports is not None and port not in (*contents.ports, *image.allow_port):
        yield Fault(
            f"does not hold the port {port}, which the recipe needs",
            f'build one with the cookbook\'s ports/{port}/install.sh, or vouch for it with `allow_port: ["{port}"]`',
        )


def _transformers(contents: ImageVersions, launch: Launch | None) -> Iterator[Fault]:
    """Refuse a `transformers` that is too new. A fresh build gets one, as neither vLLM nor the plugin caps it."""
    found = re.match(r"(\d+)\.(\d+)", contents.transformers or "")
    if not found or (launch and _installs_transformers(launch)):
        return
    series, gemma_4 = (int(found[1]), int(found[2])), launch is not None and _is_gemma_4(launch)
    if series > LAST_FOR_PLUGIN_0_26 and version_of(contents) == "v0.26.0":
        why = "vllm-gaudi v0.26.0 cannot start with 5.17 or later"
    elif series > LAST_FOR_GEMMA_4_ON_VLLM_0_26 and gemma_4 and gaudi_release(contents.vllm) == "0.26.0":
        why = "vLLM 0.26.0 cannot load Gemma 4 with 5.15 or later"
    else:
        return
    yield Fault(
        f"has transformers {contents.transformers}, but {why}",
        f"build the image with `transformers=={TESTED_TRANSFORMERS}`",
    )


def _installs_transformers(launch: Launch) -> bool:
    """Whether the recipe's `setup` replaces the image's `transformers`, which then says nothing about the engine."""
    return any(re.search(r"\binstall\b.*[\s'\"]transformers[=<~]", line) for line in launch.setup)


def _is_gemma_4(launch: Launch) -> bool:
    """Whether the model's name or folder, or a flag such as its parser, names Gemma 4.

    The check comes before the download, so the model's own configuration cannot say. A name such as medgemma-4b gives
    a size, and not a generation.
    """
    arguments = (launch.source or (), *launch.args)
    texts = [launch.model, *(part for word in arguments for part in word if isinstance(part, str))]
    return any(re.search(r"gemma[-_]?4(?![0-9b])", text, re.IGNORECASE) for text in texts)


def _commits(contents: ImageVersions) -> list[str]:
    """Return the commit of vllm-gaudi, as its checkout and as its version give it."""
    return [contents.commit or "", *_commit_in(contents.vllm_gaudi)]


def _commit_in(version: str | None) -> list[str]:
    return re.findall(r"\+g([0-9a-f]{7,})", version or "")


def _same_commit(one: str, other: str | None) -> bool:
    return bool(one and other and (one.startswith(other) or other.startswith(one)))


CHECKS = (
    Check("image", Group.GAUDI, When.BEFORE_STAGING, check),
    Check("image", Group.GAUDI, When.DOCTOR_ONLY, check_candidates),
)
