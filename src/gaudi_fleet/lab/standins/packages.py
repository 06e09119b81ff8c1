"""Defines the fake Debian packages that simulated test hosts install: Intel's Gaudi software, kernel headers and DKMS.

They compile nothing.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

RELEASES = ("1.24.1-482", "1.24.2-481")
KERNEL = "6.1.0-standin"
# This stand-in for the built driver is a text file with the version that the next boot will load.
MODULE = f"usr/lib/modules/{KERNEL}/updates/dkms/habanalabs.ko"

DKMS = """\
#!/bin/sh -e
# Stand-in for `dkms autoinstall -k KERNEL` and `dkms status`.
version=$(cat /usr/src/habanalabs/version)
if [ "$1" = autoinstall ]; then
    [ -d "/lib/modules/$3/build" ] || { echo "Your kernel headers for kernel $3 cannot be found" >&2; exit 1; }
    mkdir -p "/lib/modules/$3/updates/dkms"
    echo "${version%-*}-b336d5e" >"/lib/modules/$3/updates/dkms/habanalabs.ko"
else
    for kernel in $(ls /lib/modules); do
        [ ! -e "/lib/modules/$kernel/updates/dkms" ] || echo "habanalabs/$version, $kernel, $(uname -m): installed"
    done
fi
"""
RUNTIME = """\
#!/bin/sh
# Stand-in for habana-container-runtime. Most of Docker's calls need only runc, so they are spared Python's start.
case " $* " in
*" create "* | *" exec "*) exec /usr/bin/python3 -c 'from standin_cards.runtime import main; main()' "$@" ;;
*) exec /usr/sbin/runc "$@" ;;
esac
"""


@dataclass(frozen=True)
class Package:
    name: str
    version: str
    files: dict[str, str] = field(default_factory=dict)
    depends: str = ""

    @property
    def control(self) -> str:
        depends = f"Depends: {self.depends}\n" if self.depends else ""
        return (
            f"Package: {self.name}\nVersion: {self.version}\nArchitecture: all\n{depends}"
            f"Maintainer: gaudi-fleet's lab\nDescription: Stand-in for {self.name}\n"
        )


def all_packages() -> list[Package]:
    return [
        Package("dkms", "0.standin", {"usr/sbin/dkms": DKMS}),
        Package(f"linux-headers-{KERNEL}", "0.standin", {f"usr/lib/modules/{KERNEL}/build/Makefile": ""}),
        *(package for release in RELEASES for package in _intel(release)),
    ]


def _intel(release: str) -> Iterator[Package]:
    yield Package("habanalabs-container-runtime", release, {"usr/bin/habana-container-runtime": RUNTIME})
    yield Package("habanalabs-dkms", release, {"usr/src/habanalabs/version": release}, depends="dkms")
    yield Package("habanalabs-firmware", release)
    yield Package("habanalabs-firmware-odm", release)
    yield Package("habanalabs-firmware-tools", release, depends="habanalabs-thunk")
    yield Package("habanalabs-thunk", release)
