# Every web process gives the same figures, so each rule takes the largest and never adds them up.
groups:
  - name: batchyard
    rules:
      - alert: BatchyardDown
        expr: absent(up{job="batchyard"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No web process gives metrics.
          description: The web processes or the database are down, or the token is refused. Run `batchyard doctor`.
      - alert: BatchyardNotScheduling
        expr: max by (job, namespace) (batchyard_scheduling{job="batchyard"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No scheduler leads and sees the cluster.
          description: Running pods go on, but no job starts or ends. Run `batchyard doctor`.
      - alert: BatchyardBindsFailing
        expr: max by (job, namespace) (rate(batchyard_bind_failures_total{job="batchyard"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Pods keep failing to be created or bound.
          description: The scheduler's log and the jobs' events give the cluster's answer.
      - alert: BatchyardJobsHeldUp
        expr: >-
          max by (job, namespace, state)
          (batchyard_waiting_jobs{job="batchyard",state=~"ClusterRefused|ExtenderFailed|PluginFailed|InternalError"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} jobs wait as {{ $labels.state }}."
          description: More room will not start them. `batchyard why NAME` gives the cause.
      - alert: BatchyardSlowCycles
        expr: >-
          histogram_quantile(0.9,
          max by (job, namespace, le) (rate(batchyard_cycle_seconds_bucket{job="batchyard"}[10m]))) > 5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: One scheduling cycle in ten takes over 5 s.
          description: The dashboard shows which action or plugin takes the time.
      - alert: BatchyardUnknownPods
        expr: max by (job, namespace) (batchyard_leftover_pods{job="batchyard"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} pods of this installation belong to no job in the database."
          description: They hold their resources, as after a restore. `batchyard manage sweep_pods` lists them.
      - alert: BatchyardBadNode
        expr: max by (job, namespace, node) (batchyard_node_avoided_users{job="batchyard"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The jobs of {{ $value }} users keep failing on node {{ $labels.node }}, so they avoid it."
          description: The node's page says why. After a repair, run `batchyard clear-node NAME`.
