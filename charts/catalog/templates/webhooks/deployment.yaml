{{- $name := include "catalog.webhook" . }}
{{- $webhook := .Values.webhook }}
{{- $certificates := .Values.certificates }}
{{- $managed := eq $certificates.mode "managed" }}
{{- $clientCA := $certificates.clientCA.configMap }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "catalog.metadata" (list . "webhook" $name) | nindent 2 }}
spec:
  {{- include "catalog.rollout" $webhook | nindent 2 }}
  selector:
    matchLabels:
      app: {{ $name }}
  template:
    metadata:
      labels: {{- include "catalog.podLabels" (list . "webhook") | nindent 8 }}
      {{- with $webhook.annotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "catalog.pod" (list . $webhook) | nindent 6 }}
      enableServiceLinks: false
      {{- if $webhook.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      topologySpreadConstraints:
        {{- with $webhook.topologySpreadConstraints }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app: {{ $name }}
        {{- end }}
        {{- end }}
      containers:
        - name: svr
          image: {{ include "catalog.image" . | quote }}
          {{- include "catalog.container" . | nindent 10 }}
          args:
            - webhook
            - --secure-port={{ $webhook.port }}
            - --healthz-server-bind-port={{ $webhook.healthPort }}
            - --controller-manager-metrics-bind-port={{ $webhook.metricsPort }}
            - --v={{ $webhook.verbosity }}
            - --log-format={{ $webhook.logFormat }}
            {{- /* YAML reads a bare off as false. */}}
            - --parameter-schema={{ $webhook.parameterSchema | default "off" }}
            - --feature-gates=OriginatingIdentity={{ .Values.originatingIdentityEnabled }}
            {{- if .Values.namespacedServiceBrokerDisabled }}
            - --feature-gates=NamespacedServiceBroker=false
            {{- end }}
            {{- if $managed }}
            - --namespace={{ .Release.Namespace }}
            - --ca-secret={{ $name }}-ca
            - --service-name={{ $name }}
            - --mutating-webhook-configuration={{ $name }}
            - --validating-webhook-configuration={{ include "catalog.validating" . }}
            {{- if .Values.v2alpha1.enabled }}
            - --conversion-crd=serviceinstances.servicecatalog.k8s.io
            {{- end }}
            - --ca-lifetime={{ $certificates.managed.caLifetime }}
            - --certificate-lifetime={{ $certificates.managed.lifetime }}
            {{- end }}
            {{- if $clientCA }}
            - --client-ca-file=/etc/service-catalog/client-ca/{{ $certificates.clientCA.key }}
            {{- end }}
            {{- range $webhook.extraArgs }}
            - {{ . | quote }}
            {{- end }}
          {{- with $webhook.extraEnv }}
          env: {{- toYaml . | nindent 12 }}
          {{- end }}
          {{- /*
          The ports have no names. Helm 3 merges them by number, so after a failed change of a port
          the next upgrade would have the name twice, and be refused.
          */}}
          ports:
            - containerPort: {{ $webhook.port }}
            - containerPort: {{ $webhook.healthPort }}
            - containerPort: {{ $webhook.metricsPort }}
          {{- with $webhook.resources }}
          resources: {{- toYaml . | nindent 12 }}
          {{- end }}
          {{- if $webhook.healthcheck.enabled }}
          readinessProbe:
            httpGet:
              path: /healthz/ready
              port: {{ $webhook.healthPort }}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 2
          livenessProbe:
            httpGet:
              path: /healthz
              port: {{ $webhook.healthPort }}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 3
          {{- end }}
      {{- if or (not $managed) $clientCA }}
          volumeMounts:
            {{- if not $managed }}
            - name: service-catalog-webhook-cert
              mountPath: /var/run/service-catalog-webhook
              readOnly: true
            {{- end }}
            {{- if $clientCA }}
            - name: client-ca
              mountPath: /etc/service-catalog/client-ca
              readOnly: true
            {{- end }}
      volumes:
        {{- if not $managed }}
        - name: service-catalog-webhook-cert
          secret:
            {{- if eq $certificates.mode "certManager" }}
            secretName: {{ $name }}-tls
            {{- else }}
            secretName: {{ required "certificates.existingSecret.name is needed in this mode" $certificates.existingSecret.name | quote }}
            {{- end }}
        {{- end }}
        {{- if $clientCA }}
        - name: client-ca
          configMap:
            name: {{ $clientCA | quote }}
        {{- end }}
      {{- end }}
{{- if and $webhook.podDisruptionBudget.enabled (gt (int $webhook.replicas) 1) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "catalog.metadata" (list . "webhook" $name) | nindent 2 }}
spec:
  maxUnavailable: {{ $webhook.podDisruptionBudget.maxUnavailable }}
  {{- if semverCompare ">=1.27.0-0" .Capabilities.KubeVersion.Version }}
  # A pod that is not ready serves nobody, so it must not hold up a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  {{- end }}
  selector:
    matchLabels:
      app: {{ $name }}
{{- end }}
