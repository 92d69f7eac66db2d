{{- /*
Bindings can overwrite and delete Secrets, so only those who may edit Secrets get them. Nobody gets
a status subresource: that permission marks the controller. Whoever may write a ServiceBroker can
make the controller call any URL.
*/ -}}
{{- if .Values.rbacEnable }}
apiVersion: {{ .Values.rbacApiVersion }}
kind: ClusterRole
metadata:
  name: servicecatalog.k8s.io:view
  labels:
    {{- include "catalog.labels" (list . "user-roles") | nindent 4 }}
    {{- if .Values.userRoles.aggregate }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
    {{- end }}
rules:
  - apiGroups: [servicecatalog.k8s.io]
    resources: [serviceinstances, servicebindings, servicebrokers, serviceclasses, serviceplans, clusterserviceclasses, clusterserviceplans]
    verbs: [get, list, watch]
---
apiVersion: {{ .Values.rbacApiVersion }}
kind: ClusterRole
metadata:
  name: servicecatalog.k8s.io:edit
  labels:
    {{- include "catalog.labels" (list . "user-roles") | nindent 4 }}
    {{- if .Values.userRoles.aggregate }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
    {{- end }}
rules:
  - apiGroups: [servicecatalog.k8s.io]
    resources: [serviceinstances, servicebindings{{ if .Values.userRoles.editBrokers }}, servicebrokers{{ end }}]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
---
# A controller of servicebinding.io gathers its permissions by this label.
apiVersion: {{ .Values.rbacApiVersion }}
kind: ClusterRole
metadata:
  name: servicecatalog.k8s.io:provisioned-services
  labels:
    {{- include "catalog.labels" (list . "user-roles") | nindent 4 }}
    servicebinding.io/controller: "true"
rules:
  - apiGroups: [servicecatalog.k8s.io]
    resources: [servicebindings]
    verbs: [get, list, watch]
---
# Bound to nobody. Whoever has it can take over any service whose ID they know.
apiVersion: {{ .Values.rbacApiVersion }}
kind: ClusterRole
metadata:
  name: servicecatalog.k8s.io:choose-external-id
  labels: {{- include "catalog.labels" (list . "user-roles") | nindent 4 }}
rules:
  - apiGroups: [migration.servicecatalog.k8s.io]
    resources: [externalids]
    verbs: [create]
---
# Bound to nobody. Whoever has it can leave services running at brokers, outside any quota.
apiVersion: {{ .Values.rbacApiVersion }}
kind: ClusterRole
metadata:
  name: servicecatalog.k8s.io:abandon-services
  labels: {{- include "catalog.labels" (list . "user-roles") | nindent 4 }}
rules:
  - apiGroups: [migration.servicecatalog.k8s.io]
    resources: [abandonedservices]
    verbs: [delete]
{{- with .Values.userRoles.catalogReaders }}
---
apiVersion: {{ $.Values.rbacApiVersion }}
kind: ClusterRole
metadata:
  name: servicecatalog.k8s.io:catalog-reader
  labels: {{- include "catalog.labels" (list $ "user-roles") | nindent 4 }}
rules:
  - apiGroups: [servicecatalog.k8s.io]
    resources: [clusterserviceclasses, clusterserviceplans]
    verbs: [get, list, watch]
---
apiVersion: {{ $.Values.rbacApiVersion }}
kind: ClusterRoleBinding
metadata:
  name: servicecatalog.k8s.io:catalog-reader
  labels: {{- include "catalog.labels" (list $ "user-roles") | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: servicecatalog.k8s.io:catalog-reader
subjects:
  {{- range . }}
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: {{ . | quote }}
  {{- end }}
{{- end }}
{{- end }}
