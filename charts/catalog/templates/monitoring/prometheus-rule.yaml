{{- $rule := .Values.monitoring.prometheusRule }}
{{- if $rule.enabled }}
{{- $job := print (include "catalog.fullname" .) "-metrics" }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "catalog.metadata" (list . "metrics" (include "catalog.webhook" .) $rule.labels) | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | replace "job=\"catalog-catalog-metrics\"" (printf "job=%q" $job) | trim | nindent 2 }}
{{- end }}
