//! `service-catalog audit`, on objects that no webhook of ours has seen.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use service_catalog::api::{FINALIZER, Kind, policy};
use xtask::harness::{CRDS, ControlPlane, POLICIES, eventually, tools};

use crate::{
    fixture::{expect, object, tool, url},
    proxy::{Proxy, is_write},
};

/// Installs CRDs with no schema, as the original does.
fn install_the_originals_crds(plane: &ControlPlane) {
    for kind in Kind::ALL {
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let spec = json!({
            "group": "servicecatalog.k8s.io",
            "scope": kind.scope.pick("Cluster", "Namespaced"),
            "names": {"kind": kind.name(), "plural": kind.plural()},
            "versions": [{"name": "v1beta1", "served": true, "storage": true, "schema": schema}],
        });
        let metadata = json!({"name": kind.crd_name(), "annotations": {"api-approved.kubernetes.io": "unapproved"}});
        plane.api.post(CRDS, json!({"metadata": metadata, "spec": spec})).unwrap().ok().unwrap();
    }
}

#[test]
fn it_finds_what_an_upgrade_would_meet_and_changes_nothing() {
    let plane = &ControlPlane::start(&tools::KUBERNETES).unwrap();
    assert!(expect(2, tool(plane, "audit")).contains("is the catalog installed?"));
    install_the_originals_crds(plane);
    let kubectl = |command: &str| plane.kubectl(&command.split(' ').collect::<Vec<_>>(), "");
    eventually("it is served", || {
        kubectl(&format!("apply -f {}", xtask::repo("examples/catalog.yaml").display()))
    })
    .unwrap();
    ["a", "b"].into_iter().for_each(|name| plane.namespace(name).unwrap());
    kubectl("-n a create role secret --verb get --resource secrets --resource-name own").unwrap();
    kubectl("-n a create rolebinding secret --role secret --user dana").unwrap();

    let mut count = 0;
    let mut store = |kind: &str, path: &str, overlay: Value| {
        let (namespace, name) = path.split_once('/').unwrap();
        count += 1;
        let mut spec = match kind {
            "ServiceInstance" => {
                json!({"clusterServiceClassExternalName": "postgres", "clusterServicePlanExternalName": "small"})
            }
            _ => json!({"instanceRef": {"name": "fine"}, "secretName": name}),
        };
        spec["externalID"] = format!("00000000-0000-4000-8000-{count:012}").into();
        spec["userInfo"] = json!({"username": "dana"});
        let mut object = object(kind, name, spec);
        object["metadata"]["finalizers"] = json!([FINALIZER]);
        json_patch::merge(&mut object, &overlay);
        eventually("it is stored", || plane.api.post(&url(kind, namespace), &object)?.ok())
            .unwrap();
    };
    let from = |name: &str| json!({"spec": {"parametersFrom": [{"secretKeyRef": {"name": name, "key": "k"}}]}});
    store("ServiceInstance", "a/fine", from("own"));
    store("ServiceBinding", "a/fine", json!({}));
    assert!(
        expect(0, tool(plane, "audit --strict"))
            .contains("7 objects checked: 0 denied, 0 warnings")
    );

    let same_id = json!({"spec": {"externalID": "00000000-0000-4000-8000-00000000abcd"}});
    store("ServiceInstance", "a/twin", same_id.clone());
    store("ServiceInstance", "b/twin", same_id);
    store("ServiceInstance", "a/no-access", from("other"));
    store("ServiceInstance", "a/chosen", json!({"spec": {"externalID": "legacy"}}));
    store(
        "ServiceInstance",
        "a/unseen",
        json!({"metadata": {"finalizers": null}, "spec": {"externalID": null}}),
    );
    store("ServiceInstance", "a/wrong", json!({"spec": {"updateRequests": "x"}}));
    store(
        "ServiceInstance",
        "a/odd",
        json!({"spec": {"paramters": {}, "parameters": {"adminPassword": "hunter2"}}}),
    );
    store(
        "ServiceInstance",
        "b/large",
        json!({"spec": {"clusterServicePlanExternalName": "large"}}),
    );
    store("ServiceBinding", "a/same-secret", json!({"spec": {"secretName": "fine"}}));
    let foreign = json!([{"addKeysFrom": {"secretRef": {"namespace": "b", "name": "theirs"}}}]);
    store("ServiceBinding", "a/copier", json!({"spec": {"secretTransforms": foreign}}));
    kubectl(&format!("apply -f {}", xtask::repo("crds/catalogpolicies.yaml").display())).unwrap();
    let spec = json!({
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "b"}},
        "deny": [{"plans": ["large"]}],
    });
    let policy = json!({
        "apiVersion": policy::API_VERSION,
        "kind": "CatalogPolicy",
        "metadata": {"name": "b"},
        "spec": spec,
    });
    eventually("it is stored", || plane.api.post(POLICIES, &policy)?.ok()).unwrap();

    let proxy = Proxy::start(plane, |method, url, pass| {
        assert!(!is_write(method, url), "{method} {url}");
        pass()
    });
    let said = expect(1, proxy.route(tool(plane, "audit -o json")));
    let report: Value = serde_json::from_str(&said).unwrap();
    let brief = |found: &Value| {
        format!("{} {}/{} {}", found["severity"], found["namespace"], found["name"], found["field"])
            .replace('"', "")
    };
    let found: BTreeSet<_> = report["diagnostics"].as_array().unwrap().iter().map(brief).collect();
    let wanted = [
        "error a/chosen spec.externalID",
        "error a/copier spec.secretTransforms[0].addKeysFrom.secretRef",
        "error a/fine spec.secretName",
        "error a/no-access spec.parametersFrom[0].secretKeyRef",
        "error a/same-secret spec.secretName",
        "error a/twin spec.externalID",
        "error a/unseen metadata.finalizers",
        "error a/unseen spec.externalID",
        "error a/wrong spec.updateRequests",
        "error b/large spec.clusterServicePlanExternalName",
        "error b/twin spec.externalID",
        "warning a/copier spec.secretTransforms[0].addKeysFrom",
        "warning a/odd spec.parameters.adminPassword",
        "warning a/odd spec.paramters",
    ];
    assert_eq!(Vec::from_iter(&found), wanted);
    assert_eq!(report["denied"], 10);

    let text = expect(1, tool(plane, "audit"));
    for words in [
        r#"shared with "b/twin""#,
        r#"shared with "a/twin""#,
        r#"user "dana" may not get Secret "other""#,
    ] {
        assert!(text.contains(words), "{words}: {text}");
    }
    assert!(!said.contains("hunter2") && !text.contains("hunter2"));
    let github = expect(1, tool(plane, "audit -n b -o github"));
    assert!(
        github.starts_with(r#"::error title=ServiceInstance "large" in "b"::"#)
            && !github.contains("twin"),
        "{github}"
    );
}
