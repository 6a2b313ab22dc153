"""Finds the cluster and the credentials as kubectl does, but never guesses an address."""

import os
from base64 import b64encode
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from fleetpack.cluster.plugins import Plugin
from fleetpack.support.errors import UsageError
from fleetpack.support.fields import Json, lookup
from fleetpack.support.network import is_loopback, require_encryption

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_TOLD_TO_PLUGINS = ("server", "tls-server-name", "insecure-skip-tls-verify", "proxy-url")


@dataclass(frozen=True, kw_only=True)
class Credentials:
    """The server's address, and all that is needed to trust it and to prove who we are."""

    server: str
    # Asked before each request, since tokens expire and rotate.
    authorization: Callable[[], str | None] = field(repr=False)
    ca_file: str | None = None
    certificate_file: str | None = None
    key_file: str | None = None
    # A plugin's certificate and key, as PEM. Asked before each request too.
    issued_identity: Callable[[], str] = field(default=str, repr=False)
    verify: bool = True
    compress: bool = False  # ask for gzip, which pays only over a wide-area network
    tls_server_name: str | None = None
    proxy: str | None = None
    impersonation: tuple[tuple[str, str], ...] = ()  # headers


def load_credentials(kubeconfig: Path | None, context: str | None) -> Credentials:
    """Read the given kubeconfig, or else KUBECONFIG, ~/.kube/config or the pod's account."""
    if files := _kubeconfig_files(kubeconfig):
        return _from_kubeconfig(files, context)
    if context:
        raise UsageError(f"--context {context} needs a kubeconfig, and there is none")
    if os.environ.get("KUBERNETES_SERVICE_HOST") and (SERVICE_ACCOUNT / "token").exists():
        return _in_cluster()
    raise UsageError(
        "no cluster to talk to: set KUBECONFIG or pass --kubeconfig. "
        "To work without a cluster, use `fleetpack plan --snapshot FILE`"
    )


def _kubeconfig_files(explicit: Path | None) -> list[Path]:
    if explicit:
        if not explicit.exists():
            raise UsageError(f"the kubeconfig {explicit} does not exist")
        return [explicit]
    named = [Path(part) for part in os.environ.get("KUBECONFIG", "").split(os.pathsep) if part]
    candidates = [path.expanduser() for path in named or [Path("~/.kube/config")]]
    found = [path for path in candidates if path.is_file() and path.stat().st_size]
    if named and not found:
        raise UsageError(f"KUBECONFIG names {os.environ['KUBECONFIG']}, which is missing or empty")
    return found


def _in_cluster() -> Credentials:
    host = os.environ["KUBERNETES_SERVICE_HOST"]
    port = os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    return Credentials(
        server=f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}",
        authorization=lambda: f"Bearer {(SERVICE_ACCOUNT / 'token').read_text().strip()}",
        ca_file=str(SERVICE_ACCOUNT / "ca.crt"),
    )


def _from_kubeconfig(files: Sequence[Path], context: str | None) -> Credentials:
    import yaml
    from kubernetes.config.config_exception import ConfigException

    names = os.pathsep.join(map(str, files))
    try:
        return _read_kubeconfig(names, context)
    except (ConfigException, OSError) as error:
        raise UsageError(f"cannot use the kubeconfig {names}: {error}") from error
    except (yaml.YAMLError, AttributeError, KeyError, TypeError, ValueError):
        # These errors quote the file, and the file holds credentials.
        raise UsageError(f"{names} is not a valid kubeconfig") from None


def _read_kubeconfig(names: str, context: str | None) -> Credentials:
    from kubernetes.client import Configuration
    from kubernetes.config.kube_config import KubeConfigLoader, KubeConfigMerger

    merged = KubeConfigMerger(names)
    # The library lets the last file choose the context; kubectl lets the first.
    current = (config.get("current-context") for config in merged.config_files.values())
    context = context or next(filter(None, current), None)
    if not context:
        raise UsageError(f"the kubeconfig {names} has no current context: pass --context")
    chosen = _entry(merged.config, "context", context)
    user = _entry(merged.config, "user", chosen.get("user"))
    cluster = _entry(merged.config, "cluster", chosen.get("cluster"))
    # The library would run it without a time limit, and go on anonymously if it failed.
    exec_section = user.pop("exec", None)
    if issuer := lookup(user, "auth-provider", "config", "idp-issuer-url"):
        require_encryption(issuer, "the kubeconfig's refresh token")
    loader = KubeConfigLoader(merged.config, active_context=context, config_base_path=None)
    settings = Configuration()
    settings.host = ""  # not the library's localhost
    loader.load_and_set(settings)
    if not settings.host:
        raise UsageError(f"the context {context} in {names} names no server")
    if not settings.host.lower().startswith(("https://", "http://")):
        # The token would otherwise go out in clear text.
        raise UsageError(f"the server of the context {context} in {names} must start with https://")

    def authorization() -> str | None:
        if settings.refresh_api_key_hook:
            settings.refresh_api_key_hook(settings)
        token = settings.api_key.get("BearerToken") or settings.api_key.get("authorization")
        return token.strip() if token else None

    credentials = Credentials(
        server=settings.host,
        authorization=authorization,
        ca_file=settings.ssl_ca_cert,
        certificate_file=settings.cert_file,
        key_file=settings.key_file,
        verify=settings.verify_ssl,
        tls_server_name=settings.tls_server_name,
        compress=not (cluster.get("disable-compression") or is_loopback(settings.host)),
        proxy=cluster.get("proxy-url"),
        impersonation=_impersonation(user),
    )
    if not exec_section or settings.cert_file or authorization():  # as in kubectl, these win
        return credentials
    source = merged.config["users"].get_with_name(chosen["user"]).path
    plugin = Plugin(exec_section, Path(source).absolute().parent, _told(cluster, credentials))
    return _with_plugin(credentials, plugin)


def _with_plugin(credentials: Credentials, plugin: Plugin) -> Credentials:
    def authorization() -> str | None:
        token = plugin.issued().token.strip()
        return f"Bearer {token}" if token else None

    def identity() -> str:
        issued = plugin.issued()
        return f"{issued.client_certificate_data}\n{issued.client_key_data}".strip()

    return replace(credentials, authorization=authorization, issued_identity=identity)


def _told(cluster: Json, credentials: Credentials) -> Json:
    """Return what a plugin is told of the cluster, if it sets provideClusterInfo."""
    told = {key: cluster[key] for key in _TOLD_TO_PLUGINS if key in cluster}
    if credentials.ca_file:
        authority = Path(credentials.ca_file).read_bytes()
        told["certificate-authority-data"] = b64encode(authority).decode()
    for extension in cluster.get("extensions") or ():
        if extension.get("name") == "client.authentication.k8s.io/exec":
            told["config"] = extension.get("extension")
    return told


def _entry(config: Any, section: str, name: str | None) -> Json:
    """Return a named entry of the kubeconfig. It is no copy, so the library sees any change."""
    entries = config.safe_get(f"{section}s") and config[f"{section}s"]
    found = entries.get_with_name(name, safe=True) if entries and name else None
    return (found.value.get(section) or {}) if found else {}


def _impersonation(user: dict[str, Any]) -> tuple[tuple[str, str], ...]:
    """Return the headers for the kubeconfig's `as` fields.

    The library ignores those fields, and would so act with more rights than were asked for.
    """
    headers = [("Impersonate-User", user.get("as")), ("Impersonate-Uid", user.get("as-uid"))]
    headers += [("Impersonate-Group", group) for group in user.get("as-groups") or ()]
    return tuple((name, value) for name, value in headers if value)
