"""A real Prometheus on loopback, filled with history through its remote-write receiver.

The series carry the labels that each exporter's own chart leaves once Prometheus has scraped it.
"""

import struct
import time
from contextlib import contextmanager

import httpx
import yaml

from fleetpack.sandbox.binaries import binary
from fleetpack.sandbox.processes import Processes, free_ports

HOUR = 3600
MIB = 2**20


@contextmanager
def running_prometheus(folder, config=None, *flags):
    """Run Prometheus and yield its URL. Its limits are the defaults, unless `flags` change them."""
    (folder / "config.yaml").write_text(yaml.safe_dump(config or {}))
    processes, [port] = Processes("prometheus"), free_ports(1)
    command = [
        binary("prometheus"),
        f"--config.file={folder / 'config.yaml'}",
        f"--storage.tsdb.path={folder / 'data'}",
        f"--web.listen-address=127.0.0.1:{port}",
        "--web.enable-remote-write-receiver",
        *flags,
    ]
    try:
        processes.start("prometheus", command)
        processes.wait_until_up("prometheus", lambda: "is ready" in processes.log("prometheus"))
        yield f"http://127.0.0.1:{port}"
    finally:
        processes.close()


def fill(url, series, hours, step=600, end=None):
    """Write the last `hours` hours, oldest first.

    `series` holds pairs of labels and a value. A value may be a function of the hours before `end`,
    which returns None where there is no sample. Series that share a function share its samples.
    """
    end = int(end or time.time())
    labels = [_labels(each) for each, _ in series]
    with httpx.Client(trust_env=False, timeout=600) as client:
        for start in range(end - hours * HOUR, end, HOUR // 2):
            times = range(start + step, start + HOUR // 2 + 1, step)
            samples = {value: _samples(value, times, end) for value in {v for _, v in series}}
            pairs = zip(labels, (samples[value] for _, value in series), strict=True)
            message = b"".join(_field(1, named + points) for named, points in pairs if points)
            client.post(f"{url}/api/v1/write", content=_snappy(message)).raise_for_status()


def dcgm(pod, activity, mib, card=None, namespace="team", **more):
    """Return dcgm-exporter's series for a pod, or with `pod=None` for a card that has no pod.

    They are scraped with `honorLabels: false`, so the label `pod` names the exporter.
    """
    labels = {
        "job": "nvidia-dcgm-exporter",
        "namespace": "gpu-operator",
        "pod": "nvidia-dcgm-exporter-x7k2p",
        "container": "nvidia-dcgm-exporter",
        "Hostname": "node",
        "gpu": "0",
        "UUID": f"GPU-{card or pod}",
        "modelName": "NVIDIA A100-SXM4-80GB",
        **more,
    }
    if pod:
        labels |= {"exported_pod": pod, "exported_namespace": namespace}
        labels |= {"exported_container": "main"}
    is_mig = "GPU_I_ID" in labels
    metrics = {"DCGM_FI_DEV_GPU_UTIL": 0 if is_mig else activity, "DCGM_FI_DEV_FB_USED": mib}
    if is_mig:
        metrics["DCGM_FI_PROF_GR_ENGINE_ACTIVE"] = scaled(activity, 0.01)
    return _named(labels, metrics)


def hami(pod, activity, mib, *, legacy=False, container="main"):
    own = {"job": "hami-device-plugin", "namespace": "kube-system", "pod": "hami-device-plugin-b9"}
    if legacy:
        labels = {"podnamespace": "team", "podname": pod, "ctrname": container, "deviceuuid": "G"}
        names = "Device_utilization_desc_of_container", "vGPU_device_memory_usage_in_bytes"
    else:
        labels = {"exported_namespace": "team", "exported_pod": pod, "device_uuid": "G"}
        labels |= {"container": "vgpu-monitor", "exported_container": container}
        names = "hami_container_device_utilization_ratio", "hami_vgpu_memory_used_bytes"
    return _named(own | labels, dict(zip(names, (activity, scaled(mib, MIB)), strict=True)))


def amd(pod, activity, mib, partition="spx", prefix="amd_"):
    """Return AMD's series for a pod. With `honorLabels: true`, the label `pod` names that pod."""
    labels = {"job": "amd-metrics-exporter", "namespace": "team", "pod": pod, "container": "main"}
    labels |= {"hostname": "node", "gpu_id": "0", "serial_number": f"S-{pod}"}
    labels |= {"gpu_partition_id": "0", "gpu_compute_partition_type": partition}
    return _named(labels, {f"{prefix}gpu_gfx_activity": activity, f"{prefix}gpu_used_vram": mib})


def scaled(value, factor):
    if not callable(value):
        return value * factor
    return lambda ago: None if (found := value(ago)) is None else found * factor


def _named(labels, metrics):
    return [({"__name__": name, **labels}, value) for name, value in metrics.items()]


def _labels(labels):
    pairs = sorted(labels.items())
    return b"".join(_field(1, _field(1, k.encode()) + _field(2, v.encode())) for k, v in pairs)


def _samples(value, times, end):
    points = ((at, value((end - at) / HOUR) if callable(value) else value) for at in times)
    return b"".join(
        _field(2, b"\x09" + struct.pack("<d", number) + b"\x10" + _varint(1000 * at))
        for at, number in points
        if number is not None
    )


def _field(number, content):
    """Encode a protocol buffer's field of bytes."""
    return bytes([number << 3 | 2]) + _varint(len(content)) + content


def _varint(number):
    digits = bytearray()
    while number > 0x7F:
        digits.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*digits, number])


def _snappy(data):
    """Wrap the data in Snappy's format, as one literal with no compression."""
    return _varint(len(data)) + (b"\xfc" + struct.pack("<I", len(data) - 1) + data if data else b"")
