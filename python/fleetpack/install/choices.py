"""Turns the options of `install`, and those of its last run, into a checked `Installation`."""

import json
import logging
import os
import re
import ssl
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from fleetpack.install.installation import DEFAULT_IMAGE, KIND_NAMES, POWERS, Installation
from fleetpack.install.workloads import PROXY_KEY
from fleetpack.report.branch import report_folder
from fleetpack.run.preview import read_gpu_models
from fleetpack.support.documents.reading import read_data_file
from fleetpack.support.errors import UsageError
from fleetpack.support.network import ALLOW_HTTP, require_encryption
from fleetpack.support.repository_url import RepositoryUrl
from fleetpack.support.wording import did_you_mean, listed

log = logging.getLogger(__name__)

Name = TypeVar("Name", bound=str)

_LARGEST_FILE = 100 * 1024  # both are remembered in an annotation, which holds 256 KiB
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")
_FILE_OPTIONS = ("--gpu-models", "--palette-hosts")


def choose(namespace: str, given: Mapping[str, Any], before: Installation | None) -> Installation:
    """Return `before` with the given changes, or raise UsageError.

    `given` holds fields of Installation as the options spell them. None leaves a field as it was.
    """
    before = before or Installation()
    changes = {field: value for field, value in given.items() if value is not None}
    if changes.get("repo"):
        url = RepositoryUrl.parse(changes["repo"])
        changes["repo"] = url.address
        if url.username or url.password:
            log.warning("the credentials in --repo are left out: put them in the Git Secret")
    if changes.get("cluster_name"):
        report_folder(changes["cluster_name"])  # refuses a bad name
    if "allow" in changes:
        changes |= {"allow": _some_of("--allow", changes["allow"], POWERS), "allow_chosen": True}
    elif changes.get("step") == "evict" and not (before.allow_chosen or before.allow):
        changes["allow"] = POWERS
    if "crds" in changes:
        changes["crds"] = _some_of("--crds", changes["crds"], KIND_NAMES)
    if ALLOW_HTTP in os.environ:
        changes["allow_http"] = os.environ[ALLOW_HTTP]
    if "proxy" in changes:
        changes["proxy"], changes["proxy_in_secret"] = _proxy(changes["proxy"])
    for field, read in (("gpu_models", _models), ("authorities", _authorities)):
        if changes.get(field):
            changes[field] = read(_small_file(changes[field]))
    chosen = msgspec.structs.replace(before, namespace=namespace, **changes)
    chosen.check()
    consented_earlier = chosen.allow_http and "allow_http" not in changes
    if chosen.git_secret and not consented_earlier:
        require_encryption(chosen.repo, "the Git token")
        require_encryption(chosen.argument("--api-url") or "", "the Git host's token")
    return chosen


def _some_of(flag: str, text: str, known: Sequence[Name]) -> tuple[Name, ...]:
    """Read a list of known names with commas between them, or `all`, or `none`."""
    words = {word.strip().lower() for word in text.split(",")} - {"", "none"}
    for word in sorted(words - {"all", *map(str.lower, known)}):
        hint = did_you_mean(word, known) or f": it takes {listed(known)}, all or none"
        raise UsageError(f'{flag} does not know "{word}"{hint}')
    return tuple(name for name in known if words & {"all", name.lower()})


def _proxy(text: str) -> tuple[str, bool]:
    """Return a proxy's URL without its credentials, and whether the URL had any."""
    if not text:
        return "", False
    # It may hold a password, so the message doesn't quote it.
    if not re.fullmatch(r"https?://(\S*@)?[\w.:\[\]-]+/?", text):
        raise UsageError("--proxy must be an http or https URL, like http://proxy.example.com:3128")
    scheme, _, rest = text.partition("://")
    login, _, address = rest.rpartition("@")
    return f"{scheme}://{address}", bool(login)


def _small_file(name: str) -> Path:
    path = Path(name)
    if not path.is_file():
        raise UsageError(f"{path} is not a file")
    if path.stat().st_size > _LARGEST_FILE:
        raise UsageError(f"{path} is over {_LARGEST_FILE // 1024} KiB: leave only your own entries")
    return path


def _models(path: Path) -> str:
    read_gpu_models(path)  # refuses a bad table
    return json.dumps(read_data_file(path), separators=(",", ":"))


def _authorities(path: Path) -> str:
    """Return only a file's certificates, since a key beside them must not reach a manifest."""
    try:
        found = _CERTIFICATE.findall(path.read_text(errors="replace"))
        certificates = "".join(f"{certificate}\n" for certificate in found)
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=certificates)
    except (OSError, TypeError, ValueError) as error:
        raise UsageError(f"--ca-file: cannot read a PEM certificate from {path}") from error
    return certificates


def advice(installation: Installation) -> Iterator[str]:
    """Yield what the user must still do before the job can work."""
    if installation.image == DEFAULT_IMAGE:
        yield f"no registry has the image {DEFAULT_IMAGE}: build the Dockerfile, and pass --image"
    if installation.step == "evict" and not (installation.allow or installation.allow_chosen):
        yield "the job may not steer or surge, so only replicas stay: --step evict grants both"
    for flag in (word.partition("=")[0] for word in installation.arguments):
        if flag in _FILE_OPTIONS:
            instead = f": give {flag} before --" if flag == "--gpu-models" else ""
            yield f"the job's pod doesn't have the file that {flag} names{instead}"
    if installation.proxy_in_secret:
        yield (
            "the credentials in --proxy are left out: put the whole URL under the key "
            f"{PROXY_KEY} of the Secret {installation.namespace}/{installation.git_secret}"
        )
    if not installation.repo:
        yield "the CronJob is suspended until you install again with --repo"
        return
    scheme = RepositoryUrl.parse(installation.repo).scheme
    if scheme == "file":
        yield f"{installation.repo} is a local folder, which the job's pod doesn't have"
    elif installation.git_secret:
        keys = "the keys ssh-privatekey and known_hosts" if scheme == "ssh" else "the key token"
        secret = f"{installation.namespace}/{installation.git_secret}"
        yield f"the job reads {keys} from the Secret {secret}"
