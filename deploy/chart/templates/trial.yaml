{{- /* One PostgreSQL and one Redis, with no second copy and no backup. */ -}}
{{- $name := include "turnwell.name" . }}
{{- $keys := include "turnwell.keysSecret" . }}
{{- range $part, $port := dict "postgres" 5432 "redis" 6379 }}
{{- if not (include "turnwell.isGiven" (get $.Values $part)) }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "turnwell.metadata" (list $ $part) | nindent 2 }}
spec:
  selector:
    {{- include "turnwell.selector" (list $ $part) | nindent 4 }}
  ports:
    - {name: {{ $part }}, port: {{ $port }}}
{{- end }}
{{- end }}

{{- if not (include "turnwell.isGiven" .Values.postgres) }}
{{- $it := list . "postgres" }}
{{- $trial := .Values.postgres.trial }}
{{- /* 24 for each process. One more of each runs during an upgrade, and one for a command. */}}
{{- $connections := add .Values.web.replicas .Values.worker.replicas .Values.watcher.replicas .Values.sweep.replicas 5 | mul 24 }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "turnwell.metadata" $it | nindent 2 }}
spec:
  serviceName: {{ $name }}-postgres
  selector:
    matchLabels:
      {{- include "turnwell.selector" $it | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "turnwell.podLabels" $it | nindent 8 }}
      annotations: {{ toJson .Values.pods.annotations }}
    spec:
      {{- include "turnwell.pod" (list . 999) | nindent 6 }}
      automountServiceAccountToken: false
      containers:
        - name: postgres
          {{- include "turnwell.container" (list . "postgres" $trial.resources) | nindent 10 }}
          args: [postgres, -c, max_connections={{ max 400 $connections }}]
          env:
            - {name: POSTGRES_USER, value: turnwell}
            - {name: POSTGRES_PASSWORD, valueFrom: {secretKeyRef: {name: {{ quote $keys }}, key: postgres-password}}}
            - {name: PGDATA, value: /var/lib/postgresql/data/cluster}
          ports:
            - {name: postgres, containerPort: 5432}
          # Probe over TCP, because the temporary server that initialises a new database answers on the socket too.
          readinessProbe:
            exec: {command: [pg_isready, --host, 127.0.0.1, --username, turnwell]}
            periodSeconds: 5
            timeoutSeconds: 5
          volumeMounts:
            - {name: data, mountPath: /var/lib/postgresql/data}
            - {name: run, mountPath: /var/run/postgresql}
            - {name: tmp, mountPath: /tmp}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - {name: run, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        - {name: shm, emptyDir: {medium: Memory}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: {{ quote $trial.size }}}}
        {{- with $trial.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
{{- end }}

{{- if not (include "turnwell.isGiven" .Values.redis) }}
{{- $it := list . "redis" }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "turnwell.metadata" $it | nindent 2 }}
spec:
  # With two Redis pods at once, workers would listen to one while messages go to the other.
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "turnwell.selector" $it | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "turnwell.podLabels" $it | nindent 8 }}
      annotations: {{ toJson .Values.pods.annotations }}
    spec:
      {{- include "turnwell.pod" (list . 999) | nindent 6 }}
      automountServiceAccountToken: false
      containers:
        - name: redis
          {{- include "turnwell.container" (list . "redis" .Values.redis.trial.resources) | nindent 10 }}
          command: [redis-server]
          args: [--port, "6379", --save, "", --requirepass, $(REDISCLI_AUTH)]
          env:
            - {name: REDISCLI_AUTH, valueFrom: {secretKeyRef: {name: {{ quote $keys }}, key: redis-password}}}
          ports:
            - {name: redis, containerPort: 6379}
          readinessProbe:
            exec: {command: [redis-cli, -e, -p, "6379", ping]}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            tcpSocket: {port: redis}
            periodSeconds: 15
{{- end }}
