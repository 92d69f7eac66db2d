# A database must name a region in Europe. This takes Kubernetes 1.30.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: databases-stay-in-europe
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [servicecatalog.k8s.io]
        apiVersions: [v1beta1]
        resources: [serviceinstances]
        operations: [CREATE, UPDATE]
  matchConditions:
    # Instances from before this policy can still be labelled and deleted.
    - name: concerns-this-rule
      expression: oldObject == null || object.spec != oldObject.spec
    - name: not-being-deleted
      expression: "!has(object.metadata.deletionTimestamp)"
    - name: is-a-database
      expression: object.metadata.?annotations[?'servicecatalog.k8s.io/class'].orValue('') == 'postgres'
  validations:
    - expression: >-
        has(dyn(object.spec).parameters) && has(dyn(object.spec).parameters.region) &&
        dyn(object.spec).parameters.region in ['eu-central', 'eu-west']
      message: spec.parameters.region must be eu-central or eu-west
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: databases-stay-in-europe
spec:
  policyName: databases-stay-in-europe
  validationActions: [Deny]
