# values.schema.json and the table in README.md are generated from this file's comments.

crds:
  # Install and upgrade the CRDs: the catalog's eight, and CatalogPolicy's.
  enabled: true
  # Keep the CRDs when the release is uninstalled. Without them every catalog object is deleted.
  keep: true
  # Confirms, with `enabled: false`, that the release owns no CRD that Helm or Argo CD would delete.
  managedElsewhere: false

v2alpha1:
  # Add the version `v2alpha1` of ServiceInstance. Change these three only as `docs/api-versions.md` says.
  enabled: false
  # Serve it.
  served: true
  # Store instances in it. Every read then needs the webhook.
  storage: false

webhook:
  image:
    # Where the image of this project's Dockerfile is, without a tag. The controller-manager and the
    # Jobs use it too. A published chart has it filled in.
    # @schema {"pattern": "^(.*/)?[^:/]*$"}
    repository: service-catalog
    # The image's tag. Empty means the chart's appVersion.
    tag: ""
    # The image's digest, which takes precedence over the tag.
    digest: ""
  # Number of pods.
  # @schema {"minimum": 0}
  replicas: 2
  # HTTPS port in the pod. Some control planes can reach only certain ports, such as 10250.
  # While a change of it rolls out, calls to the old pods fail.
  # @schema {"minimum": 1024, "maximum": 65535}
  port: 8443
  # Port of the probes.
  # @schema {"minimum": 1024, "maximum": 65535}
  healthPort: 8081
  # Port of /metrics.
  # @schema {"minimum": 1024, "maximum": 65535}
  metricsPort: 8082
  # Use the node's network, for a control plane that cannot reach pod addresses. Each pod then
  # needs a node of its own, and a rolling update one more.
  hostNetwork: false
  # How long the API server waits for a review.
  # @schema {"minimum": 1, "maximum": 30}
  timeoutSeconds: 10
  # What to do about parameters that break their plan's schema: `warn`, `deny` or `off`.
  # @schema {"type": ["string", "boolean"], "enum": ["warn", "deny", "off", false]}
  parameterSchema: warn
  # 4 or more logs every review.
  # @schema {"type": ["integer", "string"]}
  verbosity: 0
  # `text` or `json`.
  # @schema {"enum": ["text", "json"]}
  logFormat: text
  # Further arguments for the server.
  extraArgs: []
  # Further environment variables for the server.
  extraEnv: []
  # Name of the ServiceAccount.
  serviceAccount: service-catalog-webhook
  # Requests and limits. The memory covers 10,000 instances and 1,000 plans with room for a burst
  # of large reviews; add 1 MiB for each further 1,000 instances or bindings.
  resources:
    requests: {cpu: 10m, memory: 32Mi}
    limits: {memory: 96Mi}
  # The Deployment's strategy.
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0}
  # How long a new pod must be ready before a rollout goes on.
  minReadySeconds: 1
  # Annotations of the pods.
  annotations: {}
  # Annotations of the two webhook configurations, such as a CA injector's.
  configurationAnnotations: {}
  # Node selector, merged over the shared one.
  nodeSelector: {}
  # Replaces the default spread over nodes and zones.
  topologySpreadConstraints: []
  healthcheck:
    # Give the pods their probes.
    enabled: true
  podDisruptionBudget:
    # Create a PodDisruptionBudget, if there is more than one replica.
    enabled: true
    # How many pods a drain may take at once.
    # @schema {"type": ["integer", "string"]}
    maxUnavailable: 1
  flowSchema:
    # Create FlowSchemas, so that neither the server's lookups nor the controller's Lease queue behind writes.
    enabled: true
    # The PriorityLevelConfiguration for the server's calls to the API server.
    priorityLevel: workload-high
  service:
    # The Service's type. `ExternalName` is for a server that runs outside the cluster.
    # @schema {"enum": ["ClusterIP", "NodePort", "LoadBalancer", "ExternalName"]}
    type: ClusterIP
    # The Service's port.
    # @schema {"minimum": 1, "maximum": 65535}
    port: 443
    # A fixed address, for `ClusterIP`.
    clusterIP: ""
    # The server's host, for `ExternalName`.
    externalName: ""
    nodePort:
      # The node port, for `NodePort`.
      securePort: 31443

