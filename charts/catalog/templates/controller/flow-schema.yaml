{{- /*
A service account's calls are queued in workload-low. There a renewal of the Lease would wait behind the
controller's own writes. Kubernetes has such a rule only for the accounts of kube-system.
*/ -}}
{{- if and .Values.controllerManager.enabled .Values.webhook.flowSchema.enabled }}
apiVersion: {{ include "catalog.flowControlVersion" . }}
kind: FlowSchema
metadata:
  name: {{ include "catalog.controller" . }}
  labels: {{- include "catalog.labels" (list . "controller-manager") | nindent 4 }}
spec:
  priorityLevelConfiguration:
    name: leader-election
  matchingPrecedence: 1000
  distinguisherMethod:
    type: ByUser
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount:
            name: {{ .Values.controllerManager.serviceAccount | quote }}
            namespace: {{ .Release.Namespace | quote }}
      resourceRules:
        - verbs: [get, create, update]
          apiGroups: [coordination.k8s.io]
          resources: [leases]
          namespaces: ["*"]
{{- end }}
