# For `promtool test rules`. One sample a minute.
rule_files: [../../helm/freeride/files/alerts.yaml]
tests:
  - name: only a lasting slowdown over the stage's own budget fires
    interval: 1m
    input_series:
      - {series: 'freeride_slowdown_ratio{training_job="a/slow", stage="0"}', values: 0.03x30}
      - {series: 'freeride_slowdown_budget_ratio{training_job="a/slow", stage="0"}', values: 0.01x30}
      - {series: 'freeride_slowdown_ratio{training_job="a/late", stage="1"}', values: 0x30}
      - {series: 'freeride_time_increase_ratio{training_job="a/late", stage="1"}', values: 0.02x30}
      - {series: 'freeride_slowdown_budget_ratio{training_job="a/late", stage="1"}', values: 0.01x30}
      - {series: 'freeride_slowdown_ratio{training_job="a/lenient", stage="0"}', values: 0.03x30}
      - {series: 'freeride_slowdown_budget_ratio{training_job="a/lenient", stage="0"}', values: 0.05x30}
      - {series: 'freeride_slowdown_ratio{training_job="a/blip", stage="0"}', values: 0x12 0.03x16}
      - {series: 'freeride_slowdown_budget_ratio{training_job="a/blip", stage="0"}', values: 0.01x30}
    alert_rule_test:
      - {alertname: FreeRideSlowdownOverBudget, eval_time: 10m}
      - alertname: FreeRideSlowdownOverBudget
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, training_job: a/slow, stage: "0"}
            exp_annotations:
              summary: Stage 0 of a/slow is slowed by 3%, which is over its budget.
              runbook: docs/monitoring.md#freerideslowdownoverbudget
          - exp_labels: {severity: warning, training_job: a/late, stage: "1"}
            exp_annotations:
              summary: Stage 1 of a/late is slowed by 2%, which is over its budget.
              runbook: docs/monitoring.md#freerideslowdownoverbudget

  - name: a sidecar that stays down fires, and one that restarts does not
    interval: 1m
    input_series:
      - {series: 'up{job="freeride-sidecar", node="down"}', values: 1x4 0x10}
      - {series: 'up{job="freeride-sidecar", node="restarted"}', values: 1x4 0x2 1x8}
      - {series: 'up{job="another", node="restarted"}', values: 0x15}
    alert_rule_test:
      - {alertname: FreeRideSidecarDown, eval_time: 7m}
      - alertname: FreeRideSidecarDown
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, node: down}
            exp_annotations:
              summary: The sidecar of node down does not answer.
              runbook: docs/monitoring.md#freeridesidecardown

  - name: the operator is down only when none of its pods answers
    interval: 1m
    input_series:
      - {series: 'up{job="freeride-operator", pod="old"}', values: 0x20}
      - {series: 'up{job="freeride-operator", pod="new"}', values: 1x10 0x10}
    alert_rule_test:
      - {alertname: FreeRideOperatorDown, eval_time: 10m}
      - alertname: FreeRideOperatorDown
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No operator answers, so no job starts or restarts and no side task is placed.
              runbook: docs/monitoring.md#freerideoperatordown

  - name: evictions fire when they repeat, unless somebody asked for them
    interval: 1m
    input_series:
      - {series: 'freeride_evictions_total{node="a", reason="PauseTimeout"}', values: 0+1x20 20x60}
      - {series: 'freeride_evictions_total{node="a", reason="Deleted"}', values: 0+1x80}
      - {series: 'freeride_evictions_total{node="b", reason="QuotaExceeded"}', values: 0x5 2x75}
    alert_rule_test:
      - alertname: FreeRideRepeatedEvictions
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, reason: PauseTimeout}
            exp_annotations:
              summary: Node a keeps evicting side tasks for PauseTimeout.
              runbook: docs/monitoring.md#freeriderepeatedevictions
      - {alertname: FreeRideRepeatedEvictions, eval_time: 60m}

  - name: idle bubbles fire only while side tasks wait
    interval: 1m
    input_series:
      - {series: 'freeride_bubble_seconds_total{training_job="a/idle"}', values: 0+20x90}
      - {series: 'freeride_unharvested_seconds_total{training_job="a/idle", cause="no_task"}', values: 0+20x90}
      - {series: 'freeride_bubble_seconds_total{training_job="a/short"}', values: 0+20x90}
      - {series: 'freeride_unharvested_seconds_total{training_job="a/short", cause="no_task"}', values: 0+2x90}
      - {series: 'freeride_unharvested_seconds_total{training_job="a/short", cause="too_short"}', values: 0+18x90}
      - {series: freeride_queue_length, values: 0x45 2x45}
    alert_rule_test:
      - {alertname: FreeRideIdleBubblesWhileTasksWait, eval_time: 45m}
      - alertname: FreeRideIdleBubblesWhileTasksWait
        eval_time: 80m
        exp_alerts:
          - exp_labels: {severity: info, training_job: a/idle}
            exp_annotations:
              summary: Most bubbles of a/idle have no side task, while side tasks wait.
              runbook: docs/monitoring.md#freerideidlebubbleswhiletaskswait
