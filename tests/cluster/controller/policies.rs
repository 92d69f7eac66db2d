//! Every way round a CatalogPolicy that a tenant might try.

use std::thread;

use anyhow::ensure;
use serde_json::{Value, json};
use xtask::harness::{
    CRDS, Catalog, ControlPlane, Manager, POLICIES,
    broker::{Broker, catalog_of, example_catalog},
    eventually,
    http::Reply,
    tools,
};

use super::Team;
use crate::{
    fixture::{binary, object, url},
    service::Service,
};

fn postgres(plan: &str) -> Value {
    json!({"clusterServiceClassExternalName": "postgres", "clusterServicePlanExternalName": plan})
}

impl Team<'_> {
    fn dry_run(self, spec: &Value) -> Reply {
        let url = url("ServiceInstance", self.namespace) + "?dryRun=All";
        self.plane.api.post(&url, object("ServiceInstance", "trial", spec.clone())).unwrap()
    }

    #[track_caller]
    fn wait_for_denial(self, spec: &Value, words: &str) {
        eventually(words, || {
            let reply = self.dry_run(spec);
            ensure!(reply.code >= 400 && reply.text.contains(words), "{}", reply.text);
            Ok(())
        })
        .unwrap();
    }

    fn label(self, tier: &str) {
        let patch = json!({"metadata": {"labels": {"tier": tier}}});
        self.plane
            .api
            .patch(&format!("/api/v1/namespaces/{}", self.namespace), patch)
            .unwrap()
            .ok()
            .unwrap();
    }

    fn apply(self, path: &str) {
        self.plane.kubectl(&["apply", "-f", xtask::repo(path).to_str().unwrap()], "").unwrap();
    }
}

