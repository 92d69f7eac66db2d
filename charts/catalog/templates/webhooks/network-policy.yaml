{{- $policy := .Values.networkPolicy }}
{{- if $policy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "catalog.metadata" (list . "webhook" (include "catalog.webhook" .)) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      app: {{ include "catalog.webhook" . }}
  policyTypes: [Ingress, Egress]
  ingress:
    {{- range $port, $peers := dict "port" $policy.webhookFrom "metricsPort" $policy.metricsFrom "healthPort" list }}
    - ports:
        - port: {{ get $.Values.webhook $port }}
          protocol: TCP
      {{- with $peers }}
      from: {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- end }}
  egress: {{- toYaml $policy.egress | nindent 4 }}
{{- end }}
