{{- $name := include "catalog.webhook" . }}
apiVersion: v1
kind: Service
metadata: {{- include "catalog.metadata" (list . "webhook" $name) | nindent 2 }}
spec: {{- include "catalog.service" (list .Values.webhook.service $name .Values.webhook.service.port .Values.webhook.port) | nindent 2 }}
