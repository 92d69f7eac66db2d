{{- $rule := .Values.monitoring.prometheusRule }}
{{- if $rule.enabled }}
{{- /* The Go controller has none of the metrics of the other two. */}}
{{- $groups := list "webhook" }}
{{- if include "catalog.runsOurs" . }}
{{- $groups = concat (list "controller") (ternary (list "backup") list .Values.backup.enabled) $groups }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "catalog.metadata" (list . "metrics" (include "catalog.webhook" .) $rule.labels) | nindent 2 }}
spec:
  groups:
    {{- range $groups }}
    {{- $text := $.Files.Get (printf "files/alerts/%s.yaml" .) | replace "job=\"catalog-catalog-" (printf "job=\"%s-" (include "catalog.fullname" $)) }}
    {{- $group := replace "> 26 * 3600" (printf "> %d * 3600" (int $.Values.backup.alertAfterHours)) $text | fromYaml }}
    {{- range $group.rules }}
    {{- $_ := set .annotations "runbook_url" (printf "%s#%s" $rule.runbookUrl (lower .alert)) }}
    {{- end }}
    - name: service-catalog-{{ . }}
      {{- toYaml $group | nindent 6 }}
    {{- end }}
{{- end }}
