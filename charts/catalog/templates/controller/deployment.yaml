{{- $controller := .Values.controllerManager }}
{{- if $controller.enabled }}
{{- $name := include "catalog.controller" . }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "catalog.metadata" (list . "controller-manager" $name) | nindent 2 }}
spec:
  {{- /* In a migration only the restore may start it, once every object is verified. */}}
  {{- $held := and .Values.migration.enabled .Release.IsUpgrade }}
  {{- include "catalog.rollout" (ternary (set (deepCopy $controller) "replicas" 0) $controller $held) | nindent 2 }}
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
      containers:
        - name: controller-manager
          image: {{ include "catalog.controllerImage" . | quote }}
          {{- include "catalog.container" . | nindent 10 }}
          args:
            - controller-manager
            - --secure-port=8444
            - --cluster-id-configmap-namespace={{ .Release.Namespace }}
            {{- /* Even with one replica, a rollout or an eviction can run two pods at once. */}}
            - --leader-election-namespace={{ .Release.Namespace }}
            - --leader-elect-resource-lock=leases
            - --profiling={{ not $controller.profiling.disabled }}
            {{- if $controller.profiling.contentionProfiling }}
            - --contention-profiling=true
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
          env:
            - name: K8S_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
          ports:
            - containerPort: 8444
          {{- with $controller.resources }}
          resources: {{- toYaml . | nindent 12 }}
          {{- end }}
          {{- if $controller.healthcheck.enabled }}
          {{- range $probe := list (list "readiness" "/healthz/ready" 20 1) (list "liveness" "/healthz" 40 3) }}
          {{ index $probe 0 }}Probe:
            httpGet:
              scheme: HTTPS
              port: 8444
              path: {{ index $probe 1 }}
            initialDelaySeconds: {{ index $probe 2 }}
            failureThreshold: {{ index $probe 3 }}
            timeoutSeconds: 5
          {{- end }}
          {{- end }}
          # It writes a certificate for its own port here.
          volumeMounts:
            - name: run
              mountPath: /var/run
      volumes:
        - name: run
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata: {{- include "catalog.metadata" (list . "controller-manager" $name) | nindent 2 }}
spec: {{- include "catalog.service" (list $controller.service $name 443 8444) | nindent 2 }}
{{- end }}
