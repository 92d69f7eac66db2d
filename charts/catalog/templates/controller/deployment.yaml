{{- $controller := .Values.controllerManager }}
{{- if $controller.enabled }}
{{- $name := include "catalog.controller" . }}
{{- $goImage := include "catalog.goImage" . }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "catalog.metadata" (list . "controller-manager" $name) | nindent 2 }}
  {{- if not $goImage }}
  annotations:
    servicecatalog.k8s.io/obeys-halt: "true"
    servicecatalog.k8s.io/obeys-restoring: "true"
  {{- end }}
spec:
  {{- /* In a migration only the restore may start it, once every object is verified. */}}
  {{- $held := and .Values.migration.enabled .Release.IsUpgrade }}
  replicas: {{ ternary 0 $controller.replicas $held }}
  minReadySeconds: {{ $controller.minReadySeconds | default 0 }}
  {{- /* A pod of an earlier chart takes no part in the election, so it must have ended first. */}}
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app: {{ $name }}
  template:
    metadata:
      labels: {{- include "catalog.podLabels" (list . "controller-manager") | nindent 8 }}
      annotations:
        {{- mergeOverwrite (dict "prometheus.io/scrape" (toString $controller.enablePrometheusScrape)) ($controller.annotations | default dict) | toYaml | nindent 8 }}
    spec:
      {{- include "catalog.pod" (list . $controller) | nindent 6 }}
      enableServiceLinks: false
      {{- /* On SIGTERM it waits for the calls in flight, and then stores their answers. */}}
      terminationGracePeriodSeconds: {{ include "catalog.seconds" ($controller.osbApiRequestTimeout | default "60s") | add 20 }}
      containers:
        - name: controller-manager
          image: {{ $goImage | default (include "catalog.image" .) | quote }}
          {{- include "catalog.container" . | nindent 10 }}
          args:
            - controller-manager
            - --secure-port=8444
            - --cluster-id-configmap-namespace={{ .Release.Namespace }}
            {{- /* Even with one replica, a rollout or an eviction can run two pods at once. */}}
            - --leader-election-namespace={{ .Release.Namespace }}
            {{- if $goImage }}
            - --leader-elect-resource-lock=leases
            - --profiling={{ not $controller.profiling.disabled }}
            {{- if $controller.profiling.contentionProfiling }}
            - --contention-profiling=true
            {{- end }}
            {{- else }}
            - --log-format={{ $controller.logFormat }}
            {{- if .Values.backup.enabled }}
            - --backup-cronjob={{ include "catalog.backups" . }}
            {{- end }}
            {{- end }}
            - --v={{ $controller.verbosity }}
            {{- $intervals := dict "resync-interval" $controller.resyncInterval "operation-polling-maximum-backoff-duration" $controller.operationPollingMaximumBackoffDuration "osb-api-request-timeout" $controller.osbApiRequestTimeout }}
            {{- if $controller.brokerRelistIntervalActivated }}
            {{- $_ := set $intervals "broker-relist-interval" $controller.brokerRelistInterval }}
            {{- end }}
            {{- range $flag, $value := $intervals }}
            {{- if $value }}
            - --{{ $flag }}={{ $value }}
            {{- end }}
            {{- end }}
            - --feature-gates=OriginatingIdentity={{ .Values.originatingIdentityEnabled }}
            - --feature-gates=ServicePlanDefaults={{ .Values.servicePlanDefaultsEnabled }}
            {{- if .Values.asyncBindingOperationsEnabled }}
            - --feature-gates=AsyncBindingOperations=true
            {{- end }}
            {{- if .Values.namespacedServiceBrokerDisabled }}
            - --feature-gates=NamespacedServiceBroker=false
            {{- end }}
            {{- if .Values.cascadingDeletionEnabled }}
            - --feature-gates=CascadingDeletion=true
            {{- end }}
            {{- range $controller.extraArgs }}
            - {{ . | quote }}
            {{- end }}
          env:
            - name: K8S_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            {{- with $controller.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - containerPort: 8444
          {{- $defaults := dict "requests" (dict "cpu" "10m" "memory" "32Mi") "limits" (dict "memory" "256Mi") }}
          {{- if $goImage }}{{ $defaults = dict "requests" (dict "cpu" "100m" "memory" "30Mi") }}{{ end }}
          resources: {{- $controller.resources | default $defaults | toYaml | nindent 12 }}
          {{- if $controller.healthcheck.enabled }}
          {{- range $probe := list (list "readiness" "/healthz/ready" 2) (list "liveness" "/healthz" 10) }}
          {{ index $probe 0 }}Probe:
            httpGet:
              scheme: HTTPS
              port: 8444
              path: {{ index $probe 1 }}
            periodSeconds: {{ index $probe 2 }}
            {{- /* The Go controller opens its port only once it has found the CRDs. */}}
            initialDelaySeconds: {{ if $goImage }}{{ mul 4 (index $probe 2) }}{{ else }}0{{ end }}
            timeoutSeconds: 5
          {{- end }}
          {{- end }}
      {{- if $goImage }}
          # It writes a certificate for its own port here.
          volumeMounts:
            - name: run
              mountPath: /var/run
      volumes:
        - name: run
          emptyDir: {}
      {{- end }}
---
apiVersion: v1
kind: Service
metadata: {{- include "catalog.metadata" (list . "controller-manager" $name) | nindent 2 }}
spec: {{- include "catalog.service" (list $controller.service $name 443 8444) | nindent 2 }}
{{- end }}
