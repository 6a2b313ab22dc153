"""Reads the file of --gpu-models, which adds to the built-in table of GPU models."""

from collections.abc import Mapping
from typing import Any

from fleetpack.gpus.amounts import MIB
from fleetpack.gpus.models import BUILT_IN, GpuModel, model_key
from fleetpack.kinds.lenient import quantity_at
from fleetpack.support.errors import UsageError, require_format
from fleetpack.support.wording import did_you_mean

_MODELS_FORMAT = 1
_FIELDS = ("tflops", "memory", "migSlices")


def load_gpu_models(document: Any) -> Mapping[str, GpuModel]:
    """Return the models of a parsed --gpu-models file. Raises UsageError."""
    if not isinstance(document, dict) or not isinstance(document.get("models"), dict):
        raise _invalid("write it like `models: {NVIDIA-L20: {tflops: 119.5, memory: 48Gi}}`")
    if type(version := document.get("format", _MODELS_FORMAT)) is not int:
        raise _invalid("format must be a whole number")
    require_format("The --gpu-models file", version, _MODELS_FORMAT)
    _refuse_unknown(document, ("format", "models"), "")
    models = {}
    for name, entry in document["models"].items():
        if (key := model_key(str(name))) in models:
            raise _invalid(f"{name} is listed twice, in different spellings")
        models[key] = _model(str(name), entry)
    return models


def _model(name: str, entry: Any) -> GpuModel:
    if not isinstance(entry, dict):
        raise _invalid(f"{name}: write it like `{{tflops: 119.5, memory: 48Gi}}`")
    _refuse_unknown(entry, _FIELDS, f"{name}: ")
    known = BUILT_IN.get(model_key(name), GpuModel(0))
    tflops, memory = quantity_at(entry, "tflops"), quantity_at(entry, "memory")
    slices = entry.get("migSlices", known.mig_slices)
    if tflops is None or tflops.milli_value <= 0:
        raise _invalid(f"{name}: tflops must be a positive number")
    if "memory" in entry and (memory is None or memory.value < MIB):
        raise _invalid(f"{name}: memory must be a quantity with its unit, such as 48Gi")
    if type(slices) is not int or slices < 1:
        raise _invalid(f"{name}: migSlices must be a positive whole number")
    return GpuModel(tflops.milli_value, memory.value if memory else known.memory, slices)


def _refuse_unknown(entry: Mapping[Any, Any], fields: tuple[str, ...], where: str) -> None:
    for key in entry:
        if key not in fields:
            raise _invalid(f"{where}unknown field {key!r}{did_you_mean(str(key), fields)}")


def _invalid(problem: str) -> UsageError:
    return UsageError(f"--gpu-models: {problem}")
