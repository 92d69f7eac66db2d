//! Taking deletions back, with the real garbage collector at work.

use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};
use service_catalog::api::PROTECTION_LABEL;
use xtask::harness::{
    CRDS, Catalog, Manager,
    broker::{Broker, reply},
    eventually, tools,
};

use super::{
    Team, delete_instances_crd,
    recovery::{back_up, restore},
};
use crate::{
    fixture::{VALIDATING_CONFIGURATIONS, binary, expect, object, url},
    migration::{kill_at_every_stage, let_the_collector_run},
    proxy::{Proxy, is_write, path_of, refusal},
};

fn start() -> (Catalog, Manager) {
    let mut catalog = Catalog::start(binary(), json!({})).unwrap();
    catalog.plane.start_controllers("garbagecollector").unwrap();
    let manager = Manager::start(&catalog.plane, binary(), &[]).unwrap();
    (catalog, manager)
}

impl Team<'_> {
    /// A bound instance `a` that owns its binding and a Secret, as some charts have it.
    fn family(self) -> Broker {
        let broker = self.broker("db");
        self.bound("a", "db");
        self.secret("owned", json!({"k": "v"}));
        let uid = self.uid("ServiceInstance", "a");
        let owner = json!({
            "apiVersion": "servicecatalog.k8s.io/v1beta1",
            "kind": "ServiceInstance",
            "name": "a",
            "uid": uid,
        });
        for (kind, name) in [("ServiceBinding", "a"), ("Secret", "owned")] {
            self.patch(kind, name, json!({"metadata": {"ownerReferences": [owner]}}));
        }
        let of_helm = json!({"metadata": {"annotations": {"meta.helm.sh/release-name": "shop"}}});
        self.patch("ServiceInstance", "a", of_helm);
        let_the_collector_run(self.plane);
        broker
    }

    fn uid(self, kind: &str, name: &str) -> Value {
        self.get(kind, name)["metadata"]["uid"].take()
    }

    /// The family is whole and at rest, and the controller works again.
    #[track_caller]
    fn assert_is_rescued(self, broker: &Broker) {
        self.order("next", "db");
        self.wait_for("ServiceInstance", "next", "ProvisionedSuccessfully");
        let_the_collector_run(self.plane);
        for (owner, dependent) in
            [("ServiceInstance", "ServiceBinding"), ("ServiceBinding", "Secret")]
        {
            let object = self.get(owner, "a");
            assert!(object["metadata"]["deletionTimestamp"].is_null(), "{object}");
            assert_eq!(object["status"]["lastConditionState"], "Ready", "{object}");
            assert_eq!(
                self.get(dependent, "a")["metadata"]["ownerReferences"][0]["uid"],
                self.uid(owner, "a")
            );
        }
        assert!(self.uid("Secret", "owned").is_string());
        assert_eq!(["PUT", "PATCH", "DELETE"].map(|method| broker.calls(method).len()), [3, 0, 0]);
    }
}

