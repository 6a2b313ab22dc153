"""A pod's containers, as far as scheduling and replacing them goes."""

import re

from msgspec import field

from fleetpack.model.commands import known_words
from fleetpack.model.objects import ResourceList, Wire

VISIBLE_DEVICES = "NVIDIA_VISIBLE_DEVICES"
DRIVER_CAPABILITIES = "NVIDIA_DRIVER_CAPABILITIES"
MASTER_ADDRESS = "MASTER_ADDR"  # where torch.distributed finds its first process
# Each of these names a folder that a library fills by downloading or compiling.
CACHE_VARIABLES = frozenset(
    {
        "HF_HOME",
        "HF_HUB_CACHE",
        "HUGGINGFACE_HUB_CACHE",
        "NIM_CACHE_PATH",
        "SENTENCE_TRANSFORMERS_HOME",
        "TORCH_HOME",
        "TORCHINDUCTOR_CACHE_DIR",
        "TRANSFORMERS_CACHE",
        "TRITON_CACHE_DIR",
        "VLLM_CACHE_ROOT",
        "XDG_CACHE_HOME",
    }
)
OFFLINE_VARIABLES = frozenset({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"})
NODE_COUNT_VARIABLES = frozenset(
    {"NNODES", "PET_NNODES", "LWS_GROUP_SIZE", "NIM_NUM_COMPUTE_NODES", "RAY_NODE_COUNT"}
)
OLLAMA_MODELS = "OLLAMA_MODELS"
_KEPT_VARIABLES = (
    CACHE_VARIABLES
    | OFFLINE_VARIABLES
    | NODE_COUNT_VARIABLES
    | {VISIBLE_DEVICES, DRIVER_CAPABILITIES, MASTER_ADDRESS, OLLAMA_MODELS}
)
_HAMI_FLAGS = re.compile(
    r"--((?:node|gpu)-scheduler-policy|scheduler-name|node-lock-timeout|device-config-file)"
    r"[= ]+([\w.,/-]+)"
)
_TOKEN_MOUNTS = "/var/run/secrets/"


class Present(Wire):
    """A field that matters only by being there."""


class Resources(Wire):
    requests: ResourceList = {}
    limits: ResourceList = {}
    claims: tuple[Present, ...] = ()

    @property
    def asked(self) -> ResourceList:
        """Return the requests, where a limit without a request is also the request."""
        return self.limits | self.requests


class Port(Wire):
    host_port: int = 0
    host_ip: str = field(default="", name="hostIP")
    container_port: int = 0
    protocol: str = "TCP"


class Mount(Wire):
    name: str = ""
    mount_path: str = ""
    read_only: bool = False


class Variable(Wire):
    name: str = ""
    value: str = ""


class RestartRule(Wire):
    action: str = ""


class Container(Wire):
    """One container. Of its environment and command line, only the few parts named above are kept.

    The rest may hold secrets, so it is dropped on decoding and reaches no snapshot or report.
    """

    name: str = ""
    image: str = ""
    resources: Resources | None = None
    ports: tuple[Port, ...] = ()
    restart_policy: str = ""
    restart_policy_rules: tuple[RestartRule, ...] = ()
    readiness_probe: Present | None = None
    startup_probe: Present | None = None
    volume_mounts: tuple[Mount, ...] = ()
    env: tuple[Variable, ...] = ()
    command: tuple[str, ...] = ()  # always empty once decoded: its known words go to `args`
    args: tuple[str, ...] = ()
    hami_flags: tuple[tuple[str, str], ...] = ()  # ours: the settings of HAMi's scheduler

    def __post_init__(self) -> None:
        if self.env:
            self.env = tuple([each for each in self.env if each.name in _KEPT_VARIABLES])
        if self.command or self.args:
            line = " ".join(self.command + self.args)
            if "-scheduler-policy" in line or "--device-config-file" in line:
                self.hami_flags = tuple(_HAMI_FLAGS.findall(line))
            self.args = known_words(line)
            self.command = ()
        if mounts := self.volume_mounts:
            # A token's volume has another name in every pod, which would make replicas unequal.
            self.volume_mounts = tuple(
                [m for m in mounts if not (m.read_only and m.mount_path.startswith(_TOKEN_MOUNTS))]
            )

    @property
    def asked(self) -> ResourceList:
        """Return what the container asks for, as `Resources.asked` does."""
        return self.resources.asked if self.resources else {}

    @property
    def image_name(self) -> str:
        """Return the image without its registry, path, tag and digest, such as `ollama`."""
        return self.image.partition("@")[0].rpartition("/")[2].partition(":")[0]

    def variable(self, name: str) -> str | None:
        """Return a variable's value: None if it is not set, and "" if it comes from elsewhere."""
        return next((each.value for each in reversed(self.env) if each.name == name), None)
