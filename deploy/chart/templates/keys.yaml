{{- if not .Values.keys.existingSecret }}
{{- $name := include "turnwell.keysSecret" . }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace $name).data }}
{{- if and (not $kept) (lookup "apps/v1" "Deployment" .Release.Namespace (printf "%s-web" (include "turnwell.name" .))) }}
{{- fail (printf "\n- The Secret %s is not there, and new keys would not open what the portal has stored. Restore it, or name yours in keys.existingSecret." $name) }}
{{- end }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "turnwell.metadata" (list . "keys") | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
# A tool that renders the chart without asking the cluster makes new keys each time. This makes the API server refuse them.
immutable: true
data:
  {{- $kept | default (dict
    "secret-key" (randAlphaNum 64 | b64enc)
    "postgres-password" (randAlphaNum 32 | b64enc)
    "redis-password" (randAlphaNum 32 | b64enc)
  ) | toYaml | nindent 2 }}
{{- end }}
