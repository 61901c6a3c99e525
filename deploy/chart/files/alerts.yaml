# Grouped by namespace, so that one Prometheus can watch several portals, and a change of leader resets no alert.
groups:
  - name: turnwell-processes
    rules:
      - alert: TurnwellAbsent
        expr: absent(turnwell_process_info)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No Turnwell process is being scraped.
          description: See that the processes run with --monitor-port, and that Prometheus can reach that port.
      - alert: TurnwellWebDown
        expr: max by (namespace) (turnwell_database_up) == 1 unless max by (namespace) (turnwell_ready{process="web"}) == 1
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: No web process is ready, so nobody can submit work. Running work goes on.
          description: Read /readyz and the log of a web process. It names a setting that it refuses.
      - alert: TurnwellWorkersDown
        expr: max by (namespace) (turnwell_database_up) == 1 unless max by (namespace) (turnwell_ready{process="worker"}) == 1
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: No worker is ready, so nothing starts or is recorded as ended.
          description: Read /readyz of a worker. If it cannot reach the broker, bring Redis back; an empty one will do.
      - alert: TurnwellSweepDown
        expr: max by (namespace) (turnwell_database_up) == 1 unless max by (namespace) (turnwell_sweep_leader) == 1
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: Nobody runs the sweep, so deadlines, notifications and the site's other alerts have stopped.
          description: Start `turnwell sweep`. If one runs, see that no pooler in transaction mode is in front of PostgreSQL.
      - alert: TurnwellDatabaseUnreachable
        expr: min by (namespace) (turnwell_database_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A process cannot reach PostgreSQL.
          description: Check the server, its disk and its max_connections. The processes carry on by themselves once it answers.
      - alert: TurnwellProcessStuck
        expr: turnwell_live == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.process }} at {{ $labels.instance }} makes no progress, and has not been restarted."
          description: Its /livez says which part is stuck. Restart it, and give it a liveness probe on that path.
      - alert: TurnwellChoreLate
        expr: >-
          min by (namespace, chore) (time() - turnwell_chore_success_timestamp_seconds - 3 * turnwell_chore_interval_seconds) > 300
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The periodic task {{ $labels.chore }} has not succeeded for a while."
          description: Look for its name in the log of the sweep that leads, and run `turnwell doctor`.
      - alert: TurnwellRequestsFailing
        expr: >-
          sum by (namespace) (rate(turnwell_requests_total{status=~"5.."}[10m]))
          / sum by (namespace) (rate(turnwell_requests_total[10m])) > 0.05
          and sum by (namespace) (increase(turnwell_requests_total{status=~"5.."}[10m])) > 5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests end in a server error."
          description: The dashboard has the routes. A 503 means that the database or a cluster is away; a 500 has a traceback in the log.
      - alert: TurnwellTasksFailing
        expr: sum by (namespace, task) (increase(turnwell_task_failures_total[10m])) > 10
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The task {{ $labels.task }} keeps failing."
          description: A worker's log has the error and the workload. The sweep tries again; cancel a workload that always fails it.
      - alert: TurnwellBrokerBacklog
        expr: max by (namespace) (min_over_time(turnwell_broker_messages[5m])) > 1000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} messages wait for a worker."
          description: Add workers, or give them more CPU. If tasks have become slow, look at PostgreSQL and the API server first.
      - alert: TurnwellMemoryHigh
        expr: process_resident_memory_bytes > 750 * 2^20 and on (job, instance) turnwell_process_info
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The process at {{ $labels.instance }} holds {{ $value | humanize1024 }}B of memory."
          description: Restart it, which loses nothing. If it grows again at once, raise its memory limit.

  - name: turnwell-site
    rules:
      - alert: TurnwellClusterUnreachable
        expr: max by (namespace, cluster_name) (turnwell_cluster_up) == 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "Nothing can start in cluster {{ $labels.cluster_name }}."
          description: See that a watcher runs. Then run `turnwell doctor`, which tries the API server and the portal's permissions.
      - alert: TurnwellLaunchesStalled
        expr: max by (namespace, pool) (turnwell_unlaunched_oldest_seconds) > 300
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Work in pool {{ $labels.pool }} was admitted {{ $value | humanizeDuration }} ago, and has no Job."
          description: "`turnwell list --state starting` has each one's reason. Without one, look at the workers."
      - alert: TurnwellNodesNotReady
        expr: max by (namespace, pool) (turnwell_nodes{condition="not_ready"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Pool {{ $labels.pool }} has nodes that are not ready: {{ $value }}."
          description: "`turnwell nodes` names them. Mend them, or take them out of the cluster."
      - alert: TurnwellPoolShort
        expr: max by (namespace, pool) (turnwell_pool_short) == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Pool {{ $labels.pool }} is too small for its guarantees, so all of them are scaled down."
          description: Bring nodes back, or lower the guarantees.
      - alert: TurnwellGuaranteeUnkept
        expr: max by (namespace, pool, cause) (turnwell_guarantees_unkept) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Guarantees that pool {{ $labels.pool }} is not keeping: {{ $value }}. Cause: {{ $labels.cause }}."
          description: "`turnwell attention` names the projects, and explains the cause."
      - alert: TurnwellLongWait
        expr: max by (namespace, pool) (turnwell_queue_oldest_seconds) > 86400
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "Work has waited {{ $value | humanizeDuration }} in pool {{ $labels.pool }}."
          description: "`turnwell list --state queued` says what each one waits for."
      - alert: TurnwellApprovalsWaiting
        expr: max by (namespace) (turnwell_approval_oldest_seconds) > 86400
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "A request has awaited approval for {{ $value | humanizeDuration }}."
          description: "`turnwell list --state awaiting_approval` lists them. See that each project has somebody who may decide."
      - alert: TurnwellWebhooksLate
        expr: max by (namespace) (turnwell_webhook_overdue_seconds) > 900
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Deliveries to receivers that answer are {{ $value | humanizeDuration }} late."
          description: The Webhooks page has each one's deliveries and their times. A slow receiver should ask for fewer events.
      - alert: TurnwellWebhooksFailing
        expr: max by (namespace) (turnwell_webhooks_failing) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "Webhooks whose receiver fails: {{ $value }}. Their deliveries are given up after 3 days."
          description: The Webhooks page has each one's error. Mend the receiver, or turn the webhook off.
