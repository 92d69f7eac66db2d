{{- /*
A service account's calls are queued in workload-low. There our access reviews would wait behind the
very writes that are waiting for them.
*/ -}}
{{- if .Values.webhook.flowSchema.enabled }}
apiVersion: {{ include "catalog.flowControlVersion" . }}
kind: FlowSchema
metadata:
  name: {{ include "catalog.webhook" . }}
  labels: {{- include "catalog.labels" (list . "webhook") | nindent 4 }}
spec:
  priorityLevelConfiguration:
    name: {{ .Values.webhook.flowSchema.priorityLevel | quote }}
  matchingPrecedence: 1000
  distinguisherMethod:
    type: ByUser
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount:
            name: {{ .Values.webhook.serviceAccount | quote }}
            namespace: {{ .Release.Namespace | quote }}
      resourceRules:
        - verbs: ["*"]
          apiGroups: ["*"]
          resources: ["*"]
          clusterScope: true
          namespaces: ["*"]
{{- end }}
