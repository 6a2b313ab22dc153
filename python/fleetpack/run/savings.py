"""Reads every cluster's ledgers from the report branch."""

from datetime import datetime

from fleetpack.git.repository import Repository
from fleetpack.report.branch import cluster_names, read_ledger
from fleetpack.report.savings import Savings, add_up, up_to
from fleetpack.run.options import PassOptions
from fleetpack.support.errors import UsageError
from fleetpack.support.times import now


def read_savings(url: str, branch: str, since: datetime | None, until: datetime) -> Savings:
    """Return what all clusters on the report branch saved between two times."""
    with Repository(url) as repository:
        tree = repository.tree(repository.fetch(branch))
        if not (names := cluster_names(tree)):
            raise UsageError(
                f"the branch {branch} of {repository.display_url} holds no report: "
                "give the --report-branch that `reconcile` uses"
            )
        return add_up({name: read_ledger(tree, name) for name in names}, since, until)


def cluster_savings(repository: Repository, options: PassOptions) -> Savings:
    """Return what this cluster has saved, from its first drain until now."""
    tree, name = repository.tree(repository.fetch(options.report_branch)), options.cluster_name
    return up_to({name: read_ledger(tree, name)}, now())