certificates:
  # `managed`: the server keeps its own CA and `caBundle`. `certManager`: cert-manager does.
  # `existingSecret`: you do.
  # @schema {"enum": ["managed", "certManager", "existingSecret"]}
  mode: managed
  managed:
    # Lifetime of a CA, in `h`, `m` or `s`. The next one is made when a third is left.
    # @schema {"pattern": "^([0-9.]+(ms|s|m|h))+$"}
    caLifetime: 8760h
    # Lifetime of each pod's certificate.
    # @schema {"pattern": "^([0-9.]+(ms|s|m|h))+$"}
    lifetime: 24h
  certManager:
    # An issuer of yours that fills in `ca.crt`, as `name` and `kind`. Empty makes a private CA.
    issuerRef: {}
    # Lifetime of the certificate.
    # @schema {"pattern": "^([0-9.]+(ms|s|m|h))+$"}
    duration: 2160h
  existingSecret:
    # A Secret with `tls.crt` and `tls.key`, valid for `<release>-catalog-webhook.<namespace>.svc`.
    name: ""
    # Its CA, as PEM. Leave it empty only if an injector fills in `caBundle`. While the mode changes,
    # it also holds the CA of the old pods.
    caBundle: ""
  clientCA:
    # A ConfigMap with a CA. If set, only callers with a certificate from it are let in.
    configMap: ""
    # The ConfigMap's key.
    key: ca.crt

controllerManager:
  # Deploy the controller-manager, which talks to the brokers.
  enabled: true
  # Number of pods. They elect a leader through a Lease.
  # @schema {"minimum": 0}
  replicas: 1
  # Log verbosity.
  # @schema {"type": ["integer", "string"]}
  verbosity: 2
  # `text` or `json`.
  # @schema {"enum": ["text", "json"]}
  logFormat: text
  # Further arguments, such as `--concurrent-syncs=20`.
  extraArgs: []
  # Further environment variables, such as `HTTPS_PROXY`.
  extraEnv: []
  # How often waiting objects are looked at again, and bindings' Secrets are looked for.
  resyncInterval: 5m
  # How often a broker's catalog is fetched, unless the broker says otherwise.
  brokerRelistInterval: 24h
  # Pass `brokerRelistInterval` on.
  brokerRelistIntervalActivated: true
  # The longest pause between retries.
  operationPollingMaximumBackoffDuration: 20m
  # How long to wait for a broker's answer.
  osbApiRequestTimeout: 60s
  profiling:
    # Turn off the Go controller's `/debug/pprof`, which needs no login.
    disabled: true
    # Profile the Go controller's lock contention.
    contentionProfiling: false
  # Name of the ServiceAccount.
  serviceAccount: service-catalog-controller-manager
  # Requests and limits. Empty requests 10m and 32Mi, with a limit of 256Mi, which covers 50,000
  # instances beside the largest catalog. For the Go controller it requests 100m and 30Mi.
  resources: {}
  # How long a new pod must be ready before a rollout goes on.
  minReadySeconds: 1
  # Annotations of the pods.
  annotations: {}
  # Node selector, merged over the shared one.
  nodeSelector: {}
  # The value of the pods' `prometheus.io/scrape` annotation.
  enablePrometheusScrape: false
  healthcheck:
    # Give the pods their probes.
    enabled: true
  service:
    # The Service's type.
    # @schema {"enum": ["ClusterIP", "NodePort", "LoadBalancer"]}
    type: ClusterIP
    # A fixed address, for `ClusterIP`.
    clusterIP: ""
    nodePort:
      # The node port, for `NodePort`.
      securePort: 30444

# Setting this or any of the next three keeps the Go controller, with its known faults. This is its
# whole image reference, in place of those three.
image: ""
# The registry of the Go controller's image. Empty means the fork's, `registry.drycc.cc`.
imageRegistry: ""
# Its organisation. Empty means `drycc-addons`.
imageOrg: ""
# Its tag. Empty means `0.5.3`. Put one that looks like a number in quotes.
# @schema {"type": ["string", "number"]}
imageTag: ""
# Pull policy of every image.
# @schema {"enum": ["Always", "IfNotPresent", "Never"]}
imagePullPolicy: IfNotPresent
# Pull secrets of every pod.
imagePullSecrets: []

