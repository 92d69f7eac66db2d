{{- define "catalog.migration.rules" }}
- apiGroups: [servicecatalog.k8s.io]
  resources: ["*"]
  verbs: [get, list, create, update, patch, delete]
- apiGroups: [migration.servicecatalog.k8s.io]
  resources: [restores]
  verbs: [create]
{{- /* Kubernetes can demand `delete` of whoever changes an object's owners. */}}
- apiGroups: [""]
  resources: [secrets]
  verbs: [get, patch, delete]
- apiGroups: [""]
  resources: [configmaps]
  verbs: [get, create, patch]
- apiGroups: [policy.servicecatalog.k8s.io]
  resources: [catalogpolicies]
  verbs: [get, list, create]
- apiGroups: [""]
  resources: [namespaces]
  verbs: [get, list, patch]
- apiGroups: [""]
  resources: [pods]
  verbs: [get, list]
- apiGroups: [apps]
  resources: [deployments]
  verbs: [get, patch]
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  verbs: [get, list]
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames: [serviceinstances.servicecatalog.k8s.io]
  verbs: [patch]
- apiGroups: [apiregistration.k8s.io]
  resources: [apiservices]
  verbs: [get]
- apiGroups: [admissionregistration.k8s.io]
  resources: [validatingwebhookconfigurations]
  resourceNames: [service-catalog-migration-blocker]
  verbs: [get, create, patch, delete]
{{- with .Values.migration.extraRules }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{- $migration := .Values.migration }}
{{- if $migration.enabled }}
{{- if not .Values.controllerManager.enabled }}
{{- fail "migration.enabled needs controllerManager.enabled, since the Jobs must stop and start the controller" }}
{{- end }}
{{- $fullname := include "catalog.fullname" . }}
{{- /* Helm replaces a hook that exists, so a claim with a fixed name would lose the backup on a second try. */}}
{{- $claim := $migration.existingClaim | default (printf "%s-migration-%d" $fullname .Release.Revision) }}
{{- $job := dict "root" . "component" "migration" "volume" (dict "persistentVolumeClaim" (dict "claimName" $claim)) }}
{{- $flags := append (include "catalog.controllerFlags" . | fromYamlArray) "--storage-path=/data" }}
{{- $backup := concat (list "migration" "--action=backup" (printf "--apiserver-deployment=%s-apiserver" $fullname)) $flags (ternary (list "--delete-source") list $migration.deleteSource) }}
{{- $restore := concat (list "migration" "--action=restore" (printf "--controller-replicas=%d" (int .Values.controllerManager.replicas))) $flags ($migration.restoreArgs | default list) }}
{{ include "catalog.jobAccount" (merge (dict "hook" "pre-upgrade,post-upgrade" "rules" (include "catalog.migration.rules" .)) $job) }}
{{- if not $migration.existingClaim }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "catalog.metadata" (list . "migration" $claim) | nindent 2 }}
  annotations:
    helm.sh/hook: pre-upgrade
    helm.sh/hook-weight: "-1"
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.persistence.storageClass }}
  storageClassName: {{ ternary "" . (eq . "-") | quote }}
  {{- end }}
  resources:
    requests:
      storage: {{ $migration.size }}
{{- end }}
---
{{ include "catalog.job" (merge (dict "name" "backup" "hook" "pre-upgrade" "args" $backup) $job) }}
---
{{ include "catalog.job" (merge (dict "name" "restore" "hook" "post-upgrade" "args" $restore) $job) }}
{{- end }}
