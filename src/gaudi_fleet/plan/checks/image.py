"""What an image holds must suit the host's driver, the recipe and its own label."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from gaudi_fleet.agent.model.image import Contents
from gaudi_fleet.plan.model import Target
from gaudi_fleet.spec.model import Image, Launch, Verified

# The last series of `transformers` with which each of these works, and the version that we test with.
LAST_FOR_PLUGIN_0_26 = (5, 16)
LAST_FOR_GEMMA_4_ON_VLLM_0_26 = (5, 14)
TESTED_TRANSFORMERS = "5.14.1"


def must_be_read(target: Target, known: Mapping[str, Contents]) -> bool:
    """Whether a host has to pull or read the target's image before it can be checked. A rollback's is not checked."""
    contents = known.get(target.release.image)
    return contents is None or not (contents.is_complete or target.rollback)


def check(target: Target, contents: Contents, driver: str) -> Iterator[tuple[str, str]]:
    if target.rollback:  # it has served on this host, and the fleet file describes another image
        return
    service = target.service
    for what, next_step in faults(
        service.image, service.verified, service.launch.env, contents, driver, service.launch
    ):
        yield f"{service.name}: the image {service.image.label} {what}", next_step


def faults(
    image: Image,
    verified: Verified,
    env: Mapping[str, str],
    contents: Contents,
    driver: str,
    launch: Launch | None = None,
) -> Iterator[tuple[str, str]]:
    """What is wrong with an image, each with its remedy. With no `launch`, only what is wrong for every model."""
    yield from _gaudi_software(image, verified, contents, driver)
    yield from _version(image, verified, contents)
    yield from _transformers(contents, launch)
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


def _transformers(contents: Contents, launch: Launch | None) -> Iterator[tuple[str, str]]:
    """Neither the plugin nor vLLM sets an upper bound on `transformers`, so a new build gets one that is too new."""
    found = re.match(r"(\d+)\.(\d+)", contents.transformers or "")
    if not found or (launch and _installs_transformers(launch)):
        return
    series, gemma_4 = (int(found[1]), int(found[2])), launch is not None and _is_gemma_4(launch)
    if series > LAST_FOR_PLUGIN_0_26 and version_of(contents) == "v0.26.0":
        why = "vllm-gaudi v0.26.0 cannot start with 5.17 or later"
    elif series > LAST_FOR_GEMMA_4_ON_VLLM_0_26 and gemma_4 and release_of(contents.vllm) == "0.26.0":
        why = "vLLM 0.26.0 cannot load Gemma 4 with 5.15 or later"
    else:
        return
    yield (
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
    words = (launch.source or (), *launch.args)
    texts = [launch.model, *(part for word in words for part in word if isinstance(part, str))]
    return any(re.search(r"gemma[-_]?4(?![0-9b])", text, re.IGNORECASE) for text in texts)


def release_of(version: str | None) -> str | None:
    """Only three parts can be compared: the driver adds a hash, and packages a build number."""
    found = re.match(r"\d+\.\d+\.\d+", version or "")
    return found[0] if found else None


def _same_commit(one: str, other: str | None) -> bool:
    return bool(one and other and (one.startswith(other) or other.startswith(one)))
