# Example Prometheus rules. With the Prometheus Operator, this is the `spec` of a PrometheusRule.
# They expect a `namespace` label on the series, which tells instances apart.
groups:
  - name: fleetpack
    rules:
      - alert: FleetpackNoRecentSuccess
        expr: time() - max by (namespace) (fleetpack_last_success_timestamp_seconds) > 1800
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: No pass has succeeded for over 30 minutes.
          description: Run `fleetpack status` for the errors, and `fleetpack doctor` for remedies.

      - alert: FleetpackMetricsMissing
        expr: absent(fleetpack_build_info)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: fleetpack is not running, or is not scraped.
          description: A node that it was draining stays closed until a pass runs.

      - alert: FleetpackReplacementPending
        # No `for`: the scheduler's message is a label, and each change to it would restart the wait.
        expr: >-
          time() - max by (namespace, policy, workload, replacement, message) (
            fleetpack_replacement_pending_since_timestamp_seconds
          ) > 300
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.replacement }} replaces a pod that fleetpack moved, and has no node or has failed."
          description: >-
            The scheduler says: {{ $labels.message }}
            Nothing more is evicted until it has a node or is no longer wanted.

      - alert: FleetpackDrainStuck
        expr: max by (namespace, policy) (fleetpack_drains_stuck) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A drain of {{ $labels.policy }} has kept a node closed for a long time."
          description: "`fleetpack status` names the node, and `fleetpack pause` releases it."

      - alert: FleetpackDrainsGivenUp
        expr: sum by (namespace, policy) (increase(fleetpack_drains_total{result="released"}[1h])) >= 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.policy }} has given up three drains within an hour."
          description: Pods may be restarting for nothing. The report's ledger has the reasons.

      - alert: FleetpackManyEvictions
        expr: sum by (namespace) (increase(fleetpack_evictions_total[1h])) > 200
        labels: {severity: warning}
        annotations:
          summary: fleetpack has evicted over 200 pods within an hour.
          description: If that is not what you planned, run `fleetpack pause`.

      - alert: FleetpackReportUnpublished
        expr: max by (namespace) (fleetpack_report_unpublished) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The report has not reached Git for 30 minutes.
          description: Drains stay on record in the cluster meanwhile. Run `fleetpack doctor`.

      - alert: FleetpackPausedForADay
        expr: max by (namespace) (fleetpack_paused) > 0
        for: 24h
        labels: {severity: info}
        annotations:
          summary: Evictions have been paused for a day.
          description: "`fleetpack status` says who paused them, and why."

  # For the CronJob, which nothing scrapes: use this group instead. It needs kube-state-metrics.
  - name: fleetpack-cronjob
    rules:
      - alert: FleetpackJobNotSucceeding
        expr: >-
          time() - (
            max by (namespace) (kube_cronjob_status_last_successful_time{cronjob="fleetpack"})
            or max by (namespace) (kube_cronjob_created{cronjob="fleetpack"})
          ) > 1800
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: No run of the CronJob has succeeded for over 30 minutes.
          description: Run `fleetpack status` for the errors, and `fleetpack doctor` for remedies.
