{{/* Names and selectors are those of the original's chart, so that it can be upgraded in place. */}}
{{- define "catalog.fullname" -}}
{{- if not .Values.certificates -}}
{{- fail "--reuse-values hides this chart's defaults: use --reset-then-reuse-values, or pass your values file" -}}
{{- end -}}
{{- /* The name begins those of Services and the values of labels, which have at most 63 characters. */ -}}
{{- $longest := ternary "-catalog-controller-manager" "-catalog-user-roles" .Values.controllerManager.enabled -}}
{{- $limit := sub 63 (len $longest) -}}
{{- if or (gt (len .Release.Name) $limit) (not (regexMatch "^[a-z][-a-z0-9]*$" .Release.Name)) -}}
{{- fail (printf "the release's name must begin with a letter, hold no dot and have at most %d characters, since names and labels made from it have a limit of 63" $limit) -}}
{{- end -}}
{{- .Release.Name }}-catalog
{{- end -}}

{{- define "catalog.webhook" -}}{{ include "catalog.fullname" . }}-webhook{{- end -}}
{{- define "catalog.validating" -}}{{ include "catalog.fullname" . }}-validating-webhook{{- end -}}
{{- define "catalog.controller" -}}{{ include "catalog.fullname" . }}-controller-manager{{- end -}}
{{- /* A CronJob's name has at most 52 characters. */ -}}
{{- define "catalog.backups" -}}{{ include "catalog.fullname" . }}-backups{{- end -}}

{{/* Not empty if the release runs this project's controller. */}}
{{- define "catalog.runsOurs" -}}{{ if and .Values.controllerManager.enabled (not (include "catalog.goImage" .)) }}true{{ end }}{{- end -}}

{{/* Takes the root and a component. */}}
{{- define "catalog.labels" -}}
{{- $root := index . 0 }}{{ $component := index . 1 -}}
app: {{ include "catalog.fullname" $root }}-{{ $component }}
release: {{ $root.Release.Name | quote }}
chart: {{ printf "%s-%s" $root.Chart.Name $root.Chart.Version | replace "+" "_" | trunc 63 | quote }}
heritage: {{ $root.Release.Service }}
app.kubernetes.io/name: service-catalog
app.kubernetes.io/instance: {{ $root.Release.Name | quote }}
app.kubernetes.io/component: {{ $component }}
{{- end -}}

{{/* Takes the root, a component, a name and, optionally, further labels. */}}
{{- define "catalog.metadata" -}}
name: {{ index . 2 | quote }}
namespace: {{ (index . 0).Release.Namespace | quote }}
labels:
  {{- $labels := include "catalog.labels" . | fromYaml }}
  {{- if gt (len .) 3 }}{{ $labels = mergeOverwrite $labels (index . 3 | default dict) }}{{ end }}
  {{- toYaml $labels | nindent 2 }}
{{- end -}}

{{/* Takes the root and a component. Our own labels win, since selectors depend on them. */}}
{{- define "catalog.podLabels" -}}
{{- $root := index . 0 -}}
{{- mergeOverwrite (tpl (toYaml ($root.Values.podLabels | default dict)) $root | fromYaml) (include "catalog.labels" . | fromYaml) | toYaml -}}
{{- end -}}

{{/* What every pod's spec shares. Takes the root and the component's values. */}}
{{- define "catalog.pod" -}}
{{- $root := index . 0 }}{{ $own := index . 1 }}{{ $values := $root.Values -}}
{{- $security := dict "seccompProfile" (dict "type" "RuntimeDefault") -}}
{{- /* OpenShift assigns each namespace its IDs, and refuses any others. */ -}}
{{- if not ($root.Capabilities.APIVersions.Has "security.openshift.io/v1") -}}
{{- $security = merge $security (dict "runAsUser" 65532 "runAsGroup" 65532) -}}
{{- if $own.writesVolume }}{{ $security = merge $security (dict "fsGroup" 65532 "fsGroupChangePolicy" "OnRootMismatch") }}{{ end -}}
{{- end -}}
{{- range $key, $value := $values.securityContext }}{{ $_ := set $security $key $value }}{{ end -}}
{{- if not (hasKey $security "runAsNonRoot") }}{{ $_ := set $security "runAsNonRoot" (ne (toString $security.runAsUser) "0") }}{{ end -}}
serviceAccountName: {{ $own.serviceAccount | quote }}
securityContext: {{- toYaml $security | nindent 2 }}
{{- with $values.imagePullSecrets }}
imagePullSecrets: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with $values.priorityClassName }}
priorityClassName: {{ . | quote }}
{{- end }}
{{- with mergeOverwrite (dict) ($values.nodeSelector | default dict) ($own.nodeSelector | default dict) }}
nodeSelector: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with $values.affinity }}
affinity: {{- tpl (toYaml .) $root | nindent 2 }}
{{- end }}
{{- with $values.tolerations }}
tolerations: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end -}}

