{{- /*
The CRDs are templates, as in the original's chart. In the chart's crds folder they would leave the
release on an upgrade, and Helm would delete them with every object.
*/ -}}
{{- define "catalog.addV2alpha1" }}
{{- $root := index . 0 }}{{ $crd := index . 1 }}{{ $values := $root.Values }}
{{- if and $values.v2alpha1.storage (not $values.v2alpha1.served) }}
{{- fail "v2alpha1.storage needs v2alpha1.served" }}
{{- end }}
{{- $service := include "catalog.webhook" $root }}
{{- $version := $root.Files.Get "files/v2alpha1.yaml" | fromYaml }}
{{- $_ := set $version "served" $values.v2alpha1.served }}
{{- $_ := set $version "storage" $values.v2alpha1.storage }}
{{- $_ := set (first $crd.spec.versions) "storage" (not $values.v2alpha1.storage) }}
{{- $_ := set $crd.spec "versions" (append $crd.spec.versions $version) }}
{{- $client := dict "service" (dict "namespace" $root.Release.Namespace "name" $service "port" (int $values.webhook.service.port) "path" "/convert") }}
{{- with include "catalog.caBundle" $root }}{{ $_ := set $client "caBundle" . }}{{ end }}
{{- $_ := set $crd.spec "conversion" (dict "strategy" "Webhook" "webhook" (dict "clientConfig" $client "conversionReviewVersions" (list "v1"))) }}
{{- $_ := merge $crd.metadata.annotations (include "catalog.injection" $root | fromYaml) }}
{{- end }}

{{- if .Values.crds.enabled }}
{{- range $path, $_ := .Files.Glob "files/crds/*.yaml" }}
{{- $crd := $.Files.Get $path | fromYaml }}
{{- if $.Values.crds.keep }}
{{- $_ := set $crd.metadata.annotations "helm.sh/resource-policy" "keep" }}
{{- $_ := set $crd.metadata.annotations "argocd.argoproj.io/sync-options" "Delete=false,Prune=false" }}
{{- end }}
{{- if and $.Values.v2alpha1.enabled (eq $crd.spec.names.kind "ServiceInstance") }}
{{- include "catalog.addV2alpha1" (list $ $crd) }}
{{- end }}
{{- if semverCompare "<1.31.0-0" $.Capabilities.KubeVersion.Version }}
{{- range $crd.spec.versions }}{{ $_ := unset . "selectableFields" }}{{ end }}
{{- end }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}
