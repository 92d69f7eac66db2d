{{- if eq .Values.certificates.mode "certManager" }}
{{- $name := include "catalog.webhook" . }}
{{- $options := .Values.certificates.certManager }}
{{- if not $options.issuerRef }}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {{- include "catalog.metadata" (list . "webhook" (print $name "-self-signed")) | nindent 2 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{- include "catalog.metadata" (list . "webhook" (print $name "-root")) | nindent 2 }}
spec:
  isCA: true
  commonName: service-catalog-webhook-ca
  secretName: {{ $name }}-root
  duration: 43800h
  privateKey:
    algorithm: ECDSA
    # A renewed CA keeps its key, so that certificates in use stay trusted.
    rotationPolicy: Never
  issuerRef:
    kind: Issuer
    name: {{ $name }}-self-signed
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {{- include "catalog.metadata" (list . "webhook" (print $name "-root")) | nindent 2 }}
spec:
  ca:
    secretName: {{ $name }}-root
---
{{- end }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{- include "catalog.metadata" (list . "webhook" $name) | nindent 2 }}
spec:
  secretName: {{ $name }}-tls
  duration: {{ $options.duration }}
  dnsNames:
    - {{ $name }}.{{ .Release.Namespace }}.svc
  usages: [digital signature, server auth]
  privateKey:
    algorithm: ECDSA
    rotationPolicy: Always
  issuerRef: {{- $options.issuerRef | default (dict "kind" "Issuer" "name" (print $name "-root")) | toYaml | nindent 4 }}
{{- end }}
