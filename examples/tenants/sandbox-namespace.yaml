# A namespace that the policy dev selects.
apiVersion: v1
kind: Namespace
metadata:
  name: sandbox
  labels: {tier: dev}
