# An instance of a paid plan needs the label owner. This takes Kubernetes 1.30.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: paid-plans-have-an-owner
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
      expression: oldObject == null || object.spec != oldObject.spec || oldObject.metadata.?labels.?owner.hasValue()
    - name: not-being-deleted
      expression: "!has(object.metadata.deletionTimestamp)"
    - name: is-paid
      expression: object.metadata.?annotations[?'servicecatalog.k8s.io/free'].orValue('') == 'false'
  validations:
    - expression: object.metadata.?labels.?owner.orValue('') != ''
      message: an instance of a paid plan needs the label owner
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: paid-plans-have-an-owner
spec:
  policyName: paid-plans-have-an-owner
  validationActions: [Deny]