#[test]
fn an_instance_that_waits_for_its_binding_is_rescued_even_if_the_rescue_is_killed() {
    let (Catalog { plane, .. }, _manager) = &start();
    let team = Team::new(plane, "team");
    let broker = team.family();
    let [stale, fresh] = ["stale", "fresh"].map(|name| plane.scratch.path(name));
    back_up(plane, &stale);
    team.patch("ServiceInstance", "a", json!({"metadata": {"labels": {"later": "yes"}}}));
    assert!(expect(0, restore(plane, &stale, "--undelete")).contains("Nothing that was asked for"));
    team.delete("ServiceInstance", "a");
    team.wait_for("ServiceInstance", "a", "DeprovisionBlocked");

    assert!(expect(0, restore(plane, &stale, "--only-namespace team")).contains("use undelete"));
    assert!(expect(1, restore(plane, &stale, "--undelete")).contains("take a new backup"));
    back_up(plane, &fresh);
    assert!(
        expect(0, restore(plane, &fresh, "--undelete --dry-run")).contains("would be taken back")
    );
    let rescue = || restore(plane, &fresh, "--undelete --only ServiceInstance/team/a");
    assert!(kill_at_every_stage(plane, 1, rescue, || {}) > 4);
    team.assert_is_rescued(&broker);
    assert_eq!(team.get("ServiceInstance", "a")["metadata"]["labels"]["later"], "yes");

    // Now the restore is the manager of Helm's annotation, and is no less able to let go.
    team.delete("ServiceInstance", "a");
    let again = plane.scratch.path("again");
    back_up(plane, &again);
    expect(0, restore(plane, &again, "--undelete"));
    assert!(team.get("ServiceInstance", "a")["metadata"]["deletionTimestamp"].is_null());

    // Once the broker has been asked, it is too late.
    broker.hang();
    team.delete("ServiceInstance", "next");
    broker.wait_for_calls("DELETE", 1).unwrap();
    let late = plane.scratch.path("late");
    back_up(plane, &late);
    let said = expect(1, restore(plane, &late, "--undelete --only ServiceInstance/team/next"));
    assert!(said.contains("may have reached the broker"), "{said}");
}

#[test]
fn a_catalog_whose_crds_were_deleted_is_rescued_with_its_secrets() {
    let (Catalog { plane, .. }, _manager) = &start();
    let team = Team::new(plane, "team");
    let broker = team.family();
    team.patch("ServiceInstance", "a", json!({"metadata": {"labels": {PROTECTION_LABEL: "true"}}}));
    let secret = team.uid("Secret", "a");
    let folder = &plane.scratch.path("backup");
    back_up(plane, folder);
    for plural in [
        "serviceinstances",
        "servicebindings",
        "servicebrokers",
        "serviceplans",
        "clusterserviceplans",
    ] {
        plane.api.delete(&format!("{CRDS}/{plural}.servicecatalog.k8s.io")).unwrap().ok().unwrap();
    }
    team.wait_for("ServiceInstance", "a", "DeletionPrevented");
    team.wait_for("ServiceBinding", "a", "CatalogBeingRemoved");
    team.wait_for("ServiceBroker", "db", "CatalogBeingRemoved");

    eventually("the CRD that has gone is back", || {
        plane.install(&tools::HELM, json!({}))?;
        let crd =
            plane.api.get(&format!("{CRDS}/clusterserviceplans.servicecatalog.k8s.io"))?.ok()?;
        anyhow::ensure!(crd["metadata"]["deletionTimestamp"].is_null());
        Ok(())
    })
    .unwrap();
    let said = expect(1, restore(plane, folder, "--undelete --only ServiceInstance/team/a"));
    assert!(said.contains("must be rescued too"), "{said}");
    let rescue = || restore(plane, folder, "--undelete");
    let without_the_flag = || {
        if plane.kubectl(&["-n", "catalog", "get", "configmaps"], "").unwrap().contains("undelete")
        {
            expect(1, restore(plane, folder, "--only-namespace team --trust-backup"));
        }
    };
    assert!(kill_at_every_stage(plane, 2, rescue, without_the_flag) > 4);
    team.assert_is_rescued(&broker);
    assert_eq!(team.uid("Secret", "a"), secret);
    assert_eq!(team.get("ServiceInstance", "a")["metadata"]["labels"][PROTECTION_LABEL], "true");
    // Helm still owns the CRDs, and may change them.
    plane.install(&tools::HELM, json!({"v2alpha1": {"enabled": true, "served": false}})).unwrap();
}

