groups:
  - name: restow
    rules:
      - alert: RestowPolicyBroken
        expr: restow_policy_valid == 0 and restow_leader == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The policy or the scheduler configuration does not load.
          description: >-
            The log names the line, and says whether cycles are skipped or the last good policy
            stays in force. Check the mended file with `restow validate`.
      - alert: RestowCyclesFailing
        expr: >-
          increase(restow_cycles_total{result="failed"}[1h]) > 0
          unless ignoring (result) increase(restow_cycles_total{result="completed"}[1h]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Every cycle of the last hour has failed.
          description: The log's "Cycle failed" lines give the cause.
      - alert: RestowNoCycleEnds
        # The second half is met for a day after every process has gone, or can't be scraped.
        expr: >-
          time() > (restow_next_cycle_due_timestamp_seconds > 0)
          or max by (job) (last_over_time(restow_next_cycle_due_timestamp_seconds[1d]))
          unless max by (job) (restow_next_cycle_due_timestamp_seconds)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: No cycle has ended in the time that the timetable and the timeouts allow.
          description: See whether Restow runs. Its log's last "Still waiting" line says what for.
      - alert: RestowNoLeader
        expr: max by (job) (restow_leader) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Every replica is on standby.
          description: Another process holds the Lease, or the API server can't be reached.
      - alert: RestowBraked
        # The first cycle can brake before the first scrape, and so show no increase.
        expr: >-
          restow_braked > 0
          or increase(restow_brakes_total[1h]) > 0
          or (restow_brakes_total > 0 and time() - process_start_time_seconds < 3600)
        labels: {severity: warning}
        annotations:
          summary: Moves are stopped because replacements did not come, or did not work.
          description: >-
            restow status names the cause and gives advice. restow resume lifts the brake.
      - alert: RestowLandingsMissed
        expr: >-
          sum by (job) (increase(restow_landings_total{result="missed"}[6h])) > 3
          and sum by (job) (increase(restow_landings_total{result="missed"}[6h]))
          > 0.1 * sum by (job) (increase(restow_landings_total[6h]))
        labels: {severity: warning}
        annotations:
          summary: Over a tenth of replacements stay Pending, crash or return to their node.
          description: Compare `restow explain` for one of them with where it went.
      - alert: RestowPodStaysReleased
        # The second half is kube-state-metrics', so it works for a CronJob or a dead process too.
        expr: >-
          time() - (restow_oldest_release_timestamp_seconds > 0) > 900
          or kube_pod_owner{owner_kind="ReplicaSet", owner_is_controller="false"}
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: A pod was released for its replacement to start first, and the move never ended.
          description: It would outlive a rollout. `restow undo` ends the move, or says why it can't.
      - alert: RestowEvictionsFailing
        expr: sum by (job) (increase(restow_evictions_total{result="error"}[1h])) > 0
        for: 2h
        labels: {severity: info}
        annotations:
          summary: The API server has refused evictions in each of the last two hours.
          description: The log's "Error evicting pod" lines name the budget, webhook or role.
