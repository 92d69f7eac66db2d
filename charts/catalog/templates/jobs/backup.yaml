{{- define "catalog.backup.rules" }}
- apiGroups: [servicecatalog.k8s.io]
  resources: ["*"]
  verbs: [list]
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  verbs: [list]
- apiGroups: [policy.servicecatalog.k8s.io]
  resources: [catalogpolicies]
  verbs: [list]
- apiGroups: [""]
  resources: [namespaces]
  verbs: [list]
{{- end }}

{{- define "catalog.backup.ownRules" }}
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [{{ include "catalog.clusterIdConfigMap" . }}]
  verbs: [get]
{{- end }}

{{- $backup := .Values.backup }}
{{- if $backup.enabled }}
{{- if not $backup.volume }}
{{- fail "backup.enabled needs backup.volume, such as persistentVolumeClaim: {claimName: catalog-backups}" }}
{{- end }}
{{- $args := list "migration" "--action=backup" "--storage-path=/data" (printf "--keep=%d" (int $backup.keep)) (print "--service-catalog-namespace=" .Release.Namespace) }}
{{- $args = concat $args (include "catalog.clusterIdFlags" . | splitList "\n" | compact) }}
{{- $job := dict "root" . "component" "backups" "volume" $backup.volume "args" $args }}
{{ include "catalog.jobAccount" (merge (dict "rules" (include "catalog.backup.rules" .) "ownRules" (include "catalog.backup.ownRules" .)) $job) }}
---
apiVersion: batch/v1
kind: CronJob
metadata: {{- include "catalog.metadata" (list . "backups" (include "catalog.backups" .)) | nindent 2 }}
spec:
  schedule: {{ $backup.schedule | quote }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      {{- /* A pod that never starts would keep every later backup from running. */}}
      activeDeadlineSeconds: 3600
      {{- include "catalog.jobSpec" $job | nindent 6 }}
{{- end }}
