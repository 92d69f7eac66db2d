{{/* A hook Job's account and role. Takes a dict of root, component, hook and rules. */}}
{{- define "catalog.jobAccount" -}}
{{- $name := printf "%s-%s" (include "catalog.fullname" .root) .component -}}
{{- $annotations := dict "helm.sh/hook" .hook "helm.sh/hook-weight" "-1" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "catalog.metadata" (list .root .component $name) | nindent 2 }}
  annotations: {{- toYaml $annotations | nindent 4 }}
{{- if .root.Values.rbacEnable }}
{{- include "catalog.grant" (merge (dict "kind" "ClusterRole" "name" $name "account" $name "annotations" $annotations) .) }}
{{- end }}
{{- end -}}

{{/* A hook Job, which stays for its log. Takes a dict of root, component, name, hook, args and, optionally, claim. */}}
{{- define "catalog.job" -}}
{{- $fullname := include "catalog.fullname" .root -}}
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "catalog.metadata" (list .root .component (printf "%s-%s" $fullname .name)) | nindent 2 }}
  annotations:
    helm.sh/hook: {{ .hook }}
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  backoffLimit: 1
  ttlSecondsAfterFinished: 604800
  template:
    metadata:
      labels: {{- include "catalog.podLabels" (list .root .component) | nindent 8 }}
    spec:
      {{- include "catalog.pod" (list .root (dict "serviceAccount" (printf "%s-%s" $fullname .component) "writesVolume" .claim)) | nindent 6 }}
      restartPolicy: Never
      containers:
        - name: job
          image: {{ include "catalog.image" .root | quote }}
          {{- include "catalog.container" .root | nindent 10 }}
          args: {{- toYaml .args | nindent 12 }}
          resources:
            requests: {cpu: 100m, memory: 64Mi}
      {{- with .claim }}
          volumeMounts:
            - name: backup
              mountPath: /data
      volumes:
        - name: backup
          persistentVolumeClaim:
            claimName: {{ . | quote }}
      {{- end }}
{{- end -}}

{{/* The flags that name the controller. */}}
{{- define "catalog.controllerFlags" -}}
- --service-catalog-namespace={{ .Release.Namespace }}
- --controller-manager-deployment={{ include "catalog.controller" . }}
{{- end -}}
