"""Recognises notebooks and other interactive workspaces, whoever owns them.

Somebody's unsaved work and running kernels live in such a pod, and no replacement rebuilds them.
"""

import re
from functools import lru_cache

from fleetpack.model import commands
from fleetpack.model.pods import Pod
from fleetpack.workloads.base import Workload

_LABELS = frozenset(
    {
        "notebook-name",  # Kubeflow, and OpenShift AI
        "notebooks.kubeflow.org/workspace-name",
        "hub.jupyter.org/username",
        "com.coder.workspace.id",
        "controller.devfile.io/devworkspace_id",
        "devpod.sh/created",
    }
)
# Labels that say what a pod is, and the values that mean a notebook.
_NAMING_LABELS = (
    "app",
    "app.kubernetes.io/component",
    "app.kubernetes.io/name",
    "component",
    "workloadKind",  # Run:ai
)
_NAMES = re.compile(
    r"singleuser-server|jupyter(-?lab|-notebook)?|notebook|code-server|coder-workspace|rstudio"
    r"|InteractiveWorkload"
)
_OWNER_KINDS = re.compile(
    r"Notebook|Jupyter(?!Hub)|DevWorkspace|InteractiveWorkload"
    r"|Workspace\.(kubeflow|workspace\.jupyter)\.org"
)
# JupyterHub's hub and proxy, and the controllers of notebooks, are ordinary services.
_IMAGES = re.compile(
    r"notebook(?!lm)|jupyter(?!-?hub)|singleuser|code-?server|rstudio|marimo|zeppelin|workbench"
    r"|sagemaker-distribution"
)
_PUBLISHERS = re.compile(r"(^|/)(jupyter|colab-images)/")


def is_notebook(pod: Pod, workload: Workload) -> bool:
    """Return whether the pod's labels, owners, image or command show it to be a notebook."""
    labels = pod.metadata.labels
    if not _LABELS.isdisjoint(labels):
        return True
    for key in _NAMING_LABELS:
        if key in labels and _NAMES.fullmatch(labels[key]):
            return True
    for container in pod.spec.containers:
        if _is_notebook_image(container.image) or commands.WORKSPACE in container.args:
            return True
    return _has_notebook_owner(workload.owner_kinds)


@lru_cache(maxsize=256)
def _has_notebook_owner(kinds: frozenset[str]) -> bool:
    return any(map(_OWNER_KINDS.search, kinds))


@lru_cache(maxsize=4096)
def _is_notebook_image(image: str) -> bool:
    name = image.rpartition("/")[2]
    if any(word in name for word in ("controller", "operator", "web-app")):
        return False
    return bool(_IMAGES.search(name) or _PUBLISHERS.search(image))
