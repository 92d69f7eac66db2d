{{- define "catalog.webhook.clusterRules" }}
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  verbs: [list]
- apiGroups: [servicecatalog.k8s.io]
  resources: [{{ include "catalog.bothScopes" (list . "serviceclasses" "serviceplans") }}, serviceinstances, servicebindings]
  verbs: [get, list, watch]
- apiGroups: [servicecatalog.k8s.io]
  resources: [servicebrokers]
  verbs: [list]
- apiGroups: [policy.servicecatalog.k8s.io]
  resources: [catalogpolicies]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [namespaces]
  verbs: [get, list, watch]
- apiGroups: [authorization.k8s.io]
  resources: [subjectaccessreviews]
  verbs: [create]
{{- if eq .Values.certificates.mode "managed" }}
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations]
  resourceNames: [{{ include "catalog.webhook" . }}]
  verbs: [get, watch, patch]
- apiGroups: [admissionregistration.k8s.io]
  resources: [validatingwebhookconfigurations]
  resourceNames: [{{ include "catalog.validating" . }}]
  verbs: [get, watch, patch]
{{- if .Values.v2alpha1.enabled }}
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames: [serviceinstances.servicecatalog.k8s.io]
  verbs: [get, watch, patch]
{{- end }}
{{- end }}
{{- end }}

{{- /* The server creates the Secret by server-side apply, which RBAC can limit to one name. */}}
{{- define "catalog.webhook.secretRules" }}
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [{{ include "catalog.webhook" . }}-ca]
  verbs: [get, watch, create, update, patch]
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "catalog.metadata" (list . "webhook" .Values.webhook.serviceAccount) | nindent 2 }}
{{- if .Values.rbacEnable }}
{{- $grant := dict "root" . "component" "webhook" "account" .Values.webhook.serviceAccount }}
{{- include "catalog.grant" (merge (dict "kind" "ClusterRole" "name" "servicecatalog.k8s.io:webhook" "rules" (include "catalog.webhook.clusterRules" .)) $grant) }}
{{- if eq .Values.certificates.mode "managed" }}
{{- include "catalog.grant" (merge (dict "kind" "Role" "name" "servicecatalog.k8s.io:webhook-ca" "rules" (include "catalog.webhook.secretRules" .)) $grant) }}
{{- end }}
{{- end }}
