//! Restoring a backup whose catalog went on running.

use serde_json::{Value, json};
use service_catalog::api::{PAUSED_ANNOTATION, RESTORING_ANNOTATION};
use xtask::harness::{
    Catalog, Manager, POLICIES, Scratch,
    broker::{Broker, catalog_of, reply},
};

use super::{
    Team,
    recovery::{back_up, restore},
};
use crate::{
    fixture::{binary, expect, object, tool, url},
    migration::CONTROLLER,
    proxy::{Proxy, is_write},
};

const INSTANCE: &str = "ServiceInstance";

impl Team<'_> {
    /// A broker `db` with the plans `db` and `large`, whose bindings can be fetched.
    pub(super) fn broker_with_two_plans(self) -> Broker {
        let mut catalog = catalog_of("db");
        let service = &mut catalog["services"][0];
        service["plan_updateable"] = true.into();
        service["bindings_retrievable"] = true.into();
        let large = json!({"id": "large", "name": "large-plan", "description": "A plan"});
        service["plans"].as_array_mut().unwrap().push(large);
        let broker = Broker::start(catalog).unwrap();
        self.create("ServiceBroker", "db", json!({"url": broker.url}));
        self.wait_for("ServiceBroker", "db", "FetchedCatalog");
        broker
    }

    fn pause_of(self, kind: &str, name: &str) -> Value {
        self.get(kind, name)["metadata"]["annotations"][PAUSED_ANNOTATION].take()
    }
}

fn changes(broker: &Broker) -> [usize; 3] {
    ["PUT", "PATCH", "DELETE"].map(|method| broker.calls(method).len())
}

#[test]
fn what_was_not_at_rest_comes_back_paused_and_nobody_else_is_stopped() {
    let Catalog { plane, pod: _pod } = &Catalog::start(binary(), json!({})).unwrap();
    let manager = Manager::start(plane, binary(), &[]).unwrap();
    let team = Team::new(plane, "team");
    let broker = team.broker_with_two_plans();
    let names = ["at-rest", "deleted", "shrunk"];
    for name in names {
        team.order(name, "db");
        team.wait_for(INSTANCE, name, "ProvisionedSuccessfully");
    }
    drop(manager);
    team.delete(INSTANCE, "deleted");
    team.patch(INSTANCE, "shrunk", json!({"spec": {"parameters": {"gigabytes": 20}}}));
    let folder = &plane.scratch.path("backup");
    back_up(plane, folder);
    team.patch(INSTANCE, "deleted", json!({"metadata": {"finalizers": null}}));
    team.lose(INSTANCE, "at-rest");
    team.lose(INSTANCE, "shrunk");
    let _manager = Manager::start(plane, binary(), &["--leader-elect=false"]).unwrap();

    let said =
        expect(0, restore(plane, folder, "--only-namespace team --source-is-gone --dry-run"));
    assert_eq!(said.matches("it comes back paused").count(), 2, "{said}");
    assert!(said.contains(&format!("{PAUSED_ANNOTATION}-")), "{said}");
    let proxy = Proxy::start(plane, |method, url, pass| {
        let stops = url.contains("/deployments/") || url.contains("/customresourcedefinitions/");
        assert!(!(is_write(method, url) && stops), "{method} {url}");
        pass()
    });
    expect(0, proxy.route(restore(plane, folder, "--only-namespace team")));
    assert_eq!(names.map(|name| team.pause_of(INSTANCE, name).is_string()), [false, true, true]);
    team.bound("new", "db");
    assert_eq!(changes(&broker), [5, 0, 0]);

    team.patch(INSTANCE, "shrunk", json!({"spec": {"parameters": {"gigabytes": 500}}}));
    for name in ["deleted", "shrunk"] {
        team.annotate(INSTANCE, name, "paused", None);
    }
    team.wait_for(INSTANCE, "shrunk", "InstanceUpdatedSuccessfully");
    team.wait_for(INSTANCE, "deleted", "ProvisionedSuccessfully");
    assert_eq!(changes(&broker), [5, 1, 0]);
    assert_eq!(broker.calls("PATCH")[0].body["parameters"], json!({"gigabytes": 500}));
}

