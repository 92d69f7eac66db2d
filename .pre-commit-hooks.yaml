- id: service-catalog-check
  name: Check Service Catalog manifests
  description: Runs the admission webhooks' rules on the changed manifests
  entry: service-catalog check --changed
  language: rust
  types_or: [yaml, json]
  # An instance and its binding, or a policy, may be in different files.
  require_serial: true
