{{- define "catalog.cleanup.rules" }}
- apiGroups: [servicecatalog.k8s.io]
  resources: ["*"]
  verbs: [get, list, patch]
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames:
    {{- range $path, $_ := .Files.Glob "files/crds/*.yaml" }}
    - {{ ($.Files.Get $path | fromYaml).metadata.name }}
    {{- end }}
  verbs: [get, delete]
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
  resourceNames: [{{ include "catalog.webhook" . }}, {{ include "catalog.validating" . }}]
  verbs: [delete]
- apiGroups: [apps]
  resources: [deployments]
  resourceNames: [{{ include "catalog.controller" . }}]
  verbs: [get, patch]
- apiGroups: [""]
  resources: [pods]
  verbs: [list]
{{- end }}

{{- if .Values.cleanup.enabled }}
{{- $job := dict "root" . "component" "cleanup" "name" "cleanup" "hook" "pre-delete" }}
{{- $configurations := printf "--webhook-configurations=%s %s" (include "catalog.webhook" .) (include "catalog.validating" .) }}
{{- $args := concat (list "cleaner" $configurations) (include "catalog.controllerFlags" . | fromYamlArray) (ternary (list "--abandon-services") list .Values.cleanup.abandonServices) }}
{{ include "catalog.jobAccount" (merge (dict "rules" (include "catalog.cleanup.rules" .)) $job) }}
---
{{ include "catalog.job" (merge (dict "args" $args) $job) }}
{{- end }}
