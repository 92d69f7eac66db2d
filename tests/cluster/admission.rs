use std::fs;

use anyhow::ensure;
use serde_json::json;
use xtask::harness::{Catalog, WEBHOOK, eventually};

use crate::fixture::{
    MUTATING_CONFIGURATIONS, binary, files, instance, object, populate, shared, url,
};

fn cause(field: &str, reason: &str) -> Vec<(String, String)> {
    vec![(field.into(), reason.into())]
}

#[test]
fn manifests_get_their_stated_verdicts() {
    let files = files(&["tests/data/manifests"]);
    assert_eq!(files.len(), 24);
    for file in files {
        let text = fs::read_to_string(&file).unwrap();
        let result = shared().plane.kubectl(&["create", "--dry-run=server", "-f", "-"], &text);
        match text.lines().next().unwrap().strip_prefix("# expect: denied ") {
            Some(path) => assert!(
                result.as_ref().is_err_and(|error| error.to_string().contains(path)),
                "{file:?}: {result:?}"
            ),
            None => assert!(result.is_ok(), "{file:?}: {result:?}"),
        }
    }
}

#[test]
fn a_tenant_cannot_reach_past_their_own_access() {
    let Catalog { plane, pod: _ } = shared();
    for namespace in ["tenant", "victim"] {
        plane.namespace(namespace).unwrap();
    }
    plane
        .kubectl(
            &[
                "create",
                "rolebinding",
                "eve",
                "-n",
                "tenant",
                "--clusterrole=servicecatalog.k8s.io:edit",
                "--user=eve",
            ],
            "",
        )
        .unwrap();
    let eve = plane.api.as_user("eve");
    let instances = url("ServiceInstance", "tenant");
    let own =
        eventually("the role counts", || eve.post(&instances, instance("own"))?.ok()).unwrap();
    assert_eq!(own["spec"]["userInfo"]["username"], "eve");

    let refs = eve
        .patch(&format!("{instances}/own"), json!({"spec": {"serviceClassRef": {"name": "gold"}}}))
        .unwrap();
    assert_eq!(refs.causes(), cause("spec.serviceClassRef", "FieldValueForbidden"));
    assert_eq!(
        eve.patch(&format!("{instances}/own/status"), json!({"status": {}})).unwrap().code,
        403
    );

    let transforms =
        json!([{"addKeysFrom": {"secretRef": {"namespace": "victim", "name": "keys"}}}]);
    let thief = object(
        "ServiceBinding",
        "thief",
        json!({"instanceRef": {"name": "own"}, "secretTransforms": transforms}),
    );
    let reply = eve.post(&url("ServiceBinding", "tenant"), thief).unwrap();
    assert_eq!(
        reply.causes(),
        cause("spec.secretTransforms[0].addKeysFrom.secretRef", "FieldValueForbidden")
    );

    let theirs = plane
        .api
        .post(&url("ServiceInstance", "victim"), instance("crown-jewels"))
        .unwrap()
        .ok()
        .unwrap();
    let copy = object(
        "ServiceInstance",
        "copy",
        json!({"serviceClassName": "a", "servicePlanName": "b", "externalID": theirs["spec"]["externalID"]}),
    );
    let reply = eve.post(&instances, &copy).unwrap();
    assert_eq!(reply.causes(), cause("spec.externalID", "FieldValueForbidden"));
    let role = "--clusterrole=servicecatalog.k8s.io:choose-external-id";
    plane.kubectl(&["create", "clusterrolebinding", "eve-ids", role, "--user=eve"], "").unwrap();
    eventually("the copy is denied even to one who may choose an ID", || {
        let reply = eve.post(&format!("{instances}?dryRun=All"), &copy)?;
        ensure!(
            reply.causes() == cause("spec.externalID", "FieldValueDuplicate")
                && !reply.text.contains("crown-jewels"),
            "{reply:?}"
        );
        Ok(())
    })
    .unwrap();
}

#[test]
fn a_default_plan_is_found_the_moment_that_it_exists() {
    let plane = &shared().plane;
    plane.namespace("prompt").unwrap();
    for n in 0..10 {
        let class = format!("class {n}");
        let plan = format!("plan-{n}");
        let mut spec = json!({
            "serviceBrokerName": "b",
            "externalName": class,
            "externalID": plan,
            "description": "d",
        });
        plane
            .api
            .post(&url("ServiceClass", "prompt"), object("ServiceClass", &plan, spec.clone()))
            .unwrap()
            .ok()
            .unwrap();
        (spec["serviceClassRef"], spec["externalName"]) = (json!({"name": plan}), json!(plan));
        plane
            .api
            .post(&url("ServicePlan", "prompt"), object("ServicePlan", &plan, spec))
            .unwrap()
            .ok()
            .unwrap();
        let created = plane.api.post(
            &url("ServiceInstance", "prompt"),
            object("ServiceInstance", &plan, json!({"serviceClassExternalName": class})),
        );
        assert_eq!(created.unwrap().ok().unwrap()["spec"]["servicePlanExternalName"], plan);
    }
}

