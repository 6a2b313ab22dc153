"""Programs from conda-forge, installed on first use into a per-user cache."""

import asyncio
import fcntl
import logging
import os
import re
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from fleetpack.sandbox.errors import SandboxUnavailableError, missing_extra

log = logging.getLogger(__name__)

CHANNEL = "conda-forge"
DOWNLOAD_TIMEOUT = 600


@dataclass(frozen=True)
class Package:
    name: str
    series: str
    programs: tuple[str, ...]


PACKAGES = (
    Package("etcd", "3", ("etcd",)),
    Package(
        "kubernetes-server", "1.34", ("kube-apiserver", "kube-scheduler", "kube-controller-manager")
    ),
    Package("kubernetes-client", "1.34", ("kubectl",)),
    Package("kustomize", "5", ("kustomize",)),
    Package("kubernetes-helm", "4", ("helm",)),
    Package("gitea", "1.25", ("gitea",)),
    Package("actionlint", "1", ("actionlint",)),
    Package("prometheus", "2", ("prometheus",)),
)


def cache_directory() -> Path:
    if chosen := os.environ.get("FLEETPACK_SANDBOX_CACHE"):
        return Path(chosen).absolute()
    base = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(base) / "fleetpack" / "sandbox"


def fetch_all(*other_kubernetes: str) -> None:
    """Install every program that is missing, and these further versions of Kubernetes."""
    for package in PACKAGES:
        binaries(*package.programs)
        if package.name == "kubernetes-server":
            for series in other_kubernetes:
                _installed(replace(package, series=series))


def binaries(*programs: str) -> dict[str, Path]:
    """Return the paths of `programs`: in `KUBEBUILDER_ASSETS` if there, or else in the cache."""
    return {program: binary(program) for program in programs}


def binary(program: str) -> Path:
    package = next((package for package in PACKAGES if program in package.programs), None)
    if package is None:
        known = ", ".join(name for package in PACKAGES for name in package.programs)
        raise ValueError(f"the sandbox has no program {program!r}; it has {known}")
    assets = os.environ.get("KUBEBUILDER_ASSETS")
    if assets and os.access(Path(assets, program), os.X_OK):
        return Path(assets, program).absolute()
    return _installed(_as_chosen(package)) / program


def _as_chosen(package: Package) -> Package:
    series = os.environ.get("FLEETPACK_SANDBOX_KUBERNETES")
    if not series or package.name != "kubernetes-server":
        return package
    if not re.fullmatch(r"1\.\d+", series):
        raise SandboxUnavailableError("FLEETPACK_SANDBOX_KUBERNETES must be a version like 1.30")
    return replace(package, series=series)


def _installed(package: Package) -> Path:
    target = cache_directory() / f"{package.name}-{package.series}"
    if _is_complete(package, target):
        return target
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.with_name(f"{target.name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not _is_complete(package, target):
                _install(package, target)
    except ImportError as error:
        raise missing_extra(error) from error
    except Exception as error:  # rattler's many errors share no base class
        raise SandboxUnavailableError(
            f"cannot install {package.name} from {CHANNEL} into {target.parent}: "
            f"{str(error) or type(error).__name__}. Without access to {CHANNEL}, set "
            f"KUBEBUILDER_ASSETS to a folder that holds {', '.join(package.programs)}"
        ) from error
    return target


def _is_complete(package: Package, target: Path) -> bool:
    return all(os.access(target / program, os.X_OK) for program in package.programs)


def _install(package: Package, target: Path) -> None:
    log.info("installing %s %s from %s", package.name, package.series, CHANNEL)
    target.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".install-") as scratch:
        prefix = asyncio.run(asyncio.wait_for(_download(package, Path(scratch)), DOWNLOAD_TIMEOUT))
        for program in package.programs:
            # A rename is atomic, so nobody ever runs half a program.
            (prefix / "bin" / program).resolve(strict=True).replace(target / program)


async def _download(package: Package, scratch: Path) -> Path:
    from rattler import Gateway, VirtualPackage, install, solve

    records = await solve(
        [CHANNEL],
        [f"{package.name} {package.series}.*"],
        gateway=Gateway(cache_dir=scratch / "index"),
        virtual_packages=VirtualPackage.detect(),
    )
    # These are self-contained Go programs: their dependencies would only be dead weight.
    wanted = [record for record in records if record.name.normalized == package.name]
    prefix = scratch / "prefix"
    await install(
        wanted,
        prefix,
        cache_dir=scratch / "packages",
        execute_link_scripts=False,
        show_progress=False,
    )
    return prefix
