from datetime import datetime, timedelta

import pytest

from fleetpack.cluster.connection import Connection, connect
from fleetpack.cluster.lease import (
    DEFAULT_DURATION,
    Lease,
    LeaseHeldError,
    LeaseLostError,
    read_lease,
)
from fleetpack.support.errors import FleetpackError

SHORT = timedelta(seconds=2)


@pytest.fixture
def cluster(sandbox):
    sandbox.fleet.add_namespace("fleetpack")
    return connect(Connection(sandbox.kubeconfig))


def test_a_second_run_is_told_who_holds_the_lease_until_it_is_released(cluster):
    with Lease(cluster, "fleetpack") as first:
        with pytest.raises(LeaseHeldError, match=first.identity), Lease(cluster, "fleetpack"):
            pass
        first.confirm()
    with Lease(cluster, "fleetpack") as second:
        assert read_lease(cluster, "fleetpack").holder == second.identity


def test_the_lease_of_a_killed_run_expires_within_30_seconds():
    assert timedelta(seconds=30) >= DEFAULT_DURATION


def test_the_lease_is_renewed_while_work_progresses(sandbox, cluster):
    with Lease(cluster, "fleetpack", SHORT):
        first = read_lease(cluster, "fleetpack").expiry
        assert sandbox.wait_until(
            lambda: read_lease(cluster, "fleetpack").expiry > first, "renewal"
        )


def test_a_hung_run_loses_the_lease_and_then_cannot_write(sandbox, cluster):
    with Lease(cluster, "fleetpack", SHORT, stall_limit=timedelta(0)) as hung:
        sandbox.wait_until(lambda: not read_lease(cluster, "fleetpack").holder, "expiry")
        with pytest.raises(LeaseLostError):
            hung.check()


def test_a_holder_that_was_replaced_does_not_release_its_successor(sandbox, cluster):
    with Lease(cluster, "fleetpack") as first:
        sandbox.api.patch("Lease", "fleetpack", {"spec": {"holderIdentity": "next"}}, "fleetpack")
        with pytest.raises(LeaseLostError, match="next has taken"):
            first.confirm()
    assert read_lease(cluster, "fleetpack").holder == "next"


def test_a_lost_reply_does_not_lock_a_run_out_of_its_own_lease(cluster, proxy):
    proxy.on("POST", "/leases$").drop(after_forwarding=True)
    with Lease(connect(Connection(proxy.kubeconfig)), "fleetpack") as lease:
        assert read_lease(cluster, "fleetpack").holder == lease.identity


def test_a_missing_namespace_says_to_install(cluster):
    with pytest.raises(FleetpackError, match="install --crds-only"), Lease(cluster, "absent"):
        pass


def wrong_clock(patch, minutes):
    class Wrong(datetime):
        @classmethod
        def now(cls, zone):
            return datetime.now(zone) + timedelta(minutes=minutes)

    for module in ("lease", "transport"):
        patch.setattr(f"fleetpack.cluster.{module}.datetime", Wrong)


def test_machines_whose_clocks_disagree_still_take_turns(sandbox, cluster, monkeypatch):
    wrong_clock(monkeypatch, -10)
    with Lease(cluster, "fleetpack", timedelta(minutes=2)) as behind:
        wrong_clock(monkeypatch, +10)
        ahead = Lease(connect(Connection(sandbox.kubeconfig)), "fleetpack")
        with pytest.raises(LeaseHeldError, match=behind.identity), ahead:
            pass
