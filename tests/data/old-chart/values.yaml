# Keys that only the old charts gave a meaning to, or gave another default.
image: example.com/service-catalog:old
imagePullPolicy: Always
rbacEnable: true
catalogRestrictionsEnabled: true
persistence:
  storageClass:
securityContext: {runAsUser: 1000}
podLabels: {owner: "{{ .Release.Name }}"}
webhook:
  verbosity: 10
  serviceAccount: my-webhook
  service: {port: 443, type: ClusterIP, nodePort: {securePort: 31443}}
  resources:
    limits: {cpu: 100m, memory: 45Mi}
controllerManager:
  leaderElection: {activated: true}
  osbApiRequestTimeout: 90s
