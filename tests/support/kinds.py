"""Manifests of the managed kinds, and their evaluation without a cluster."""

import msgspec

from fleetpack.kinds.base import StatusInputs, Subject
from fleetpack.kinds.registry import KINDS, kind_named
from fleetpack.model.objects import Object
from fleetpack.model.resources import Ref
from tests.support.objects import merged, snapshot

DECKHOUSE = "virtualization.deckhouse.io"


def document(api_version, kind, name, spec=None, status=None, **metadata):
    parts = {"spec": spec, "status": status}
    present = {key: value for key, value in parts.items() if value is not None}
    return {
        "apiVersion": api_version,
        "kind": kind,
        "metadata": {"name": name, **metadata},
    } | present


def vm_class(name="general", metadata=None, **spec):
    spec = {"cpu": {"type": "Host"}} | spec
    return document(f"{DECKHOUSE}/v1alpha2", "VirtualMachineClass", name, spec, **metadata or {})


def machine(name="db", cores=2, memory="4Gi", fraction=None, of="general", **extra):
    cpu = {"cores": cores} | ({"coreFraction": fraction} if fraction else {})
    spec = {"cpu": cpu, "memory": {"size": memory}} | (
        {"virtualMachineClassName": of} if of else {}
    )
    api_version = f"{DECKHOUSE}/v1alpha2"
    return document(api_version, "VirtualMachine", name, merged(spec, extra), namespace="default")


def spectro(kind, name, spec, namespace="default"):
    return document("spectrocloud.com/v1alpha1", kind, name, spec, namespace=namespace)


def compute(name="edge", **spec):
    return spectro("Compute", name, spec)


def settings(name="palette", secret="palette", namespace="default", **reference):
    spec = {"integrations": {"palette": {"name": secret, **reference}}}
    return spectro("Settings", name, spec, namespace)


def subject(manifest, live=None):
    metadata = manifest["metadata"]
    return Subject(
        Ref(manifest["kind"], metadata["name"], metadata.get("namespace", "")),
        kind_named(manifest["kind"]).spec_model.model_validate(manifest["spec"]),
        metadata.get("labels", {}),
        metadata.get("annotations", {}),
        msgspec.convert(live, Object) if live else None,
    )


def inputs(*documents, uncaptured=(), state=None, **fields):
    """Return a kind's inputs. All that kinds read counts as captured, except `uncaptured`."""
    taken = snapshot(*documents, **state or {})
    for need in (need for kind in KINDS for need in kind.reads):
        taken.items.setdefault(need.resource.key, [])
    for key in uncaptured:
        del taken.items[key]
    return StatusInputs(snapshot=taken, **fields)


def evaluate(manifest, *documents, live=None, **options):
    kind = kind_named(manifest["kind"])
    return kind.evaluate(subject(manifest, live), inputs(*documents, **options))


def written(manifest, evaluation, **metadata):
    """Return the object as the cluster has it once the evaluation's status is written."""
    conditions = [
        msgspec.structs.asdict(each) | {"status": str(each.status).replace("None", "Unknown")}
        for each in evaluation.conditions
    ]
    status = evaluation.status | {"conditions": conditions}
    return merged(manifest, {"metadata": metadata, "status": status})


def reasons(evaluation):
    return {each.type: (each.status, each.reason) for each in evaluation.conditions}
