# For `promtool test rules`. Two web pods give the same figures, and each alert must come once.
rule_files: [../../deploy/helm/batchyard/files/alerts.yaml]
tests:
  - name: a healthy installation raises nothing, even with one web pod down
    interval: 1m
    input_series:
      - {series: 'up{job="batchyard",pod="a"}', values: 1x40}
      - {series: 'up{job="batchyard",pod="b"}', values: 0x40}
      - {series: 'batchyard_scheduling{job="batchyard",pod="a"}', values: 1x38 0 1}
      - {series: 'batchyard_bind_failures_total{job="batchyard",pod="a"}', values: 0x20 3x19}
      - {series: 'batchyard_waiting_jobs{job="batchyard",pod="a",state="NoNodeFits"}', values: 900x40}
      - {series: 'batchyard_leftover_pods{job="batchyard",pod="a"}', values: 0x30 2x9}
      - {series: 'batchyard_cycle_seconds_bucket{job="batchyard",pod="a",le="5.0"}', values: 0+60x40}
      - {series: 'batchyard_cycle_seconds_bucket{job="batchyard",pod="a",le="10.0"}', values: 0+61x40}
      - {series: 'batchyard_cycle_seconds_bucket{job="batchyard",pod="a",le="+Inf"}', values: 0+61x40}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 39m, exp_samples: []}

  - name: nothing answers
    interval: 1m
    input_series:
      - {series: 'up{job="batchyard",pod="a"}', values: 0x10}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{alertname="BatchyardDown"}', value: 1}]

  - name: everything else is wrong
    interval: 1m
    input_series:
      - {series: 'up{job="batchyard",pod="a"}', values: 1x40}
      - {series: 'batchyard_scheduling{job="batchyard",pod="a"}', values: 0x40}
      - {series: 'batchyard_scheduling{job="batchyard",pod="b"}', values: 0x40}
      - {series: 'batchyard_bind_failures_total{job="batchyard",pod="a"}', values: 0+1x40}
      - {series: 'batchyard_bind_failures_total{job="batchyard",pod="b"}', values: 0+1x40}
      - {series: 'batchyard_waiting_jobs{job="batchyard",pod="a",state="ClusterRefused"}', values: 3x40}
      - {series: 'batchyard_waiting_jobs{job="batchyard",pod="b",state="ClusterRefused"}', values: 3x40}
      - {series: 'batchyard_leftover_pods{job="batchyard",pod="a"}', values: 2x40}
      - {series: 'batchyard_leftover_pods{job="batchyard",pod="b"}', values: 2x40}
      - {series: 'batchyard_cycle_seconds_bucket{job="batchyard",pod="a",le="5.0"}', values: 0+1x40}
      - {series: 'batchyard_cycle_seconds_bucket{job="batchyard",pod="a",le="10.0"}', values: 0+6x40}
      - {series: 'batchyard_cycle_seconds_bucket{job="batchyard",pod="a",le="+Inf"}', values: 0+6x40}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 39m
        exp_samples:
          - {labels: '{alertname="BatchyardNotScheduling"}', value: 1}
          - {labels: '{alertname="BatchyardBindsFailing"}', value: 1}
          - {labels: '{alertname="BatchyardJobsHeldUp"}', value: 1}
          - {labels: '{alertname="BatchyardSlowCycles"}', value: 1}
          - {labels: '{alertname="BatchyardUnknownPods"}', value: 1}
    alert_rule_test:
      - alertname: BatchyardUnknownPods
        eval_time: 39m
        exp_alerts:
          - exp_labels: {job: batchyard, severity: warning}
            exp_annotations:
              summary: 2 pods of this installation belong to no job in the database.
              description: They hold their resources, as after a restore. `batchyard manage sweep_pods` lists them.
      - alertname: BatchyardJobsHeldUp
        eval_time: 39m
        exp_alerts:
          - exp_labels: {job: batchyard, state: ClusterRefused, severity: warning}
            exp_annotations:
              summary: 3 jobs wait as ClusterRefused.
              description: More room will not start them. `batchyard why NAME` gives the cause.
