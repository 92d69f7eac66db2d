# `kubectl apply -k .` installs the catalog into the namespace `catalog`. It needs cert-manager.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [crds, webhooks, certs, controller]
