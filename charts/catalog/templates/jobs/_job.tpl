{{/* A Job's account and role. Takes a dict of root, component and rules, and optionally hook and ownRules, for its own namespace. */}}
{{- define "catalog.jobAccount" -}}
{{- $name := printf "%s-%s" (include "catalog.fullname" .root) .component -}}
{{- $annotations := dict -}}
{{- with .hook }}{{ $annotations = dict "helm.sh/hook" . "helm.sh/hook-weight" "-1" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}{{ end -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "catalog.metadata" (list .root .component $name) | nindent 2 }}
  {{- with $annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- if .root.Values.rbacEnable }}
{{- $grant := merge (dict "name" $name "account" $name "annotations" $annotations) . }}
{{- include "catalog.grant" (merge (dict "kind" "ClusterRole") $grant) }}
{{- with .ownRules }}
{{- include "catalog.grant" (merge (dict "kind" "Role" "rules" .) $grant) }}
{{- end }}
{{- end }}
{{- end -}}

{{/* The spec of a pod that runs one command. Takes a dict of root, component, args and, optionally, volume. */}}
{{- define "catalog.jobPod" -}}
{{- $account := printf "%s-%s" (include "catalog.fullname" .root) .component -}}
{{- include "catalog.pod" (list .root (dict "serviceAccount" $account "writesVolume" .volume)) }}
restartPolicy: Never
containers:
  - name: job
    image: {{ include "catalog.image" .root | quote }}
    {{- include "catalog.container" .root | nindent 4 }}
    args: {{- toYaml .args | nindent 6 }}
    resources:
      requests: {cpu: 100m, memory: 64Mi}
{{- with .volume }}
    volumeMounts:
      - name: backup
        mountPath: /data
volumes:
  - name: backup
    {{- toYaml . | nindent 4 }}
{{- end }}
{{- end -}}

{{/* A Job's spec. Takes what catalog.jobPod takes. */}}
{{- define "catalog.jobSpec" -}}
backoffLimit: 1
ttlSecondsAfterFinished: 604800
template:
  metadata:
    labels: {{- include "catalog.podLabels" (list .root .component) | nindent 6 }}
  spec: {{- include "catalog.jobPod" . | nindent 4 }}
{{- end -}}

{{/* A hook Job, which stays for its log. Takes what catalog.jobPod takes, and name and hook. */}}
{{- define "catalog.job" -}}
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "catalog.metadata" (list .root .component (printf "%s-%s" (include "catalog.fullname" .root) .name)) | nindent 2 }}
  annotations:
    helm.sh/hook: {{ .hook }}
    helm.sh/hook-delete-policy: before-hook-creation
spec: {{- include "catalog.jobSpec" . | nindent 2 }}
{{- end -}}

{{/* The flags that name the controller. */}}
{{- define "catalog.controllerFlags" -}}
- --service-catalog-namespace={{ .Release.Namespace }}
- --controller-manager-deployment={{ include "catalog.controller" . }}
{{- end -}}

{{- /* What `controllerManager.extraArgs` says about the ConfigMap with the cluster's ID. */}}
{{- define "catalog.clusterIdFlags" -}}
{{- regexFindAll "--cluster-id-configmap-[a-z]+[= ][^ ]+" (join " " .Values.controllerManager.extraArgs) -1 | join "\n" | replace " " "=" -}}
{{- end -}}

{{- define "catalog.clusterIdConfigMap" -}}
{{- regexFindAll "-name=.+" (include "catalog.clusterIdFlags" .) -1 | last | default "cluster-info" | trimPrefix "-name=" | toYaml -}}
{{- end -}}
