{{- /*
Refuses values and upgrades that would lose data or stop every write. This renders nothing. A lookup
here can only fail the render, and finds nothing under `helm template` and Argo CD.
*/ -}}
{{- $fullname := include "catalog.fullname" . }}
{{- $namespace := .Release.Namespace }}
{{- $certificates := .Values.certificates }}
{{- $existing := $certificates.existingSecret }}

{{- if and (not .Values.migration.enabled) (lookup "apps/v1" "Deployment" $namespace (print $fullname "-apiserver")) }}
{{- fail "this release runs the aggregated API server of 0.2, and an upgrade would delete it and its etcd with every catalog object. Set migration.enabled=true to carry them across; see docs/upgrade.md" }}
{{- end }}

{{- /*
Helm deletes what a release no longer has, unless an earlier upgrade marked it as kept, and so does
Argo CD's pruning. To Argo CD every sync is an install, in which the catalog's API is known to exist
and yet a lookup cannot find its CRD.
*/}}
{{- if not (or .Values.crds.enabled .Values.crds.managedElsewhere) }}
{{- $mayOwnCrds := .Release.IsUpgrade }}
{{- if and (not $mayOwnCrds) (.Capabilities.APIVersions.Has "servicecatalog.k8s.io/v1beta1") }}
{{- $mayOwnCrds = not (lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" "serviceinstances.servicecatalog.k8s.io") }}
{{- end }}
{{- if $mayOwnCrds }}
{{- fail "crds.enabled=false deletes any CRD that the release owns and has not marked as kept, with every object. If it owns them, upgrade once with the defaults for crds. Then set crds.managedElsewhere=true as well" }}
{{- end }}
{{- end }}

{{- $controller := .Values.controllerManager }}
{{- if and $controller.enabled (include "catalog.goImage" .) (int $controller.replicas) (not .Values.migration.enabled) }}
{{- with dig "metadata" "annotations" "servicecatalog.k8s.io/halted" "" (lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" "serviceinstances.servicecatalog.k8s.io") }}
{{- fail (printf "this catalog is halted (%s), and the Go controller would call its brokers anyway; set controllerManager.replicas=0, or run this project's controller" .) }}
{{- end }}
{{- end }}

{{- if and $existing.name (ne $certificates.mode "existingSecret") }}
{{- fail "certificates.existingSecret.name is used only with certificates.mode=existingSecret; set that mode, or remove the name" }}
{{- end }}

{{- /* While the mode changes, caBundle must hold the CAs of both the old pods and the new. */}}
{{- $webhook := include "catalog.webhook" . }}
{{- $running := lookup "apps/v1" "Deployment" $namespace $webhook }}
{{- if and $running (eq $certificates.mode "existingSecret") $existing.name }}
{{- if not (lookup "v1" "Secret" $namespace $existing.name) }}
{{- fail (printf "there is no Secret %s/%s, so no new pod could start; create it first, or correct certificates.existingSecret.name" $namespace $existing.name) }}
{{- end }}
{{- $caSecret := print $webhook "-ca" }}
{{- if and $existing.caBundle (has (print "--ca-secret=" $caSecret) (first $running.spec.template.spec.containers).args) }}
{{- $managed := dig "data" "ca.crt" "" (lookup "v1" "Secret" $namespace $caSecret) | b64dec }}
{{- $others := nospace $existing.caBundle }}
{{- range regexFindAll "(?s)-----BEGIN.*?-----END" $managed -1 }}
{{- if not (contains (nospace .) $others) }}
{{- fail (printf "the running pods would no longer be trusted; for this upgrade, add ca.crt of Secret %s/%s to certificates.existingSecret.caBundle; see docs/certificates.md" $namespace $caSecret) }}
{{- end }}
{{- $others = replace (nospace .) "" $others }}
{{- end }}
{{- if not (contains "-----BEGIN" $others) }}
{{- fail "the new pods would not be trusted; add the CA of your own Secret to certificates.existingSecret.caBundle" }}
{{- end }}
{{- end }}
{{- end }}
{{- /* The original's chart lacks this label, and its CA goes with it in any case. */}}
{{- $isOurs := eq (dig "metadata" "labels" "app.kubernetes.io/name" "" $running) "service-catalog" }}
{{- if and $isOurs (eq $certificates.mode "managed") (not $existing.caBundle) }}
{{- range $running.spec.template.spec.volumes }}
{{- if and (eq .name "service-catalog-webhook-cert") (ne .secret.secretName (print $webhook "-tls")) }}
{{- fail "the running pods would no longer be trusted; for this upgrade, keep their CA in certificates.existingSecret.caBundle; see docs/certificates.md" }}
{{- end }}
{{- end }}
{{- end }}

{{- $ports := list .Values.webhook.port .Values.webhook.healthPort .Values.webhook.metricsPort | toStrings }}
{{- if ne (len (uniq $ports)) 3 }}
{{- fail "webhook.port, webhook.healthPort and webhook.metricsPort must differ" }}
{{- end }}