#[test]
fn an_undelete_that_stopped_between_two_crds_goes_on() {
    let (Catalog { plane, .. }, _manager) = &start();
    let team = Team::new(plane, "team");
    let broker = team.family();
    let folder = &plane.scratch.path("backup");
    back_up(plane, folder);
    let crd = |plural| format!("{CRDS}/{plural}.servicecatalog.k8s.io");
    for plural in ["serviceinstances", "servicebindings"] {
        plane.api.delete(&crd(plural)).unwrap().ok().unwrap();
    }
    team.wait_for("ServiceInstance", "a", "CatalogBeingRemoved");
    team.wait_for("ServiceBinding", "a", "CatalogBeingRemoved");
    let proxy = Proxy::start(plane, move |method, url, pass| {
        let is_refused = is_write(method, url) && path_of(url) == crd("servicebindings");
        if is_refused { refusal(403, "{}") } else { pass() }
    });
    expect(1, proxy.route(restore(plane, folder, "--undelete --timeout 10s")));
    let codes = ["serviceinstances", "servicebindings"]
        .map(|plural| plane.api.get(&crd(plural)).unwrap().code);
    assert_eq!(codes, [200, 404]);

    let said = expect(1, restore(plane, folder, "--only-namespace team"));
    assert!(said.contains("run undelete again"), "{said}");
    expect(0, restore(plane, folder, "--undelete"));
    team.assert_is_rescued(&broker);
}

#[test]
fn operations_that_are_under_way_outlast_their_crd() {
    let (Catalog { plane, .. }, _manager) = &start();
    let team = Team::new(plane, "team");
    let broker = team.broker("db");
    team.order("going", "db");
    team.wait_for("ServiceInstance", "going", "ProvisionedSuccessfully");
    broker.script(|call| match call.method.as_str() {
        "DELETE" => Some(reply(500, &json!({}))),
        "PUT" => Some(reply(202, &json!({}))),
        _ => Some(reply(200, &json!({"state": "in progress"}))),
    });
    team.delete("ServiceInstance", "going");
    team.order("coming", "db");
    team.wait_for("ServiceInstance", "going", "DeprovisionCallFailed");
    team.wait_for("ServiceInstance", "coming", "\"Provisioning\"");
    let going = team.get("ServiceInstance", "going")["spec"]["externalID"].take();
    delete_instances_crd(plane);
    team.wait_for("ServiceInstance", "going", "CatalogBeingRemoved");
    let folder = &plane.scratch.path("backup");
    back_up(plane, folder);
    expect(0, restore(plane, folder, "--undelete"));

    broker
        .script(|call| (call.method == "GET").then(|| reply(200, &json!({"state": "succeeded"}))));
    team.wait_for("ServiceInstance", "coming", "ProvisionedSuccessfully");
    team.wait_until_gone("ServiceInstance", "going");
    assert!(
        broker
            .calls("DELETE")
            .iter()
            .all(|call| call.uri.path().ends_with(going.as_str().unwrap()))
    );
    assert_eq!((broker.calls("PUT").len(), broker.held()), (2, 0));
}

