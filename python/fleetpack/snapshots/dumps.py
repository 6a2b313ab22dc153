"""Gets at the objects in a dump that is gzipped, or mixed with kubectl's other output."""

import gzip
import io
import re
import zlib
from pathlib import Path

from fleetpack.support import limits
from fleetpack.support.errors import UsageError
from fleetpack.support.files import read_bytes

# Without Deployments no pod can surge, and without volumes no pod with a claim can move.
_KINDS = "nodes,pods,pdb,ns,pv,pvc,csinodes,deploy,rs,sts,jobs,hpa,quota,limits,svc,netpol"
KUBECTL = f"`kubectl get {_KINDS} -A -o json`"
HOW = f"make one with `fleetpack snapshot` or {KUBECTL}"
CUT_OFF = f"The dump is cut off, so pods may be missing: {HOW}"

_GZIP = b"\x1f\x8b"
_ARCHIVES = {
    "zip": (0, b"PK\x03\x04"),
    "zstd": (0, b"\x28\xb5\x2f\xfd"),
    "xz": (0, b"\xfd7zXZ\0"),
    "bzip2": (0, b"BZh"),
    "tar": (257, b"ustar"),
}
# What `kubectl cluster-info dump --output-directory` writes, of the kinds that we look at.
_IN_A_FOLDER = ("nodes", "*/events", "*/pods", "*/deployments", "*/replicasets", "*/services")
_LOGS_START, _LOGS_END = "==== START logs for container ", "==== END logs for container "
# kubectl's own messages, which `2>&1` or a CI log puts among the objects.
_MESSAGE = re.compile(
    r"^(?:Warning: |[IWE][0-9]{4} [0-9:.]{8}|Error from server|error: |No resources found).*",
    re.MULTILINE,
)
# Up to 20 lines of anything else above JSON, such as a login plugin's, unless they may be YAML.
_ABOVE_JSON = re.compile(
    r'(?:(?! *[{\[] *["{\n]|---|- | *(?:apiVersion|kind|items|metadata):).{0,2000}\n){1,20}+'
    r'(?=\{\s*")'
)


def files_of(path: Path) -> list[Path]:
    """Return the file itself, or the files that matter in a folder of `cluster-info dump`."""
    if not path.is_dir():
        return [path]
    patterns = (f"{name}.{suffix}" for name in _IN_A_FOLDER for suffix in ("json", "yaml"))
    files = [file for pattern in patterns for file in sorted(path.glob(pattern))]
    if not files or files[0].stem != "nodes":
        raise UsageError(f"{path} is a folder, and not one of `kubectl cluster-info dump`: {HOW}")
    return files


def read_dump(path: Path) -> bytes:
    """Return the file's content, unpacked if it is gzipped. The limit holds for that too."""
    data = read_bytes(path, limits.SNAPSHOT_BYTES)
    if data.startswith(_GZIP):
        data = _gunzip(path, data)
    for name, (offset, signature) in _ARCHIVES.items():
        if data.startswith(signature, offset) and b"\0" in data[:1024]:
            raise UsageError(f"{path} is a {name} archive: unpack it first. Only gzip is read")
    return data


def objects_only(text: str) -> str:
    """Return the text without containers' logs and kubectl's messages, line for line."""
    text = _without_logs(text)
    if _MESSAGE.search(text):
        text = _MESSAGE.sub("", text)
    if above := _ABOVE_JSON.match(text):
        text = "\n" * above[0].count("\n") + text[above.end() :]
    return text


def _without_logs(text: str) -> str:
    first, *rest = text.split("\n" + _LOGS_START)
    parts = [first]
    for part in rest:
        # A log need not end its last line, and a dump that was cut off has no end mark.
        logs, _, after = part.partition(_LOGS_END)
        _, newline, objects = after.partition("\n")
        parts += ("\n" * (logs.count("\n") + 1), newline + objects if objects else "")
    return "".join(parts)


def _gunzip(path: Path, data: bytes) -> bytes:
    unpacked = io.BytesIO()
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(data)) as file:
            while chunk := file.read(limits.MIB):
                if unpacked.tell() + len(chunk) > limits.SNAPSHOT_BYTES:
                    raise UsageError(f"{path}, unpacked, {limits.too_large(limits.SNAPSHOT_BYTES)}")
                unpacked.write(chunk)
    except EOFError:
        raise UsageError(f"{path} is not a whole gzip file. {CUT_OFF}") from None
    except (OSError, zlib.error) as error:
        raise UsageError(f"{path} is a damaged gzip file: {error}") from None
    return unpacked.getvalue()