#[test]
fn empty_values_can_be_applied_again_and_again() {
    let plane = &shared().plane;
    plane.namespace("gitops").unwrap();
    for manifest in [
        object(
            "ServiceInstance",
            "a",
            json!({
                "serviceClassName": "c",
                "servicePlanName": "p",
                "parameters": null,
                "parametersFrom": null,
            }),
        ),
        object(
            "ServiceBroker",
            "a",
            json!({"url": "https://b.example", "caBundle": "", "relistDuration": "15m", "authInfo": null}),
        ),
        object("ServiceBroker", "b", json!({"url": "https://b.example", "caBundle": "Y2Vy\ndA=="})),
        object(
            "ServiceBinding",
            "a",
            json!({
                "instanceRef": {"name": "a"},
                "secretTransforms": [{"addKey": {"key": "k", "value": ""}}],
            }),
        ),
    ] {
        let url = format!(
            "{}/{}",
            url(manifest["kind"].as_str().unwrap(), "gitops"),
            manifest["metadata"]["name"].as_str().unwrap()
        );
        let [first, second] =
            [(); 2].map(|()| plane.api.apply(&url, &manifest).unwrap().ok().unwrap());
        assert_eq!(
            (&first["spec"], &second["metadata"]["generation"]),
            (&second["spec"], &json!(1))
        );
    }
}

#[test]
fn deny_mode_refuses_what_the_schema_does() {
    let Catalog { plane, pod } =
        &Catalog::start(binary(), json!({"webhook": {"parameterSchema": "deny"}})).unwrap();
    populate(plane);
    pod.wait_for_cache("ClusterServicePlan", 3).unwrap();
    let instances = url("ServiceInstance", "default");
    let create = |parameters| {
        let spec = json!({
            "clusterServiceClassExternalName": "postgres",
            "clusterServicePlanExternalName": "small",
            "parameters": parameters,
        });
        plane.api.post(&instances, object("ServiceInstance", "db", spec)).unwrap()
    };
    let short = create(json!({"adminPassword": "hunter2"}));
    assert_eq!(short.causes(), cause("spec.parameters.adminPassword", "FieldValueInvalid"));
    assert!(!short.text.contains("hunter2") && !pod.process.log().contains("hunter2"));
    assert_eq!(create(json!({"storageGiB": 10})).warnings, [""; 0]);

    let grow = || {
        plane
            .api
            .patch(&format!("{instances}/db"), json!({"spec": {"parameters": {"storageGiB": 500}}}))
            .unwrap()
    };
    assert_eq!(grow().causes(), cause("spec.parameters.storageGiB", "FieldValueInvalid"));
    let schemas = json!({
        "spec": {
            "instanceCreateParameterSchema": {"$ref": "#"},
            "serviceBindingCreateParameterSchema": {"required": ["role"]},
        },
    });
    plane
        .api
        .patch(&format!("{}/plan-2", url("ClusterServicePlan", "")), schemas)
        .unwrap()
        .ok()
        .unwrap();
    grow().ok().unwrap();
    let binding = object("ServiceBinding", "db", json!({"instanceRef": {"name": "db"}}));
    eventually("the binding is denied", || {
        let reply =
            plane.api.post(&(url("ServiceBinding", "default") + "?dryRun=All"), &binding)?;
        ensure!(reply.causes() == cause("spec.parameters.role", "FieldValueRequired"), "{reply:?}");
        Ok(())
    })
    .unwrap();
}

/// A second registration has the mutator called twice, as a reinvocation does.
#[test]
fn a_generated_id_needs_no_permission_when_the_mutator_is_called_again() {
    let Catalog { plane, pod } = &Catalog::start(binary(), json!({})).unwrap();
    let mut again = plane.api.get(&format!("{MUTATING_CONFIGURATIONS}/{WEBHOOK}")).unwrap().json();
    again["metadata"] = json!({"name": "again"});
    plane.api.post(MUTATING_CONFIGURATIONS, again).unwrap().ok().unwrap();
    let role = "--clusterrole=servicecatalog.k8s.io:edit";
    plane.kubectl(&["create", "clusterrolebinding", "eve", role, "--user=eve"], "").unwrap();

    let eve = plane.api.as_user("eve");
    let mut binding = object("ServiceBinding", "", json!({"instanceRef": {"name": "db"}}));
    binding["metadata"] = json!({"generateName": "db-"});
    let calls = || {
        let labels = ["/mutating-servicebindings"];
        pod.metric("controller_runtime_webhook_requests_total", &labels).unwrap_or_default()
    };
    eventually("a create passes through both calls", || {
        let before = calls();
        eve.post(&url("ServiceBinding", "default"), &binding)?.ok()?;
        ensure!(calls() >= before + 2.0);
        Ok(())
    })
    .unwrap();
}
