{{- /* What values.schema.json cannot say in plain words, or not without repeating a password. All are told at once. */ -}}
{{- $v := .Values -}}
{{- $said := list -}}

{{- if not $v.host -}}
  {{- $said = append $said "host is not set. It needs the name that people type, such as turnwell.example.com." -}}
{{- end -}}

{{- $ways := list $v.tls.secretName $v.tls.certificate $v.tls.clusterIssuer $v.tls.external | compact | len -}}
{{- if and $v.ingress.enabled (ne $ways 1) -}}
  {{- $said = append $said "TLS needs exactly one of tls.secretName, tls.certificate, tls.clusterIssuer and tls.external." -}}
{{- end -}}
{{- if and (or $v.tls.certificate $v.tls.key) (not (and (contains "BEGIN CERTIFICATE" $v.tls.certificate) (contains "PRIVATE KEY" $v.tls.key))) -}}
  {{- $said = append $said "tls.certificate and tls.key both need PEM text. Give them with --set-file." -}}
{{- end -}}
{{- if and $v.tls.workspaceSecretName (not $v.tls.secretName) -}}
  {{- $said = append $said "tls.workspaceSecretName goes only with tls.secretName." -}}
{{- end -}}

{{- if eq $v.ingress.exposure "internal" -}}
  {{- if and $v.ingress.enabled (not $v.ingress.className) -}}
    {{- $said = append $said "An internal ingress needs ingress.className, since a cluster's default class is usually public." -}}
  {{- end -}}
  {{- if not (include "turnwell.trustedProxies" .) -}}
    {{- $said = append $said "An internal ingress needs trustedProxies or ingress.controllerNamespace, so that the portal can tell its callers from the controller." -}}
  {{- end -}}
{{- end -}}
{{- if and $v.ingress.controllerLabels (not $v.ingress.controllerNamespace) -}}
  {{- $said = append $said "ingress.controllerLabels goes only with ingress.controllerNamespace." -}}
{{- end -}}
{{- range $v.trustedProxies -}}
  {{- if hasSuffix "/0" . -}}
    {{- $said = append $said (printf "trustedProxies has %s, which lets every caller choose their own address. Name the ingress controller's ranges." .) -}}
  {{- end -}}
{{- end -}}

{{- with $v.bucket -}}
  {{- $parts := list .name .endpoint .region .prefix .accessKeyId .secretAccessKey | compact -}}
  {{- if and .existingSecret $parts -}}
    {{- $said = append $said "bucket.existingSecret takes the place of the bucket's other values. Leave those out." -}}
  {{- else if and $parts (not (and .name .accessKeyId .secretAccessKey (or .endpoint .region))) -}}
    {{- $said = append $said "A bucket needs bucket.name, bucket.accessKeyId, bucket.secretAccessKey, and bucket.endpoint or bucket.region." -}}
  {{- else if not (or .name .existingSecret (include "turnwell.hasVolume" $)) -}}
    {{- $said = append $said "Logs, code and checkpoints have no place. Set bucket.name and its keys, bucket.existingSecret, volume.size or volume.existingClaim." -}}
  {{- end -}}
{{- end -}}
{{- if and $v.volume.existingClaim $v.volume.size -}}
  {{- $said = append $said "Set volume.existingClaim or volume.size, not both." -}}
{{- end -}}

{{- range $part, $schemes := dict "postgres" "postgres|postgresql" "redis" "redis|rediss" "smtp" "smtp|smtps" "proxy" "http" -}}
  {{- $given := get $v $part -}}
  {{- if and $given.url $given.existingSecret -}}
    {{- $said = append $said (printf "Set %s.url or %s.existingSecret, not both." $part $part) -}}
  {{- else if and $given.url (not (regexMatch (printf "^(%s)://\\S+$" $schemes) $given.url)) -}}
    {{- $said = append $said (printf "%s.url needs an address that starts with %s://." $part (replace "|" ":// or " $schemes)) -}}
  {{- end -}}
{{- end -}}
{{- if and $v.postgres.verifyTls (not (include "turnwell.isGiven" $v.postgres)) -}}
  {{- $said = append $said "postgres.verifyTls needs postgres.url or postgres.existingSecret. The trial's PostgreSQL has no TLS." -}}
{{- end -}}
{{- if and (include "turnwell.isGiven" $v.smtp) (not $v.smtp.from) -}}
  {{- $said = append $said "A mail server needs smtp.from, such as Turnwell <turnwell@example.com>." -}}
{{- end -}}

{{- with $v.privateCA.certificates -}}
  {{- if $v.privateCA.existingConfigMap -}}
    {{- $said = append $said "Set privateCA.certificates or privateCA.existingConfigMap, not both." -}}
  {{- else if or (not (contains "BEGIN CERTIFICATE" .)) (contains "PRIVATE KEY" .) -}}
    {{- $said = append $said "privateCA.certificates needs PEM certificates, and no key. Give them with --set-file." -}}
  {{- end -}}
{{- end -}}

{{- range $own := include "turnwell.settings" . | fromYamlArray -}}
  {{- range $v.extraEnv -}}
    {{- if eq .name $own.name -}}
      {{- $said = append $said (printf "extraEnv has %s, which the chart sets. Use its own value for that." .name) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}

{{- range $kind, $value := dict "PodMonitor" "podMonitor" "PrometheusRule" "rules" -}}
  {{- if and (get $v.monitoring $value) (not ($.Capabilities.APIVersions.Has "monitoring.coreos.com/v1")) -}}
    {{- $said = append $said (printf "monitoring.%s needs the Prometheus Operator, and the cluster knows no %s. With helm template, add --api-versions monitoring.coreos.com/v1." $value $kind) -}}
  {{- end -}}
{{- end -}}

{{- if $said -}}
  {{- fail (printf "\n- %s" (join "\n- " $said)) -}}
{{- end -}}
