"""Palette's edge hosts, as far as planning reads them."""

from msgspec import Struct


class HostGpu(Struct, frozen=True, kw_only=True):
    model: str = ""
    count: int = 0
    memory: str = ""


class HostNic(Struct, frozen=True, kw_only=True):
    name: str = ""
    ip: str = ""
    subnet: str = ""
    gateway: str = ""
    dns: tuple[str, ...] = ()
    mac_address: str = ""
    is_default: bool = False


class EdgeHost(Struct, frozen=True, kw_only=True):
    uid: str
    tags: dict[str, str] = {}
    architecture: str = "amd64"
    cpu_cores: int = 0
    gpus: tuple[HostGpu, ...] = ()
    nics: tuple[HostNic, ...] = ()
    state: str = ""
    health: str = ""
    in_cluster: bool = False


class HostSource(Struct, frozen=True):
    """The Secret that holds Palette's address and credentials."""

    namespace: str
    name: str


class HostListing(Struct, frozen=True):
    """Every host of one source, or why they couldn't be listed. Never a part of them."""

    hosts: tuple[EdgeHost, ...] = ()
    failure_reason: str = ""
    failure_message: str = ""
