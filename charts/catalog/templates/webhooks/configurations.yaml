{{- $service := include "catalog.webhook" . }}
{{- $certificates := .Values.certificates }}
{{- $annotations := deepCopy (.Values.webhook.configurationAnnotations | default dict) }}
{{- if eq $certificates.mode "certManager" }}
{{- $_ := set $annotations "cert-manager.io/inject-ca-from" (printf "%s/%s" .Release.Namespace $service) }}
{{- end }}
{{- $caBundle := "" }}
{{- if eq $certificates.mode "existingSecret" }}
{{- $caBundle = $certificates.existingSecret.caBundle | default "" }}
{{- if not (or (contains "-----BEGIN CERTIFICATE-----" $caBundle) (and $annotations (not $caBundle))) }}
{{- fail "set certificates.existingSecret.caBundle to the CA as PEM, or webhook.configurationAnnotations for an injector" }}
{{- end }}
{{- end }}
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
      caBundle: {{ b64enc . }}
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