{{/* What every container shares. */}}
{{- define "catalog.container" -}}
imagePullPolicy: {{ .Values.imagePullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
{{- end -}}

{{- define "catalog.image" -}}
{{- with .Values.webhook.image -}}
{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}
{{- end -}}
{{- end -}}

{{/* Takes a component's values. The default's rollingUpdate would be refused beside Recreate. */}}
{{- define "catalog.rollout" -}}
replicas: {{ .replicas }}
minReadySeconds: {{ .minReadySeconds | default 0 }}
{{- with deepCopy (.strategy | default dict) }}
strategy: {{- ternary (omit . "rollingUpdate") . (eq (toString .type) "Recreate") | toYaml | nindent 2 }}
{{- end }}
{{- end -}}

{{/* Takes a Service's values, the selected app, a port and a target. */}}
{{- define "catalog.service" -}}
{{- $service := index . 0 -}}
type: {{ $service.type }}
{{- if eq $service.type "ExternalName" }}
externalName: {{ required "an ExternalName Service needs webhook.service.externalName" $service.externalName | quote }}
{{- else if and (eq $service.type "ClusterIP") $service.clusterIP }}
clusterIP: {{ $service.clusterIP | quote }}
{{- end }}
selector:
  app: {{ index . 1 }}
ports:
  - name: secure
    protocol: TCP
    port: {{ index . 2 }}
    targetPort: {{ index . 3 }}
    {{- if eq $service.type "NodePort" }}
    nodePort: {{ $service.nodePort.securePort }}
    {{- end }}
{{- end -}}

{{/*
A role and its binding to one ServiceAccount. Takes a dict of root, component, kind (Role or
ClusterRole), name, account and rules, and optionally binding (its name) and annotations.
*/}}
{{- define "catalog.grant" -}}
{{- range $kind := list .kind (print .kind "Binding") }}
---
apiVersion: {{ $.root.Values.rbacApiVersion }}
kind: {{ $kind }}
metadata:
  name: {{ ternary $.name ($.binding | default $.name) (eq $kind $.kind) | quote }}
  {{- if eq $.kind "Role" }}
  namespace: {{ $.root.Release.Namespace | quote }}
  {{- end }}
  labels: {{- include "catalog.labels" (list $.root $.component) | nindent 4 }}
  {{- with $.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- if eq $kind $.kind }}
rules: {{- trim $.rules | nindent 2 }}
{{- else }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $.kind }}
  name: {{ $.name | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ $.account | quote }}
    namespace: {{ $.root.Release.Namespace | quote }}
{{- end }}
{{- end }}
{{- end -}}

{{/* Takes the root and resources. Lists the cluster-scoped kind of each and, unless those are off, the namespaced one. */}}
{{- define "catalog.bothScopes" -}}
{{- $names := list -}}
{{- range rest . -}}
{{- $names = append $names (print "cluster" .) -}}
{{- if not (first $).Values.namespacedServiceBrokerDisabled }}{{ $names = append $names . }}{{ end -}}
{{- end -}}
{{- join ", " $names -}}
{{- end -}}

{{/* The annotations that have an injector fill in caBundle. */}}
{{- define "catalog.injection" -}}
{{- $annotations := deepCopy (.Values.webhook.configurationAnnotations | default dict) -}}
{{- if eq .Values.certificates.mode "certManager" -}}
{{- $_ := set $annotations "cert-manager.io/inject-ca-from" (printf "%s/%s" .Release.Namespace (include "catalog.webhook" .)) -}}
{{- end -}}
{{- toYaml $annotations -}}
{{- end -}}

{{/* The caBundle that the values give. In managed mode the server adds its own CA to it. */}}
{{- define "catalog.caBundle" -}}
{{- $pem := .Values.certificates.existingSecret.caBundle | default "" -}}
{{- $isNeeded := and (eq .Values.certificates.mode "existingSecret") (not .Values.webhook.configurationAnnotations) -}}
{{- if and (or $pem $isNeeded) (not (contains "-----BEGIN CERTIFICATE-----" $pem)) -}}
{{- fail "set certificates.existingSecret.caBundle to the CA as PEM, or webhook.configurationAnnotations for an injector" -}}
{{- end -}}
{{- if ne .Values.certificates.mode "certManager" }}{{ b64enc $pem }}{{ end -}}
{{- end -}}

{{/* The Go controller's image, if any of its four keys is set. Otherwise empty, and ours runs. */}}
{{- define "catalog.goImage" -}}
{{- with .Values -}}
{{- if and (kindIs "float64" .imageTag) (not .image) -}}
{{- fail "put imageTag in quotes: YAML reads it as a number, and may have changed its digits" -}}
{{- end -}}
{{- if .image -}}
{{- .image -}}
{{- else if or .imageRegistry .imageOrg .imageTag -}}
{{- printf "%s/%s/service-catalog:%v" (.imageRegistry | default "registry.drycc.cc") (.imageOrg | default "drycc-addons") (.imageTag | default "0.5.3") -}}
{{- end -}}
{{- end -}}
{{- end -}}

{{/* Takes a duration such as 1m30s, and gives its whole seconds. */}}
{{- define "catalog.seconds" -}}
{{- toDate "2006" "2000" | mustDateModify (toString .) | unixEpoch | add (mul -1 (toDate "2006" "2000" | unixEpoch)) -}}
{{- end -}}

{{/* The newest version of FlowSchema that the cluster serves. */}}
{{- define "catalog.flowControlVersion" -}}
{{- $version := "v1beta1" }}
{{- range $since, $name := dict "1.23" "v1beta2" "1.26" "v1beta3" "1.29" "v1" }}
{{- if semverCompare (printf ">=%s.0-0" $since) $.Capabilities.KubeVersion.Version }}{{ $version = $name }}{{ end }}
{{- end }}
{{- print "flowcontrol.apiserver.k8s.io/" $version }}
{{- end }}
