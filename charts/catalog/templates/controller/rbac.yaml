{{- define "catalog.controller.clusterRules" }}
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  verbs: [list]
- apiGroups: [""]
  resources: [namespaces]
  verbs: [get, list, watch]
- apiGroups: [policy.servicecatalog.k8s.io]
  resources: [catalogpolicies]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [secrets]
  verbs: [get, create, update, delete]
- apiGroups: [""]
  resources: [events]
  verbs: [create, update, patch]
- apiGroups: [servicecatalog.k8s.io]
  resources: [{{ include "catalog.bothScopes" (list . "serviceclasses" "serviceplans") }}]
  verbs: [get, list, watch, create, update, patch, delete]
- apiGroups: [servicecatalog.k8s.io]
  resources: [{{ include "catalog.bothScopes" (list . "servicebrokers") }}, serviceinstances]
  verbs: [get, list, watch, update]
- apiGroups: [servicecatalog.k8s.io]
  resources: [servicebindings]
  verbs: [get, list, watch, update, delete]
- apiGroups: [servicecatalog.k8s.io]
  resources: [{{ include "catalog.bothScopes" (list . "servicebrokers/status" "serviceclasses/status" "serviceplans/status") }}, serviceinstances/status, servicebindings/status, servicebindings/finalizers]
  verbs: [update]
{{- end }}

{{- define "catalog.controller.clusterInfoRules" }}
- apiGroups: [""]
  resources: [configmaps]
  verbs: [create]
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [{{ include "catalog.clusterIdConfigMap" . }}]
  verbs: [get, list, watch, update]
{{- if .Values.backup.enabled }}
- apiGroups: [batch]
  resources: [cronjobs]
  resourceNames: [{{ include "catalog.backups" . }}]
  verbs: [get]
{{- end }}
{{- end }}

{{- define "catalog.controller.leaseRules" }}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [service-catalog-controller-manager]
  verbs: [get, update]
{{- end }}

{{- if .Values.controllerManager.enabled }}
{{- $account := .Values.controllerManager.serviceAccount }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "catalog.metadata" (list . "controller-manager" $account) | nindent 2 }}
{{- if .Values.rbacEnable }}
{{- $grant := dict "root" . "component" "controller-manager" "account" $account }}
{{- include "catalog.grant" (merge (dict "kind" "ClusterRole" "name" "servicecatalog.k8s.io:controller-manager" "rules" (include "catalog.controller.clusterRules" .)) $grant) }}
{{- include "catalog.grant" (merge (dict "kind" "Role" "name" "servicecatalog.k8s.io:cluster-info-configmap" "binding" "service-catalog-controller-manager-cluster-info" "rules" (include "catalog.controller.clusterInfoRules" .)) $grant) }}
{{- include "catalog.grant" (merge (dict "kind" "Role" "name" "servicecatalog.k8s.io:leader-locking-controller-manager" "binding" "service-catalog-controller-manager-leader-election" "rules" (include "catalog.controller.leaseRules" .)) $grant) }}
{{- end }}
{{- end }}
