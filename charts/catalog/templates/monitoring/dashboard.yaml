{{- $dashboard := .Values.monitoring.dashboard }}
{{- if $dashboard.enabled }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "catalog.metadata" (list . "metrics" (print (include "catalog.webhook" .) "-dashboard") $dashboard.labels) | nindent 2 }}
data:
  service-catalog.json: {{ .Files.Get "files/dashboard.json" | fromJson | toJson | quote }}
{{- end }}