#[test]
fn a_plain_restore_resumes_neither_a_crds_deletion_nor_an_old_clean_up() {
    let (Catalog { plane, pod: _pod }, manager) = start();
    let plane = &plane;
    let team = Team::new(plane, "team");
    let broker = team.broker("db");
    for name in ["a", "b"] {
        team.order(name, "db");
        team.wait_for("ServiceInstance", name, "ProvisionedSuccessfully");
    }
    drop(manager);
    let failed = json!({"status": {
        "orphanMitigationInProgress": true, "provisionStatus": "NotProvisioned", "externalProperties": null,
        "reconciledGeneration": null,
        "conditions": [{"type": "Ready", "status": "False", "reason": "ProvisionCallFailed"}],
    }});
    let folder = plane.scratch.path("backup");
    plane.api.delete(VALIDATING_CONFIGURATIONS).unwrap().ok().unwrap();
    eventually("the status is stored", || {
        plane.api.patch(&team.path("ServiceInstance", "b/status"), &failed)?.ok()
    })
    .unwrap();
    let clean_up = plane.scratch.path("clean-up");
    back_up(plane, &clean_up);
    delete_instances_crd(plane);
    eventually("both are deleted", || {
        anyhow::ensure!(["a", "b"].iter().all(|name| team.is_deleted("ServiceInstance", name)));
        Ok(())
    })
    .unwrap();
    back_up(plane, &folder);
    for name in ["a", "b"] {
        team.patch("ServiceInstance", name, json!({"metadata": {"finalizers": null}}));
    }
    eventually("the CRD is back", || {
        plane.install(&tools::HELM, json!({}))?;
        anyhow::ensure!(
            !plane
                .api
                .get(&format!("{CRDS}/serviceinstances.servicecatalog.k8s.io"))?
                .ok()?
                .to_string()
                .contains("Terminating")
        );
        Ok(())
    })
    .unwrap();

    let said = expect(0, restore(plane, &folder, "--source-is-gone --skip ServiceInstance/team/b"));
    assert!(said.contains("team/a: it comes back paused"), "{said}");
    expect(0, restore(plane, &clean_up, "--only ServiceInstance/team/b"));
    let _manager = Manager::start(plane, binary(), &["--leader-elect=false"]).unwrap();
    for name in ["b", "a"] {
        team.annotate("ServiceInstance", name, "paused", None);
        team.wait_for("ServiceInstance", name, "ProvisionedSuccessfully");
    }
    assert_eq!((broker.calls("DELETE").len(), broker.held()), (0, 2));
}

#[test]
fn an_undelete_that_is_overtaken_holds_up_nobody_else() {
    let (Catalog { plane, .. }, _manager) = &start();
    let [team, other] = ["team", "other"].map(|name| Team::new(plane, name));
    let broker = team.family();
    let _others = other.broker("db");
    let spec = json!({"serviceClassName": "db", "servicePlanName": "db"});
    // A GitOps tool, which creates the instance just before the undelete does.
    let overtaking = |name: &'static str, is_provisioned: bool| {
        let (api, spec, is_first) = (plane.api.clone(), spec.clone(), AtomicBool::new(true));
        let instances = url("ServiceInstance", "team");
        Proxy::start(plane, move |method, url, pass| {
            if is_write(method, url)
                && path_of(url) == instances
                && is_first.swap(false, Ordering::SeqCst)
            {
                api.post(&instances, object("ServiceInstance", name, spec.clone()))
                    .unwrap()
                    .ok()
                    .unwrap();
                eventually("the new instance is provisioned", || {
                    let status = api.get(&format!("{instances}/{name}"))?.json()["status"].take();
                    anyhow::ensure!(!is_provisioned || status["provisionStatus"] == "Provisioned");
                    Ok(())
                })
                .unwrap();
            }
            pass()
        })
    };
    let id = |name| team.get("ServiceInstance", name)["spec"]["externalID"].take();

    // Its binding keeps the new instance from being provisioned, so that is replaced.
    let before = id("a");
    team.delete("ServiceInstance", "a");
    let folder = &plane.scratch.path("bound");
    back_up(plane, folder);
    let proxy = overtaking("a", false);
    expect(0, proxy.route(restore(plane, folder, "--undelete")));
    team.assert_is_rescued(&broker);
    assert_eq!(id("a"), before);

    let before = id("next");
    team.annotate("ServiceInstance", "next", "on-delete", Some("hold"));
    team.delete("ServiceInstance", "next");
    let folder = &plane.scratch.path("alone");
    back_up(plane, folder);
    let proxy = overtaking("next", true);
    let said = expect(1, proxy.route(restore(plane, folder, "--undelete")));
    assert!(said.contains("created anew") && said.contains(before.as_str().unwrap()), "{said}");
    other.bound("b", "db");
    team.bound("c", "db");

    team.delete("ServiceInstance", "next");
    team.wait_until_gone("ServiceInstance", "next");
    expect(0, restore(plane, folder, "--undelete"));
    assert_eq!(id("next"), before);
    assert_eq!((broker.calls("DELETE").len(), broker.held()), (1, 5));
}
