# Health checks for Argo CD. Add these keys to its ConfigMap:
#   kubectl -n argocd patch configmap argocd-cm --patch-file examples/argocd/health.yaml
data:
  resource.customizations.health.servicecatalog.k8s.io_ServiceInstance: &check |
    local status = obj.status or {}
    local generation = obj.metadata.generation
    local conditions = {}
    for _, condition in ipairs(status.conditions or {}) do
      conditions[condition.type] = condition
    end

    local function holds(name)
      return conditions[name] ~= nil and conditions[name].status == "True"
    end

    local function health(state, name)
      return {status = state, message = conditions[name].message or conditions[name].reason}
    end

    if obj.metadata.deletionTimestamp ~= nil then
      return {status = "Progressing", message = "It is being deleted"}
    end
    if conditions.Ready == nil or (status.observedGeneration or generation) ~= generation then
      return {status = "Progressing", message = "Waiting for the controller"}
    end
    if conditions.Ready.reason == "Paused" then
      return health("Suspended", "Ready")
    end
    if holds("Ready") then
      -- The Go controller writes no observedGeneration on brokers and bindings.
      if (status.observedGeneration or status.reconciledGeneration) ~= generation then
        return {status = "Progressing", message = "Waiting for the controller"}
      end
      return health("Healthy", "Ready")
    end
    if holds("Failed") then
      return health("Degraded", "Failed")
    end
    if holds("Stalled") then
      return health("Degraded", "Stalled")
    end
    return health("Progressing", "Ready")
  resource.customizations.health.servicecatalog.k8s.io_ServiceBinding: *check
  resource.customizations.health.servicecatalog.k8s.io_ServiceBroker: *check
  resource.customizations.health.servicecatalog.k8s.io_ClusterServiceBroker: *check
