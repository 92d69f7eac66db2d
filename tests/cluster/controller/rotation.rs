//! Rotating credentials, shaping their Secret, and following the Secrets of parameters.

use anyhow::ensure;
use serde_json::{Value, json};
use service_catalog::api::binding_id::next;
use xtask::harness::{Catalog, Manager, broker::reply, eventually};

use super::{
    Team,
    recovery::{back_up, restore},
};
use crate::fixture::{binary, expect, tool};

const BINDING: &str = "ServiceBinding";

impl Team<'_> {
    /// Waits until the value at a JSON pointer is this.
    #[track_caller]
    fn wait_for_value(self, kind: &str, name: &str, pointer: &str, wanted: Value) {
        eventually(pointer, || {
            let object = self.get(kind, name);
            ensure!(*object.pointer(pointer).unwrap_or(&Value::Null) == wanted, "{object}");
            Ok(())
        })
        .unwrap();
    }

    /// Waits until the binding `app` has this ID, and no other.
    #[track_caller]
    fn wait_for_id(self, id: &str) {
        self.wait_for_value(BINDING, "app", "/spec/externalID", id.into());
        self.wait_for_value(BINDING, "app", "/status/retiring", Value::Null);
    }
}

#[test]
fn a_binding_rotates_and_comes_back_from_a_backup_of_before_that() {
    let Catalog { plane, pod: _pod } = &Catalog::start(binary(), json!({})).unwrap();
    let manager = Manager::start(plane, binary(), &["--resync-interval=1s"]).unwrap();
    let team = Team::new(plane, "team");
    let broker = team.broker_with_two_plans();
    team.order("db", "db");
    let manifest = json!({
        "apiVersion": "servicecatalog.k8s.io/v1beta1", "kind": BINDING, "metadata": {"name": "app"},
        "spec": {
            "instanceRef": {"name": "db"}, "externalID": "first", "rotation": {"overlap": "0s"},
            "secretTemplate": {"type": "kubernetes.io/basic-auth", "labels": {"app": "shop"}},
        },
    });
    team.kubectl("apply --server-side -f -", &manifest.to_string()).unwrap();
    team.wait_for(BINDING, "app", "InjectedBindResult");
    let before = team.get("Secret", "app");
    assert_eq!(
        [&before["type"], &before["metadata"]["labels"]["app"]],
        ["kubernetes.io/basic-auth", "shop"]
    );
    let folder = &plane.scratch.path("backup");
    back_up(plane, folder);

    broker.script(|call| (call.method == "PUT").then(|| reply(400, &json!({}))));
    team.patch(BINDING, "app", json!({"spec": {"rotateRequests": 1}}));
    team.wait_for_value(BINDING, "app", "/status/conditions/0/reason", "RotationFailed".into());
    let said = expect(1, tool(plane, "status --only objects"));
    assert!(said.contains("RotationFailed: the bind failed"), "{said}");
    assert!(team.kubectl("get servicebinding app -o wide", "").unwrap().contains("RotationFailed"));
    let failing =
        || manager.port.metric("service_catalog_objects_of_concern", &["RotationFailing"]);
    eventually("it is counted", || {
        ensure!(failing()? == 1.0);
        Ok(())
    })
    .unwrap();
    broker.script(|_| None);
    let second = next("first");
    team.wait_for_id(&second);
    let after = team.get("Secret", "app");
    assert!(
        after["metadata"]["uid"] == before["metadata"]["uid"] && after["data"] != before["data"]
    );
    assert_eq!(broker.held(), 2);
    team.kubectl("apply --server-side -f -", &manifest.to_string()).unwrap();
    assert_eq!(team.get(BINDING, "app")["spec"]["externalID"], second);

    // The live binding is the one in the backup, whatever its ID is by now.
    expect(0, restore(plane, folder, "--only-namespace team --source-is-gone"));
    team.lose(BINDING, "app");
    team.delete("Secret", "app");
    let said = expect(0, restore(plane, folder, "--only-namespace team --source-is-gone"));
    assert!(said.contains("have been rotated since"), "{said}");
    team.annotate(BINDING, "app", "paused", None);
    team.wait_for_value("Secret", "app", "/data", after["data"].clone());

    // Two IDs are at the broker, and the backup knows neither.
    team.patch(
        BINDING,
        "app",
        json!({"spec": {"rotateRequests": 2, "rotation": {"overlap": "1h"}}}),
    );
    team.wait_for_value(BINDING, "app", "/spec/externalID", next(&second).into());
    team.lose(BINDING, "app");
    team.delete("Secret", "app");
    expect(0, restore(plane, folder, "--only-namespace team --source-is-gone"));
    team.annotate(BINDING, "app", "paused", None);
    team.wait_for_value(BINDING, "app", "/status/retiring/0/externalID", second.into());
    team.delete(BINDING, "app");
    team.wait_until_gone(BINDING, "app");
    assert_eq!(broker.held(), 1);

    team.secret("root", json!({"json": r#"{"password": "one"}"#}));
    let sources = json!([{"secretKeyRef": {"name": "root", "key": "json"}}]);
    let manifest = json!({
        "apiVersion": "servicecatalog.k8s.io/v1beta1", "kind": "ServiceInstance", "metadata": {"name": "db"},
        "spec": {"parametersFrom": sources, "followSecrets": true, "updateRequests": 1},
    });
    team.kubectl("apply --server-side --force-conflicts -f -", &manifest.to_string()).unwrap();
    team.wait_for("ServiceInstance", "db", "InstanceUpdatedSuccessfully");
    team.secret("root", json!({"json": r#"{"password": "two"}"#}));
    broker.wait_for_calls("PATCH", 2).unwrap();
    team.kubectl("apply --server-side -f -", &manifest.to_string()).unwrap();
    let [first, followed] = &broker.calls("PATCH")[..] else { panic!("one update is enough") };
    assert_eq!(followed.body["parameters"]["password"], "two");
    let identity = "x-broker-api-originating-identity";
    assert_eq!(followed.headers[identity], first.headers[identity]);
}
