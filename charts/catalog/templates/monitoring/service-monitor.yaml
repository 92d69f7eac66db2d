{{- $monitor := .Values.monitoring.serviceMonitor }}
{{- if $monitor.enabled }}
{{- $name := print (include "catalog.fullname" .) "-metrics" }}
apiVersion: v1
kind: Service
metadata: {{- include "catalog.metadata" (list . "metrics" $name) | nindent 2 }}
spec:
  clusterIP: None
  # A pod that is not ready is the one to watch.
  publishNotReadyAddresses: true
  selector:
    app: {{ include "catalog.webhook" . }}
  ports:
    - name: metrics
      port: {{ .Values.webhook.metricsPort }}
      targetPort: {{ .Values.webhook.metricsPort }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "catalog.metadata" (list . "metrics" $name $monitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels:
      app: {{ $name }}
  endpoints:
    - port: metrics
      interval: {{ $monitor.interval }}
{{- if .Values.controllerManager.enabled }}
{{- $controller := include "catalog.controller" . }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "catalog.metadata" (list . "metrics" $controller $monitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels:
      app: {{ $controller }}
  endpoints:
    - port: secure
      interval: {{ $monitor.interval }}
      scheme: https
      # Its certificate is self-signed.
      tlsConfig:
        insecureSkipVerify: true
{{- end }}
{{- end }}