#[test]
fn no_way_of_naming_a_plan_gets_round_a_policy() {
    let Catalog { plane, pod } =
        &Catalog::start(binary(), json!({"v2alpha1": {"enabled": true}})).unwrap();
    let _manager = Manager::start(plane, binary(), &[]).unwrap();
    let team = Team::new(plane, "team");
    team.govern(json!({"deny": [{"plans": ["large", "shared"]}]}));
    pod.wait_for_cache("CatalogPolicy", 1).unwrap();

    team.create("ServiceInstance", "early", postgres("large"));
    let brokers = ["ClusterServiceBroker", "ServiceBroker"].map(|kind| team.example_broker(kind));
    team.wait_for("ServiceInstance", "early", "DeniedByPolicy");
    team.wait_for("ServiceInstance", "early", "can be ordered");
    pod.wait_for_cache("ServicePlan", 3).unwrap();

    for (prefix, scope) in [("clusterService", "Cluster"), ("service", "Namespace")] {
        for (style, class, plan) in [
            ("ExternalName", "postgres", "large"),
            ("ExternalID", "class-2", "plan-3"),
            ("Name", "class-2", "plan-3"),
        ] {
            let field = format!("{prefix}Plan{style}");
            let denied =
                team.dry_run(&json!({format!("{prefix}Class{style}"): class, &field: plan}));
            assert_eq!(denied.causes(), [(format!("spec.{field}"), "FieldValueForbidden".into())]);
        }
        let default_plan = team.dry_run(&json!({format!("{prefix}ClassExternalName"): "redis"}));
        assert!(default_plan.text.contains("does not allow"), "{}", default_plan.text);

        let spec = json!({"class": {"scope": scope, "externalName": "postgres"}, "plan": {"externalName": "large"}});
        let mut v2 = object("ServiceInstance", "v2", spec);
        v2["apiVersion"] = "servicecatalog.k8s.io/v2alpha1".into();
        let denied = plane
            .api
            .post(&url("ServiceInstance", "team").replace("v1beta1", "v2alpha1"), v2)
            .unwrap();
        assert_eq!(
            denied.causes(),
            [("spec.plan.externalName".into(), "FieldValueForbidden".into())],
            "{}",
            denied.text
        );
    }

    team.create("ServiceInstance", "db", postgres("small"));
    team.wait_for("ServiceInstance", "db", "ProvisionedSuccessfully");
    let changed =
        plane.api.patch(&team.path("ServiceInstance", "db"), json!({"spec": postgres("large")}));
    assert!(changed.unwrap().text.contains("does not allow"));
    team.patch(
        "ServiceInstance",
        "db",
        json!({"metadata": {"annotations": {"servicecatalog.k8s.io/plan": "tiny"}}}),
    );
    assert_eq!(
        team.get("ServiceInstance", "db")["metadata"]["annotations"]["servicecatalog.k8s.io/plan"],
        "small"
    );
    assert_eq!(brokers.each_ref().map(|broker| broker.calls("PUT").len()), [1, 0]);

    team.govern(json!({"action": "Warn", "deny": [{"plans": ["large"]}]}));
    team.wait_for("ServiceInstance", "early", "ProvisionedSuccessfully");
    assert!(team.dry_run(&postgres("large")).warnings[0].contains("does not allow"));
    for action in ["Deny", "Warn"] {
        let labels = [r#"policy="team""#, action];
        assert!(pod.metric("service_catalog_policy_violations_total", &labels).unwrap() > 0.0);
    }

    // kubectl is not the only client, and others do not ask for strict validation.
    let misspelled =
        plane.api.patch(&format!("{POLICIES}/team"), json!({"spec": {"allow": [{"plan": ["a"]}]}}));
    assert!(misspelled.unwrap().text.contains("did you mean"));
    plane
        .api
        .delete(&format!("{CRDS}/catalogpolicies.policy.servicecatalog.k8s.io"))
        .unwrap()
        .ok()
        .unwrap();
    pod.wait_for_cache("CatalogPolicy", 0).unwrap();
    assert_eq!(team.dry_run(&postgres("large")).code, 201);
}

#[test]
fn the_examples_do_what_they_say() {
    let Catalog { plane, pod } = &Catalog::start(binary(), json!({})).unwrap();
    let _manager = Manager::start(plane, binary(), &[]).unwrap();
    let team = Team::new(plane, "team");
    let _broker = team.example_broker("ClusterServiceBroker");
    team.apply("examples/policies");
    pod.wait_for_cache("CatalogPolicy", 3).unwrap();
    let listed = plane.kubectl(&["get", "catalogpolicies"], "").unwrap();
    assert!(
        listed.contains("Warn") && listed.contains("Deny") && listed.contains("production"),
        "{listed}"
    );

    for n in 0..10 {
        let name = format!("new-{n}");
        let namespace = json!({"metadata": {"name": name, "labels": {"tier": "dev"}}});
        plane.api.post("/api/v1/namespaces", namespace).unwrap().ok().unwrap();
        assert!(
            Team { plane, namespace: &name }
                .dry_run(&postgres("large"))
                .text
                .contains("platform team")
        );
    }
    team.dry_run(&postgres("large")).ok().unwrap();
    team.label("dev");
    team.wait_for_denial(&postgres("large"), "platform team");
    // A tenant's own broker calls its plan free.
    let own = Broker::start(catalog_of("own")).unwrap();
    team.create("ServiceBroker", "own", json!({"url": own.url}));
    team.wait_for_denial(
        &json!({"serviceClassName": "own", "servicePlanName": "own"}),
        "does not allow",
    );
    team.label("production");
    let large = team.dry_run(&postgres("large")).ok().unwrap();
    eventually("the label is set", || {
        ensure!(team.dry_run(&postgres("large")).text.contains("prevent-deletion"), "{large}");
        Ok(())
    })
    .unwrap();

    let by_id = |region: &str| {
        json!({
            "clusterServiceClassExternalID": "class-2",
            "clusterServicePlanExternalID": "plan-3",
            "parameters": {"region": region},
        })
    };
    team.apply("examples/admission-policies/region.yaml");
    team.wait_for_denial(&by_id("us-east"), "eu-central");
    team.wait_for_denial(&postgres("large"), "eu-central");
    team.dry_run(&by_id("eu-west")).ok().unwrap();
    team.apply("examples/admission-policies/owner.yaml");
    team.wait_for_denial(&by_id("eu-west"), "label owner");
    team.dry_run(&json!({"clusterServiceClassExternalName": "redis"})).ok().unwrap();
    let mut owned = object("ServiceInstance", "owned", by_id("eu-west"));
    owned["metadata"]["labels"] = json!({"owner": "orders"});
    plane.api.post(&url("ServiceInstance", "team"), owned).unwrap().ok().unwrap();
    team.wait_for("ServiceInstance", "owned", "ProvisionedSuccessfully");

    // Such a policy also stops an instance whose plan is known only later.
    team.create(
        "ServiceInstance",
        "early",
        json!({"serviceClassName": "late", "servicePlanName": "late"}),
    );
    let mut catalog = catalog_of("late");
    catalog["services"][0]["plans"][0]["free"] = false.into();
    let late = Broker::start(catalog).unwrap();
    team.create("ServiceBroker", "late", json!({"url": late.url}));
    team.wait_for("ServiceInstance", "early", "label owner");
    assert_eq!(late.held(), 0);
}

#[test]
fn fifty_racing_creates_against_a_quota_of_three_get_three_services() {
    let plane = &ControlPlane::start(&tools::KUBERNETES).unwrap();
    plane.install(&tools::HELM, json!({})).unwrap();
    let service = Service::start(plane.webhook_port);
    let pods = [(); 2].map(|()| service.add(plane));
    pods.iter().for_each(|pod| service.wait_for(pod));
    plane.wait_for_webhooks().unwrap();
    let _manager =
        Manager::start(plane, binary(), &["--operation-polling-maximum-backoff-duration=2s"])
            .unwrap();
    let team = Team::new(plane, "team");
    team.govern(json!({"quotas": [{"max": 3}]}));
    pods.iter().for_each(|pod| pod.wait_for_cache("CatalogPolicy", 1).unwrap());

    // Half are stored before their class is there, so some certainly wait. The others race the
    // class, the controller and each other.
    let race = |numbers: std::ops::Range<u32>| {
        thread::scope(|scope| {
            for n in numbers {
                let instance = object("ServiceInstance", &format!("i{n}"), postgres("large"));
                scope.spawn(|| plane.api.post(&url("ServiceInstance", "team"), instance).unwrap());
            }
        });
    };
    race(0..25);
    let broker = Broker::start(example_catalog().unwrap()).unwrap();
    team.create("ClusterServiceBroker", "data-services", json!({"url": broker.url}));
    race(25..50);
    let provisioned = |calls: usize| {
        let settled = || {
            let list = plane.api.get(&url("ServiceInstance", "team"))?.ok()?;
            let items = list["items"].as_array().unwrap().iter();
            let others =
                items.filter(|item| item["status"]["conditions"][0]["reason"] != "DeniedByPolicy");
            let names: Vec<_> =
                others.map(|item| item["metadata"]["name"].as_str().unwrap().to_owned()).collect();
            ensure!(
                names.len() == 3 && broker.held() == 3 && broker.calls("PUT").len() >= calls,
                "{names:?}"
            );
            Ok(names)
        };
        let names = eventually("three are provisioned and the others wait", settled).unwrap();
        assert_eq!(broker.calls("PUT").len(), calls);
        names
    };
    let first = provisioned(3).remove(0);
    team.delete("ServiceInstance", &first);
    assert!(!provisioned(4).contains(&first));
    for pod in &pods {
        assert!(pod.metric("service_catalog_reviews_total", &[]).unwrap() > 0.0);
    }
}
