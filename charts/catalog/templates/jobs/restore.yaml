{{- /* Not a part of the release: a restore must run once, and not with each upgrade. */ -}}
{{- define "catalog.restore.ownRules" }}
- apiGroups: [""]
  resources: [configmaps]
  verbs: [delete]
{{- end }}

{{- with .Values.backup.restoreArgs }}
{{- if or $.Release.IsUpgrade (lookup "v1" "Namespace" "" "kube-system") }}
{{- fail "backup.restoreArgs is only for helm template; see docs/backup.md" }}
{{- end }}
{{- if not $.Values.backup.volume }}
{{- fail "backup.restoreArgs needs backup.volume" }}
{{- end }}
{{- $args := concat (list "migration" "--action=restore") (include "catalog.controllerFlags" $ | fromYamlArray) . }}
{{- $job := dict "root" $ "component" "recovery" "volume" $.Values.backup.volume "args" $args }}
{{ include "catalog.jobAccount" (merge (dict "rules" (include "catalog.migration.rules" $) "ownRules" (include "catalog.restore.ownRules" $)) $job) }}
---
apiVersion: batch/v1
kind: Job
metadata: {{- include "catalog.metadata" (list $ "recovery" (print (include "catalog.fullname" $) "-recovery")) | nindent 2 }}
spec: {{- include "catalog.jobSpec" $job | nindent 2 }}
{{- end }}
