{{- $service := include "catalog.webhook" . }}
{{- $annotations := include "catalog.injection" . | fromYaml }}
{{- $caBundle := include "catalog.caBundle" . }}
{{- range $phase, $webhooks := .Files.Get "files/webhooks.yaml" | fromYaml }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: {{ title $phase }}WebhookConfiguration
metadata:
  name: {{ ternary $service (include "catalog.validating" $) (eq $phase "mutating") }}
  labels: {{- include "catalog.labels" (list $ "webhook") | nindent 4 }}
  {{- with $annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
webhooks:
  {{- range $webhooks }}
  - name: {{ .name }}
    admissionReviewVersions: [v1, v1beta1]
    sideEffects: None
    matchPolicy: Equivalent
    {{- if .advisory }}
    failurePolicy: Ignore
    timeoutSeconds: {{ min 2 $.Values.webhook.timeoutSeconds }}
    {{- else }}
    failurePolicy: Fail
    timeoutSeconds: {{ $.Values.webhook.timeoutSeconds }}
    {{- end }}
    {{- if eq $phase "mutating" }}
    reinvocationPolicy: IfNeeded
    {{- end }}
    clientConfig:
      {{- with $caBundle }}
      caBundle: {{ . }}
      {{- end }}
      service:
        namespace: {{ $.Release.Namespace | quote }}
        name: {{ $service }}
        port: {{ $.Values.webhook.service.port }}
        path: {{ .path }}
    rules:
      - apiGroups: [servicecatalog.k8s.io]
        apiVersions: [v1beta1]
        resources: [{{ .resource }}]
        operations: [{{ join ", " .operations }}]
        scope: "*"
  {{- end }}
{{- end }}
