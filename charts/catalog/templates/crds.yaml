{{- /*
The CRDs are templates, as in the original's chart. In the chart's crds folder they would leave the
release on an upgrade, and Helm would delete them with every object.
*/ -}}
{{- if .Values.crds.enabled }}
{{- range $path, $_ := .Files.Glob "files/crds/*.yaml" }}
{{- $crd := $.Files.Get $path | fromYaml }}
{{- if $.Values.crds.keep }}
{{- $_ := set $crd.metadata.annotations "helm.sh/resource-policy" "keep" }}
{{- $_ := set $crd.metadata.annotations "argocd.argoproj.io/sync-options" "Delete=false,Prune=false" }}
{{- end }}
{{- if semverCompare "<1.31.0-0" $.Capabilities.KubeVersion.Version }}
{{- range $crd.spec.versions }}{{ $_ := unset . "selectableFields" }}{{ end }}
{{- end }}
---
{{ toYaml $crd }}
{{- end }}
{{- else }}
{{- /* Helm deletes what a release no longer has, unless an earlier upgrade marked it as kept. */}}
{{- if and .Release.IsUpgrade (not .Values.crds.managedElsewhere) }}
{{- fail "crds.enabled=false on an upgrade deletes any CRD that the release owns and has not marked as kept, with every object. Upgrade once with the defaults for crds, then set crds.managedElsewhere=true as well" }}
{{- end }}
{{- end }}
