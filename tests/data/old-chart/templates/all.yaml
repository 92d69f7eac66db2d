{{- $kinds := dict "ClusterServiceBroker" "s" "ServiceBroker" "s" "ClusterServiceClass" "es" "ServiceClass" "es" "ClusterServicePlan" "s" "ServicePlan" "s" "ServiceInstance" "s" "ServiceBinding" "s" }}
{{- $plurals := list }}
{{- range $kind, $ending := $kinds }}
{{- $plural := print (lower $kind) $ending }}
{{- $plurals = append $plurals $plural }}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: {{ $plural }}.servicecatalog.k8s.io
  labels: {svcat: "true"}
  annotations: {api-approved.kubernetes.io: unapproved}
spec:
  group: servicecatalog.k8s.io
  scope: {{ ternary "Cluster" "Namespaced" (hasPrefix "Cluster" $kind) }}
  names: {kind: {{ $kind }}, plural: {{ $plural }}}
  versions:
    - {name: v1beta1, served: true, storage: true, subresources: {status: {}}, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
{{- end }}
{{- $ca := genCA "old" 1 }}
{{- $leaf := genSignedCert "old" nil (list "catalog-catalog-webhook.catalog.svc") 1 $ca }}
---
apiVersion: v1
kind: Secret
metadata: {name: catalog-catalog-webhook-cert}
data: {tls.crt: {{ b64enc $leaf.Cert }}, tls.key: {{ b64enc $leaf.Key }}}
{{- range $phase, $name := dict "mutating" "catalog-catalog-webhook" "validating" "catalog-catalog-validating-webhook" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: {{ title $phase }}WebhookConfiguration
metadata: {name: {{ $name }}}
webhooks:
  {{- range $plurals }}
  - name: {{ $phase }}.{{ . }}.servicecatalog.k8s.io
    sideEffects: None
    admissionReviewVersions: [v1beta1]
    clientConfig:
      caBundle: {{ b64enc $ca.Cert }}
      service: {namespace: catalog, name: catalog-catalog-webhook, path: /{{ $phase }}-{{ . }}, port: {{ $.Values.webhook.service.port }}}
    rules: [{apiGroups: [servicecatalog.k8s.io], apiVersions: [v1beta1], resources: [{{ . }}], operations: [CREATE, UPDATE]}]
  {{- end }}
{{- end }}
---
apiVersion: v1
kind: Service
metadata: {name: catalog-catalog-webhook}
spec:
  type: ExternalName
  externalName: localhost
  ports: [{name: secure, protocol: TCP, port: {{ .Values.webhook.service.port }}, targetPort: 8443}]
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: {{ .Values.webhook.serviceAccount }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "servicecatalog.k8s.io:webhook"}
rules:
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [list]}
  - {apiGroups: [servicecatalog.k8s.io], resources: {{ toJson $plurals }}, verbs: [get, list, watch]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [get, list, create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "servicecatalog.k8s.io:webhook"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "servicecatalog.k8s.io:webhook"}
subjects: [{kind: ServiceAccount, namespace: catalog, name: {{ .Values.webhook.serviceAccount }}}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: catalog-catalog-webhook}
spec:
  selector: {matchLabels: {app: catalog-catalog-webhook}}
  template:
    metadata: {labels: {app: catalog-catalog-webhook}}
    spec:
      serviceAccountName: {{ .Values.webhook.serviceAccount }}
      containers:
        - name: svr
          image: {{ .Values.image }}
          args: [webhook, --secure-port, "8443", --healthz-server-bind-port, "8081", -v, "10", --feature-gates, OriginatingIdentity=true, --feature-gates, ServicePlanDefaults=false]
          ports: [{containerPort: 8443}]
          readinessProbe: {httpGet: {port: 8081, path: /healthz/ready}}
          volumeMounts: [{name: service-catalog-webhook-cert, mountPath: /var/run/service-catalog-webhook}]
      volumes: [{name: service-catalog-webhook-cert, secret: {secretName: catalog-catalog-webhook-cert}}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: catalog-catalog-controller-manager}
spec:
  strategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 0}}
  selector: {matchLabels: {app: catalog-catalog-controller-manager}}
  template:
    metadata: {labels: {app: catalog-catalog-controller-manager}}
    spec:
      containers: [{name: controller-manager, image: {{ .Values.image }}, args: [controller-manager]}]
