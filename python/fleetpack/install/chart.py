"""Writes the generated half of the Helm chart, from the same parts that `install` applies.

The chart's templates are written by hand, and hold no rule, expression or schema. They read those
from the chart's `files/`, which this module writes, along with Chart.yaml and the values' schema.

`python -m fleetpack.install.chart DIR` writes them; `--check` tells whether DIR is current.
"""

import json
import sys
from collections.abc import Sequence

from fleetpack._core import __version__
from fleetpack.install import rbac
from fleetpack.install.admission import policy_specs
from fleetpack.install.chart_values import values_schema
from fleetpack.install.foundations import definitions
from fleetpack.install.installation import KIND_NAMES, NAME, POWERS, STEPS
from fleetpack.install.installer import OLDEST_KUBERNETES
from fleetpack.install.state import PERMISSIONS_TO_FORGET
from fleetpack.model.names import DEFAULT_NAMESPACE
from fleetpack.support.documents.writing import to_yaml
from fleetpack.support.fields import Json
from fleetpack.support.files import MANIFESTS
from fleetpack.support.generated import YAML_HEADER, generate


def generated_files() -> dict[str, str]:
    documents = {
        "Chart.yaml": [_chart()],
        "files/roles.yaml": [_rules_by_grant()],
        "files/policies.yaml": [policy_specs("JOB_USER")],  # the template puts the name in
        **{f"files/crds/{kind}.yaml": definitions([kind]) for kind in KIND_NAMES},
    }
    return {
        **{name: YAML_HEADER + to_yaml(content) for name, content in documents.items()},
        "files/alerts.yaml": YAML_HEADER + (MANIFESTS / "monitoring/alerts.yaml").read_text(),
        "files/dashboard.json": (MANIFESTS / "monitoring/dashboard.json").read_text(),
        "values.schema.json": json.dumps(values_schema(), indent=2) + "\n",
    }


def _chart() -> Json:
    major, minor = OLDEST_KUBERNETES
    return {
        "apiVersion": "v2",
        "name": NAME,
        "description": "Packs GPU workloads onto fewer nodes, from Git, and keeps services up",
        "type": "application",
        "version": __version__,
        "appVersion": __version__,
        "kubeVersion": f">={major}.{minor}.0-0",  # "-0" admits versions such as v1.30.2-eks-1
    }


def _rules_by_grant() -> Json:
    """Return the rules of each step and power, by whether a ClusterRole or a Role holds them."""
    granted: Json = {
        grant: {
            role["kind"]: role["rules"]
            for role in rbac.roles(grant, DEFAULT_NAMESPACE)
            if "rules" in role
        }
        for grant in (*STEPS, *POWERS)
    }
    return {**granted, "forget": {"Role": rbac.rules(PERMISSIONS_TO_FORGET)}}


def main(arguments: Sequence[str] | None = None) -> int:
    return generate("the generated files of fleetpack's chart", generated_files(), arguments)


if __name__ == "__main__":
    sys.exit(main())
