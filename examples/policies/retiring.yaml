# An old plan is on its way out. Once nobody is warned any more, change the action to Deny.
apiVersion: policy.servicecatalog.k8s.io/v1alpha1
kind: CatalogPolicy
metadata:
  name: retiring
spec:
  action: Warn
  deny:
    - {classes: [mysql], plans: [legacy]}
  message: This plan is being retired.