#[test]
fn the_broker_is_asked_about_bindings_and_plans_and_must_know_something() {
    let Catalog { plane, pod: _pod } = &Catalog::start(binary(), json!({})).unwrap();
    let _manager = Manager::start(plane, binary(), &[]).unwrap();
    let team = Team::new(plane, "team");
    let broker = team.broker_with_two_plans();
    team.bound("revoked", "db");
    team.bound("moved", "db");
    let folder = &plane.scratch.path("backup");
    back_up(plane, folder);
    team.delete("ServiceBinding", "revoked");
    team.wait_until_gone("ServiceBinding", "revoked");
    let moved = team.get(INSTANCE, "moved")["spec"]["externalID"].as_str().unwrap().to_owned();
    team.lose("ServiceBinding", "moved");
    team.lose(INSTANCE, "moved");

    broker.script(|call| (call.uri.path() != "/v2/catalog").then(|| reply(404, &json!({}))));
    let said = expect(1, restore(plane, folder, "--only-namespace team"));
    assert!(said.contains("knows none of the backup's services"), "{said}");

    broker.script(move |call| {
        let is_asked = call.method == "GET" && call.uri.path().ends_with(&moved);
        is_asked.then(|| reply(200, &json!({"plan_id": "large"})))
    });
    let said = expect(0, restore(plane, folder, "--only-namespace team"));
    assert!(said.contains("ServiceBinding/team/revoked: left out"), "{said}");
    assert_eq!(team.get("ServiceBinding", "revoked")["code"], 404);
    assert!(team.pause_of(INSTANCE, "moved").as_str().unwrap().contains("large-plan"));
    team.wait_for(INSTANCE, "moved", "Paused");
    team.patch(INSTANCE, "moved", json!({"spec": {"servicePlanName": "large"}}));
    team.annotate(INSTANCE, "moved", "paused", None);
    team.wait_for(INSTANCE, "moved", r#""status":"True""#);
    team.wait_for("ServiceBinding", "moved", "InjectedBindResult");
    assert!(broker.calls("PATCH").iter().all(|call| call.body["plan_id"] != "db"));
    assert_eq!((broker.calls("PUT").len(), broker.calls("DELETE").len()), (4, 1));
}

#[test]
fn an_instance_whose_parameters_have_changed_since_comes_back_paused() {
    let Catalog { plane, pod: _pod } = &Catalog::start(binary(), json!({})).unwrap();
    let _manager = Manager::start(plane, binary(), &[]).unwrap();
    let team = Team::new(plane, "team");
    let broker = team.broker_with_two_plans();
    for (name, size) in [("grown", 1), ("same", 9)] {
        let spec = json!({"serviceClassName": "db", "servicePlanName": "db", "parameters": {"size": size}});
        team.create(INSTANCE, name, spec);
        team.wait_for(INSTANCE, name, "ProvisionedSuccessfully");
    }
    let folder = &plane.scratch.path("backup");
    back_up(plane, folder);
    team.lose(INSTANCE, "grown");
    team.lose(INSTANCE, "same");
    broker.script(|call| {
        let is_asked = call.method == "GET" && call.uri.path() != "/v2/catalog";
        is_asked.then(|| reply(200, &json!({"parameters": {"size": 9, "region": "eu"}})))
    });
    expect(0, restore(plane, folder, "--only-namespace team"));
    assert!(team.pause_of(INSTANCE, "grown").as_str().unwrap().ends_with(r#"parameters "size""#));
    assert_eq!((team.pause_of(INSTANCE, "same"), changes(&broker)), (Value::Null, [2, 0, 0]));

    team.annotate(INSTANCE, "grown", "paused", None);
    team.wait_for(INSTANCE, "grown", "InstanceUpdatedSuccessfully");
    assert_eq!(broker.calls("PATCH")[0].body["parameters"], json!({"size": 1}));
}

#[test]
fn a_recovered_cluster_has_the_policies_and_the_id_even_if_one_namespace_comes_first() {
    let scratch = Scratch::new().unwrap();
    let values =
        json!({"controllerManager": {"extraArgs": ["--cluster-id-configmap-name", "our-id"]}});
    let [source, target] = [(); 2].map(|()| Catalog::start(binary(), values.clone()).unwrap());
    let [old, new] = [&source.plane, &target.plane];
    let _managers = [old, new].map(|plane| Manager::start(plane, binary(), &[]).unwrap());
    let [team, late] = ["team", "late"].map(|name| Team::new(old, name));
    let _brokers = [team, late].map(|team| {
        let broker = team.broker_with_two_plans();
        team.order("a", "db");
        team.wait_for(INSTANCE, "a", "ProvisionedSuccessfully");
        broker
    });
    let labels = json!({"metadata": {"labels": {"tier": "dev", "unselected": "x"}}});
    old.api.patch("/api/v1/namespaces/team", labels).unwrap().ok().unwrap();
    team.govern(json!({"namespaceSelector": {"matchLabels": {"tier": "dev"}}, "allow": [{"plans": ["db"]}]}));
    let decoy = json!({"metadata": {"name": "our-id"}, "data": {"id": "a tenant's"}});
    old.api.post("/api/v1/namespaces/team/configmaps", decoy).unwrap().ok().unwrap();
    let folder = &scratch.path("backup");
    back_up(old, folder);

    let [copy, _] = ["team", "late"].map(|name| Team::new(new, name));
    expect(0, restore(new, folder, "--source-is-gone --only-namespace team"));
    let id = |plane: &xtask::harness::ControlPlane| {
        plane.api.get("/api/v1/namespaces/catalog/configmaps/our-id").unwrap().ok().unwrap()["data"]
            ["id"]
            .take()
    };
    assert_eq!(id(new), id(old));
    let labels =
        new.api.get("/api/v1/namespaces/team").unwrap().json()["metadata"]["labels"].take();
    assert_eq!(labels, json!({"kubernetes.io/metadata.name": "team", "tier": "dev"}));
    let order =
        object(INSTANCE, "big", json!({"serviceClassName": "db", "servicePlanName": "large"}));
    assert_eq!(new.api.post(&url(INSTANCE, copy.namespace), order).unwrap().code / 100, 4);

    // A part that goes back into its own cluster does not undo the deletion of a policy.
    let policy = format!("{POLICIES}/team");
    old.api.delete(&policy).unwrap().ok().unwrap();
    expect(0, restore(old, folder, "--only-namespace team"));
    assert_eq!(old.api.get(&policy).unwrap().code, 404);
}

#[test]
fn the_commands_find_the_release_and_believe_nothing_that_may_have_changed() {
    let Catalog { mut plane, pod: _pod } = Catalog::start(binary(), json!({})).unwrap();
    plane.start_controllers("garbagecollector").unwrap();
    let plane = &plane;
    let _manager = Manager::start(plane, binary(), &[]).unwrap();
    let run = |code, command: &str, folder: &str| {
        let folder = plane.scratch.path(folder);
        expect(code, tool(plane, &format!("{command} --storage-path {}", folder.display())))
    };
    let team = Team::new(plane, "team");
    let broker = team.broker("db");
    team.bound("a", "db");
    team.bound("was-paused", "db");
    broker.script(|call| (call.method == "PUT").then(|| reply(400, &json!({}))));
    team.order("had-failed", "db");
    team.wait_for(INSTANCE, "had-failed", "ProvisionCallFailed");
    broker.script(|_| None);
    team.patch(INSTANCE, "a", json!({"spec": {"parameters": {"size": 1}}}));
    team.wait_for(INSTANCE, "a", "InstanceUpdatedSuccessfully");
    for name in ["a", "was-paused"] {
        team.annotate(INSTANCE, name, "paused", Some("audit"));
    }
    team.patch(INSTANCE, "a", json!({"spec": {"parameters": {"size": 2}}}));
    run(0, "backup", "past");

    for name in ["a", "was-paused"] {
        team.annotate(INSTANCE, name, "paused", None);
    }
    team.patch(INSTANCE, "had-failed", json!({"spec": {"updateRequests": 1}}));
    team.wait_for(INSTANCE, "had-failed", "ProvisionedSuccessfully");
    broker.wait_for_calls("PATCH", 2).unwrap();
    for kind in ["ServiceBinding", INSTANCE] {
        team.delete(kind, "was-paused");
        team.wait_until_gone(kind, "was-paused");
        team.lose(kind, "a");
    }
    team.lose(INSTANCE, "had-failed");
    team.wait_until_gone("Secret", "a");
    team.secret("a", json!({"tls": "a stranger's"}));
    let said = run(0, "restore --only-namespace team", "past");
    assert!(said.contains("ServiceInstance/team/was-paused: left out"), "{said}");
    assert!(team.get("Secret", "a")["metadata"]["ownerReferences"].is_null());
    team.delete(INSTANCE, "had-failed");
    team.wait_until_gone(INSTANCE, "had-failed");
    assert_eq!(broker.held(), 2);
    team.patch(INSTANCE, "a", json!({"spec": {"parameters": {"size": 1}}}));
    team.annotate(INSTANCE, "a", "paused", None);
    team.wait_for(INSTANCE, "a", "InstanceUpdatedSuccessfully");
    assert_eq!(broker.calls("PATCH")[2].body["parameters"], json!({"size": 1}));

    team.delete(INSTANCE, "a");
    run(0, "backup", "now");
    run(0, "undelete", "now");
    assert!(!team.is_deleted(INSTANCE, "a"));
    let mark = |value: Value| json!({"metadata": {"annotations": {RESTORING_ANNOTATION: value}}});
    team.patch("ServiceBroker", "db", mark("undelete-0123".into()));
    assert!(run(1, "undelete", "now").contains("with the id 0123 is unfinished"));
    team.patch("ServiceBroker", "db", mark(Value::Null));

    let replicas = || plane.api.get(CONTROLLER).unwrap().json()["spec"]["replicas"].take();
    run(0, "cut-over", "move");
    assert_eq!(replicas(), 0);
    run(0, "restore", "move");
    assert_eq!(replicas(), 1);
    plane.api.delete(CONTROLLER).unwrap().ok().unwrap();
    assert!(run(1, "cut-over", "again").contains("--controller-manager-deployment"));
}
