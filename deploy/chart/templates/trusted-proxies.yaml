{{- with .Values.ingress.controllerNamespace }}
# This Service's name resolves to the ingress controller's pods, and to no others.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "turnwell.controllerService" $ }}
  namespace: {{ quote . }}
  labels:
    {{- include "turnwell.labels" (list $ "proxies") | nindent 4 }}
spec:
  clusterIP: None
  ipFamilyPolicy: PreferDualStack
  # So that a pod is known before its first request, and until its last.
  publishNotReadyAddresses: true
  selector: {{ $.Values.ingress.controllerLabels | default (dict "app.kubernetes.io/name" "ingress-nginx") | toJson }}
{{- end }}
