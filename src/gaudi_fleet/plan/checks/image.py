"""What an image holds must suit the host's driver, the recipe and its own label."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from gaudi_fleet.agent.images import Contents
from gaudi_fleet.plan.model import Target
from gaudi_fleet.spec.model import Image, Verified


def check(target: Target, contents: Contents, driver: str) -> Iterator[tuple[str, str]]:
    if target.rollback:  # it has served on this host, and the fleet file describes another image
        return
    service = target.service
    for what, next_step in faults(service.image, service.verified, service.launch.env, contents, driver):
        yield f"{service.name}: the image {service.image.label} {what}", next_step


def faults(
    image: Image, verified: Verified, env: Mapping[str, str], contents: Contents, driver: str
) -> Iterator[tuple[str, str]]:
    yield from _gaudi_software(image, verified, contents, driver)
    yield from _version(image, verified, contents)
    if env.get("PT_HPU_LAZY_MODE") == "1" and not has_lazy_mode(contents):
        yield (
            f"has upstream PyTorch {contents.torch}, but the recipe sets PT_HPU_LAZY_MODE=1, which needs Intel's fork",
            "build the image on pytorch-installer, not on pytorch-upstream-installer",
        )


def has_lazy_mode(contents: Contents) -> bool:
    """Intel's fork has versions such as 2.11.0a0+git1234567."""
    return bool(re.search(r"\+(git|hpu)", contents.torch or ""))


def version_of(contents: Contents) -> str | None:
    """What to declare it as. For a branch build, the vLLM beside it says which release it is for."""
    release = release_of(contents.vllm if ".dev" in (contents.vllm_gaudi or "") else contents.vllm_gaudi)
    return f"v{release}" if release else None


def _gaudi_software(image: Image, verified: Verified, contents: Contents, driver: str) -> Iterator[tuple[str, str]]:
    inside = release_of(contents.gaudi_sw)
    if inside is None:
        yield "has no habana-torch-plugin", "use a vllm-gaudi image"
    elif inside not in image.allow_gaudi_sw:
        wanted = {
            "this host's driver is": release_of(driver),
            "the recipe is for": release_of(verified.gaudi_sw),
        }
        if differing := [f"{who} {release}" for who, release in wanted.items() if release not in (None, inside)]:
            yield (
                f"is built on Gaudi software {inside}, but {' and '.join(differing)}",
                f'use another image, or accept it with `allow_gaudi_sw: ["{inside}"]`',
            )


def _version(image: Image, verified: Verified, contents: Contents) -> Iterator[tuple[str, str]]:
    """A branch build reports a development version of whichever tag came before it, so its commit counts too."""
    reported = contents.vllm_gaudi
    if reported is None:
        yield "has no vllm_gaudi", "use a vllm-gaudi image"
        return
    allowed = {version.removeprefix("v") for version in (image.version, *image.allow_version)}
    commits = [contents.commit or "", *re.findall(r"\+g([0-9a-f]{7,})", reported)]
    recipes_commit = verified.version == image.version and any(_same_commit(c, verified.commit) for c in commits)
    # For a recipe that was verified on another version, the vLLM beside a branch build says which release it is for.
    base = release_of(contents.vllm) if ".dev" in reported else None
    if not recipes_commit and allowed.isdisjoint({reported, release_of(reported), base}):
        yield (
            f"is declared as {image.version}, but holds vllm-gaudi {reported}",
            f'correct its `version`, or accept it with `allow_version: ["{reported}"]`',
        )


def release_of(version: str | None) -> str | None:
    """Only three parts can be compared: the driver adds a hash, and packages a build number."""
    found = re.match(r"\d+\.\d+\.\d+", version or "")
    return found[0] if found else None


def _same_commit(one: str, other: str | None) -> bool:
    return bool(one and other and (one.startswith(other) or other.startswith(one)))