# Record who asked for a service, and tell brokers.
originatingIdentityEnabled: true
# Merge a class's and plan's default parameters into new instances.
servicePlanDefaultsEnabled: false
# Let brokers bind and unbind in the background.
asyncBindingOperationsEnabled: false
# Delete an instance's bindings with it.
cascadingDeletionEnabled: false
# Leave ServiceBrokers and their classes and plans unattended.
namespacedServiceBrokerDisabled: false

# Create roles and bindings.
rbacEnable: true
# The API version of those.
rbacApiVersion: rbac.authorization.k8s.io/v1
userRoles:
  # Add the catalog's kinds to the built-in `view`, `edit` and `admin` roles.
  aggregate: true
  # Let `edit` and `admin` also write ServiceBrokers, and so make the controller call any URL.
  editBrokers: false
  # Groups that may browse cluster-scoped classes and plans, such as `system:authenticated`. `kubectl catalog marketplace` needs it.
  catalogReaders: []

# Security context of every pod, merged over one that passes the `restricted` level.
securityContext: {}
# Affinity of every pod. Rendered as a template.
affinity: {}
# Node selector of every pod.
nodeSelector: {}
# Tolerations of every pod.
tolerations: []
# Further labels of every pod. Rendered as a template.
podLabels: {}
# Priority class of every pod.
priorityClassName: ""

networkPolicy:
  # Create a NetworkPolicy for the webhook's pods.
  enabled: false
  # Peers that may call the webhooks. Empty means any, since few networks can select the API server.
  webhookFrom: []
  # Peers that may scrape. Empty means any.
  metricsFrom: []
  # Egress rules. The server calls only the API server.
  egress:
    - ports: [{port: 443, protocol: TCP}, {port: 6443, protocol: TCP}]

monitoring:
  serviceMonitor:
    # Create ServiceMonitors for the webhook and the controller-manager.
    enabled: false
    # Labels that your Prometheus selects it by.
    labels: {}
    # Time between scrapes.
    interval: 30s
  prometheusRule:
    # Create alerts. They expect the ServiceMonitors' `job` labels.
    enabled: false
    # Where your readers find `docs/runbooks.md`. Each alert links to its own entry there. A published
    # chart has it filled in.
    runbookUrl: docs/runbooks.md
    # Labels that your Prometheus selects it by.
    labels: {}
  dashboard:
    # Create a ConfigMap with a Grafana dashboard.
    enabled: false
    # Labels that Grafana's sidecar selects it by.
    labels: {grafana_dashboard: "1"}

backup:
  # Take backups with a CronJob, whose account can only read the catalog.
  enabled: false
  # When to take one.
  schedule: "17 2 * * *"
  # How many to keep.
  # @schema {"minimum": 1, "maximum": 65535}
  keep: 14
  # The volume that holds them, such as `persistentVolumeClaim: {claimName: catalog-backups}`. Its data
  # should outlive this namespace and this cluster.
  volume: {}
  # How old the last backup may get before an alert fires.
  # @schema {"minimum": 1}
  alertAfterHours: 26
  # Arguments of a Job that restores from that volume. Only for `helm template`; see `docs/backup.md`.
  restoreArgs: []

migration:
  # Carry a 0.2 release's objects across this upgrade, with a Job before it and one after.
  enabled: false
  # A claim for the backup. Empty makes a new one for each upgrade, which is kept.
  existingClaim: ""
  # The size of that new claim.
  size: 1Gi
  # Delete the objects from the aggregated server once they are backed up. Needed if it shares the
  # cluster's etcd.
  deleteSource: false
  # Further arguments for the restore, such as `--outside-owners=drop`.
  restoreArgs: []
  # Further RBAC rules for the Jobs, which must be able to get the owners of catalog objects.
  extraRules: []

cleanup:
  # On uninstall, remove the CRDs and every catalog object. While instances or bindings exist it
  # refuses, and the uninstall fails; `docs/install.md` says what to do then.
  enabled: false
  # Go on even then, and leave their services at the brokers.
  abandonServices: false

persistence:
  # Storage class of the claim that holds a migration's backup. `-` means none.
  storageClass: ""
