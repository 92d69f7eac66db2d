{{- /* `helm test`. Its one write is a dry run. The account is no hook, since Helm asks for the log of each. */ -}}
{{- define "catalog.test.rules" }}
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  verbs: [list]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [service-catalog-controller-manager]
  verbs: [list]
{{- end }}

{{- define "catalog.test.ownRules" }}
- apiGroups: [servicecatalog.k8s.io]
  resources: [servicebindings]
  verbs: [create]
{{- end }}

{{- $parts := ternary "crds,webhooks,controller" "crds,webhooks" .Values.controllerManager.enabled }}
{{- $args := list "status" (print "--only=" $parts) "--strict" "--wait=90s" (print "--namespace=" .Release.Namespace) }}
{{- $job := dict "root" . "component" "test" "args" $args }}
{{ include "catalog.jobAccount" (merge (dict "rules" (include "catalog.test.rules" .) "ownRules" (include "catalog.test.ownRules" .)) $job) }}
---
apiVersion: v1
kind: Pod
metadata:
  name: {{ include "catalog.fullname" . }}-test
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "catalog.podLabels" (list . "test") | nindent 4 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
spec: {{- include "catalog.jobPod" $job | nindent 2 }}
