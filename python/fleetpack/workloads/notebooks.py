"""Recognises notebooks and other interactive workspaces, whoever owns them.

Somebody's unsaved work and running kernels live in such a pod, and no replacement rebuilds them.
"""

import re
from functools import lru_cache

from fleetpack.model.pods import Pod
from fleetpack.workloads.base import Workload

_LABELS = frozenset(
    {
        "notebook-name",  # Kubeflow, and OpenShift AI
        "notebooks.kubeflow.org/workspace-name",
        "hub.jupyter.org/username",
        "com.coder.workspace.id",
        "controller.devfile.io/devworkspace_id",
    }
)
_JUPYTER_HUB = "singleuser-server"
_OWNER_KINDS = re.compile(r"Notebook|Jupyter(?!Hub)|DevWorkspace|InteractiveWorkload")
# JupyterHub's hub and proxy, and the controllers of notebooks, are ordinary services.
_IMAGES = re.compile(r"notebook|jupyter(?!-?hub)|singleuser|code-?server|rstudio")


def is_notebook(pod: Pod, workload: Workload) -> bool:
    """Return whether the pod's labels, owners, image or command show it to be a notebook."""
    labels = pod.metadata.labels
    if not _LABELS.isdisjoint(labels):
        return True
    if _JUPYTER_HUB in (labels.get("component"), labels.get("app.kubernetes.io/component")):
        return True
    for container in pod.spec.containers:
        if _is_notebook_image(container.image) or "jupyter" in "".join(container.args):
            return True
    return bool(_OWNER_KINDS.search(" ".join([link.kind for link in workload.chain])))


@lru_cache(maxsize=4096)
def _is_notebook_image(image: str) -> bool:
    name = image.rpartition("/")[2]
    return bool(_IMAGES.search(name)) and "controller" not in name and "web-app" not in name
