{{- /*
Whether a write to a main resource needs us. One to an object that is being deleted does not, if it
removes the last finalizer and so is never stored, or if it changes nothing that we judge. Go clients
add a zero counter and drop empty values, which is no change.
*/ -}}
{{- define "catalog.needsReview" -}}
{{- $derived := list "conversion.servicecatalog.k8s.io/original" -}}
{{- range list "broker" "class" "plan" "scope" "free" }}{{ $derived = append $derived (print "servicecatalog.k8s.io/" .) }}{{ end -}}
oldObject == null || !has(oldObject.metadata.deletionTimestamp) ||
has(object.metadata.finalizers) && size(object.metadata.finalizers) > 0 && !(
  {{- $labels := "(has(%[1]s.labels) ? %[1]s.labels : {})" }}
  {{- $annotation := "(has(%[1]s.annotations) && key in %[1]s.annotations ? %[1]s.annotations[key] : '')" }}
  {{ printf $labels "object.metadata" }} ==
  {{ printf $labels "oldObject.metadata" }} &&
  {{ toJson $derived }}.all(key,
    {{ printf $annotation "object.metadata" }} ==
    {{ printf $annotation "oldObject.metadata" }}) &&
  has(object.spec) == has(oldObject.spec) && (!has(object.spec) ||
    object.spec.all(field, field in oldObject.spec
      ? object.spec[field] == oldObject.spec[field]
      : field in ['updateRequests', 'relistRequests'] && object.spec[field] == 0) &&
    oldObject.spec.all(field, field in object.spec ||
      oldObject.spec[field] in [dyn(null), dyn(''), dyn(0), dyn(false), dyn([])])))
{{- end }}
{{- /*
Whether a write abandons the service of an instance that is being deleted, and may lack the permission
that a quota asks for. Whoever has that permission, or is the controller, gets through without us.
*/ -}}
{{- define "catalog.mayEvadeQuota" -}}
{{- $finalizer := "(has(%[1]s.finalizers) && 'kubernetes-incubator/service-catalog' in %[1]s.finalizers)" -}}
{{- $abandons := "(has(%[1]s.annotations) && %[1]s.annotations.exists(key, key == 'servicecatalog.k8s.io/on-delete' && %[1]s.annotations[key] == 'abandon'))" -}}
has(oldObject.status) && has(oldObject.status.deprovisionStatus) &&
oldObject.status.deprovisionStatus in ['Required', 'Failed'] && (
  {{ printf $finalizer "oldObject.metadata" }} &&
  !{{ printf $finalizer "object.metadata" }} ||
  {{ printf $abandons "object.metadata" }} &&
  !{{ printf $abandons "oldObject.metadata" }}) &&
!authorizer.group('servicecatalog.k8s.io').resource('serviceinstances').subresource('status')
  .namespace(request.namespace).check('update').allowed() &&
!authorizer.group('migration.servicecatalog.k8s.io').resource('abandonedservices')
  .namespace(request.namespace).check('delete').allowed()
{{- end }}
{{- $service := include "catalog.webhook" . }}
{{- $annotations := include "catalog.injection" . | fromYaml }}
{{- $caBundle := include "catalog.caBundle" . }}
{{- range $phase, $webhooks := .Files.Get "files/webhooks.yaml" | fromYaml }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: {{ title $phase }}WebhookConfiguration
metadata:
  name: {{ ternary $service (include "catalog.validating" $) (eq $phase "mutating") }}
  labels: {{- include "catalog.labels" (list $ "webhook") | nindent 4 }}
  {{- with $annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
webhooks:
  {{- range $webhooks }}
  - name: {{ .name }}
    admissionReviewVersions: [v1, v1beta1]
    sideEffects: None
    matchPolicy: Equivalent
    {{- if has .role (list "Advice" "Namespace") }}
    failurePolicy: Ignore
    timeoutSeconds: {{ min (ternary 2 3 (eq .role "Advice")) $.Values.webhook.timeoutSeconds }}
    {{- else }}
    failurePolicy: Fail
    timeoutSeconds: {{ $.Values.webhook.timeoutSeconds }}
    {{- end }}
    {{- if eq $phase "mutating" }}
    reinvocationPolicy: IfNeeded
    {{- end }}
    {{- if and (eq .role "Write") (semverCompare ">=1.28.0-0" $.Capabilities.KubeVersion.Version) }}
    matchConditions:
      - name: deletions-finish-without-the-webhook
        {{- if hasSuffix "/status" (first .resources) }}
        expression: "!has(oldObject.metadata.deletionTimestamp)"
        {{- else }}
        expression: |- {{- include "catalog.needsReview" . | nindent 10 }}
          {{- if eq .path "/validating-serviceinstances" }} ||
          {{- include "catalog.mayEvadeQuota" . | nindent 10 }}
          {{- end }}
        {{- end }}
    {{- end }}
    {{- if eq .role "Protection" }}
    objectSelector:
      matchLabels:
        servicecatalog.k8s.io/prevent-deletion: "true"
    {{- end }}
    clientConfig:
      {{- with $caBundle }}
      caBundle: {{ . }}
      {{- end }}
      service:
        namespace: {{ $.Release.Namespace | quote }}
        name: {{ $service }}
        port: {{ $.Values.webhook.service.port }}
        path: {{ .path }}
    rules:
      - apiGroups: [{{ .group | quote }}]
        apiVersions: [{{ .version }}]
        resources: [{{ join ", " .resources }}]
        operations: [{{ join ", " .operations }}]
        scope: "*"
  {{- end }}
{{- end }}
