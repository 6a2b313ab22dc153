"""Gives the speed and size of each GPU model, for nodes that only name their model."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from fleetpack.gpus.amounts import MIB

_GIB = 1024 * MIB
_SIZE_IN_NAME = re.compile(r"(?:^|-)([0-9]{1,3})gb(?:-|$)")
# The short names in GKE's and AWS's labels, and the cards that those clouds sell under them.
_CLOUD_NAMES = {
    "t4": "tesla-t4",
    "t4g": "tesla-t4",
    "tesla-v100": "tesla-v100-sxm2-16gb",
    "v100-16gb": "tesla-v100-sxm2-16gb",
    "v100-32gb": "tesla-v100-sxm2-32gb",
    "tesla-a100": "a100-sxm4-40gb",
    "a100-40gb": "a100-sxm4-40gb",
    "a100-80gb": "a100-sxm4-80gb",
    "h100": "h100-80gb-hbm3",
    "h100-80gb": "h100-80gb-hbm3",
    "h100-mega-80gb": "h100-80gb-hbm3",
    "h200-141gb": "h200",
    "rtx-pro-6000": "rtx-pro-6000-blackwell-server-edition",
    "rtx-pro-server-6000": "rtx-pro-6000-blackwell-server-edition",
}


class GpuModel(NamedTuple):
    """The advertised figures of one model of card."""

    milli_tflops: int  # dense FP16 on tensor cores
    memory: int = 0  # bytes; the node's label has the usable amount, and goes first
    mig_slices: int = 7


@lru_cache(maxsize=256)
def model_key(name: str) -> str:
    """Return a model's name in the spelling of the table.

    `NVIDIA A100 80GB PCIe` and the label `NVIDIA-A100-80GB-PCIe` get the same key.
    """
    return re.sub(r"^(nvidia-|amd-)+|-oam$", "", re.sub(r"[\s_-]+", "-", name.strip().lower()))


_RTX_PRO = [f"RTX PRO 6000 Blackwell {edition} Edition" for edition in ("Server", "Workstation")]
_FOUR_SLICES = ("A30", *_RTX_PRO)
# TFLOPS, then each model's nominal GiB, or 0 if unknown. The figures were checked against copies of
# the makers', not against their datasheets:
# - T4, V100, A10, A40, A100, L4, L40, H100 PCIe and SXM: github.com/Lightning-AI/pytorch-lightning,
#   src/lightning/fabric/utilities/throughput.py at 0099032b35bf52f74c6229793be5891e30f091f4
# - L40 and L40S: a reseller's sheet, https://www.mullet.se/product.html?product_id=355414
# - A2 and A16: https://hmc-tech.com/gpu/nvidia-a16-vs-nvidia-t40
# - the rest: the peak-FLOPS tables of other open-source projects.
# TensorFusion's tables differ for the A10G (125), L40 (362, the sparse figure), L40S (366),
# H100 NVL (989) and V100 PCIe (125).
_TABLE: tuple[tuple[float, Mapping[str, int]], ...] = (
    (0, {"Tesla K80": 12, "Tesla P4": 8, "Tesla P100": 16}),  # no tensor cores
    (65, {"Tesla T4": 16}),
    (112, {"Tesla V100-PCIE-16GB": 16, "Tesla V100-PCIE-32GB": 32}),
    (125, {"Tesla V100-SXM2-16GB": 16, "Tesla V100-SXM2-32GB": 32}),
    (130, {"Tesla V100S-PCIE-32GB": 32}),
    (125, {"A10": 24}),
    (70, {"A10G": 24}),
    (165, {"A30": 24}),
    (149.7, {"A40": 48, "A40-PCIE-48GB": 48}),
    (312, {"A100-PCIE-40GB": 40, "A100-SXM4-40GB": 40}),
    (312, {"A100 80GB PCIe": 80, "A100-SXM4-80GB": 80, "A800 80GB PCIe": 80, "A800-SXM4-80GB": 80}),
    (121, {"L4": 24}),
    (181, {"L40": 48}),
    (362, {"L40S": 48}),
    (148, {"H20": 96}),
    (756, {"H100 PCIe": 80, "H800 PCIe": 80}),
    (835, {"H100 NVL": 94, "H200 NVL": 141}),
    (989, {"H100 80GB HBM3": 80, "H800 80GB HBM3": 80, "H800": 80, "H200": 141}),
    (989, {"GH200 480GB": 96, "GH200 120GB": 0, "GH200 96GB": 96, "GH200 144G HBM3e": 144}),
    (2250, {"B200": 180, "B200 SXM": 180, "B300": 288, "B300 SXM6 AC": 288}),
    (2500, {"GB200": 186, "GB300": 0}),
    (18.1, {"A2": 16}),
    (17.4, {"A16": 16}),  # one of the board's four GPUs
    (119.5, {"L20": 48}),
    (154.8, {"RTX A6000": 48}),
    (364.2, {"RTX 6000 Ada Generation": 48}),
    (503.8, dict.fromkeys(_RTX_PRO, 96)),
    (980.6, {"Instinct MI300A": 0}),
    (1307.4, {"Instinct MI300X": 192, "Instinct MI325X": 0, "Instinct MI325": 0}),
)
_MODELS = {
    model_key(name): GpuModel(round(1000 * tflops), gib * _GIB, 4 if name in _FOUR_SLICES else 7)
    for tflops, sizes in _TABLE
    for name, gib in sizes.items()
}
BUILT_IN: Mapping[str, GpuModel] = _MODELS | {
    short: _MODELS[key] for short, key in _CLOUD_NAMES.items()
}


def same_model(first: str, second: str) -> bool:
    """Return whether two names, each from NVIDIA's label or a cloud's, mean one known model."""
    keys = {_CLOUD_NAMES.get(key, key) for key in (model_key(first), model_key(second))}
    return len(keys) == 1 and "" not in keys


def nominal_memory(name: str) -> int:
    """Return the model's advertised MiB, or 0 if they are unknown."""
    key = model_key(name)
    if model := BUILT_IN.get(key):
        return model.memory // MIB
    size = _SIZE_IN_NAME.search(key)
    return 1024 * int(size[1]) if size else 0


def mig_slices(name: str) -> int:
    """Return the number of compute slices into which MIG can split the model."""
    return BUILT_IN.get(model_key(name), GpuModel(0)).mig_slices
