# A Prometheus rule file, and the spec of the chart's PrometheusRule.
groups:
  - name: freeride
    rules:
      - alert: FreeRideSlowdownOverBudget
        expr: >-
          max by (training_job, stage) (
            freeride_slowdown_ratio > freeride_slowdown_budget_ratio
            or freeride_time_increase_ratio > freeride_slowdown_budget_ratio
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Stage {{ $labels.stage }} of {{ $labels.training_job }} is slowed by {{ $value | humanizePercentage }}, which is over its budget."
          runbook: docs/monitoring.md#freerideslowdownoverbudget

      - alert: FreeRideSidecarDown
        expr: max by (node) (up{job="freeride-sidecar"}) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The sidecar of node {{ $labels.node }} does not answer."
          runbook: docs/monitoring.md#freeridesidecardown

      - alert: FreeRideOperatorDown
        expr: absent(up{job="freeride-operator"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No operator answers, so no job starts or restarts and no side task is placed.
          runbook: docs/monitoring.md#freerideoperatordown

      - alert: FreeRideRepeatedEvictions
        expr: >-
          sum by (node, reason) (
            increase(freeride_evictions_total{reason!~"Deleted|TrainerEnded|HarvestDisabled|Exclusive"}[30m])
          ) >= 5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Node {{ $labels.node }} keeps evicting side tasks for {{ $labels.reason }}."
          runbook: docs/monitoring.md#freeriderepeatedevictions

      - alert: FreeRideIdleBubblesWhileTasksWait
        expr: >-
          sum by (training_job) (rate(freeride_unharvested_seconds_total{cause="no_task"}[10m]))
            / sum by (training_job) (rate(freeride_bubble_seconds_total[10m])) > 0.5
          and on () max(freeride_queue_length) > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "Most bubbles of {{ $labels.training_job }} have no side task, while side tasks wait."
          runbook: docs/monitoring.md#freerideidlebubbleswhiletaskswait
