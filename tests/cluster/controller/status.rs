//! `service-catalog status`, and the metrics that say the same.

use anyhow::ensure;
use serde_json::{Value, json};
use xtask::harness::{
    Catalog, ControlPlane, Manager, WEBHOOK, broker::reply, eventually, output, tools,
};

use super::Team;
use crate::fixture::{
    MUTATING_CONFIGURATIONS, VALIDATING_CONFIGURATIONS, binary, documents, expect, tool,
};

#[track_caller]
fn wait_for_problem(plane: &ControlPlane, words: &str) {
    eventually(words, || {
        let done = tool(plane, "status").output()?;
        let said = String::from_utf8(done.stdout)?;
        ensure!(done.status.code() == Some(1) && said.contains(words), "{said}");
        Ok(())
    })
    .unwrap();
}

#[test]
fn what_is_stuck_is_shown_with_its_next_step_and_counted() {
    let Catalog { plane, pod: _pod } = &Catalog::start(binary(), json!({})).unwrap();
    let manager = Manager::start(plane, binary(), &[]).unwrap();
    let team = Team::new(plane, "team");
    let broker = team.broker("db");
    team.bound("deleted", "db");
    assert!(expect(0, tool(plane, "status")).contains("ServiceBroker/team/db  Ready"));

    team.delete("ServiceInstance", "deleted");
    team.order("misspelled", "bd");
    broker.script(|_| {
        Some(reply(400, &json!({"description": "no \u{1b}[2J\u{9b}\u{202e} ##[error]room"})))
    });
    team.order("refused", "db");
    team.wait_for("ServiceInstance", "refused", "room");
    broker.hang();
    team.order("hung", "db");
    team.wait_for("ServiceInstance", "hung", "ProvisionRequestInFlight");
    team.wait_for("ServiceInstance", "deleted", "DeprovisionBlocked");

    let text = expect(1, tool(plane, "status"));
    assert!(
        text.contains("team/refused  Failed for")
            && text.contains("kubectl catalog retry")
            && !text.contains("hung"),
        "{text}"
    );
    assert!(!text.contains('\u{202e}'));
    let json = expect(1, tool(plane, "status --stuck-after 0s -o json"));
    assert!(
        ![&text, &json]
            .iter()
            .any(|said| said.contains(['\u{1b}', '\u{9b}']) || said.contains("##["))
    );
    let status: Value = serde_json::from_str(&json).unwrap();
    let stuck = status["stuck"].as_array().unwrap();
    for (name, state, next) in [
        ("deleted", "Deleting", "undelete"),
        ("misspelled", "Waiting", "correct the name"),
        ("refused", "Failed", "correct its spec"),
        ("hung", "InProgress", "the broker answers"),
    ] {
        let row = stuck.iter().find(|row| row["name"] == name).unwrap();
        assert!(row["state"] == state && row["next"].as_str().unwrap().contains(next), "{row}");
        assert_eq!(status["counts"]["ServiceInstance"][state], 1);
        let labels = [r#"kind="ServiceInstance""#, state];
        eventually("the metrics agree", || {
            ensure!(manager.port.metric("service_catalog_objects", &labels)? == 1.0);
            ensure!((1.0..600.0).contains(
                &manager.port.metric("service_catalog_oldest_object_age_seconds", &labels)?
            ));
            Ok(())
        })
        .unwrap();
    }
    assert_eq!(stuck.len(), 4);
    for name in ["controller_queue_depth", "broker_ready", "broker_request_duration_seconds_count"]
    {
        assert!(
            manager.port.metric(&format!("service_catalog_{name}"), &[]).unwrap() >= 1.0,
            "{name}"
        );
    }
    expect(0, tool(plane, "status -n default --stuck-after 0s"));
    assert!(expect(1, tool(plane, "status -n typo")).contains("error: there is no namespace"));
    assert!(expect(2, tool(plane, "audit -n typo")).contains("error: there is no namespace"));

    let as_tenant = |code, team: Team, role, command: &str| {
        let mut command = tool(plane, command);
        command.env("KUBECONFIG", team.tenant(role));
        expect(code, command)
    };
    let said = as_tenant(1, team, "servicecatalog.k8s.io:view", "status");
    assert!(said.contains("Controller  unknown") && said.contains("team/refused"), "{said}");
    for (code, command) in [(1, "status"), (2, "audit")] {
        let said = as_tenant(code, Team::new(plane, command), "system:discovery", command);
        assert!(said.lines().count() == 1 && said.contains("you may not"), "{said}");
        let closed =
            format!("{command} --master https://127.0.0.1:{}", xtask::harness::free_port());
        let said = expect(code, tool(plane, &closed));
        assert!(said.lines().count() == 1 && said.contains("cannot reach"), "{said}");
    }
}

#[test]
fn a_broken_installation_is_named_and_fails_helm_test() {
    let values = json!({"backup": {"enabled": true, "volume": {"emptyDir": {"medium": "Memory"}}}});
    let Catalog { plane, pod } = Catalog::start(binary(), values).unwrap();
    let plane = &plane;
    // What `helm test` creates, with its pod played by a process.
    let hooks =
        output(plane.helm(&tools::HELM).unwrap().args(["get", "hooks", "catalog"]), "").unwrap();
    plane.kubectl(&["create", "--dry-run=server", "-f", "-"], &hooks).unwrap();
    let test = documents(&hooks).into_iter().find(|hook| hook["kind"] == "Pod").unwrap();
    let helm_test = |more: &str| {
        let arguments: Vec<String> =
            serde_json::from_value(test["spec"]["containers"][0]["args"].clone()).unwrap();
        let mut command = tool(plane, &(arguments.join(" ") + more));
        command.env(
            "KUBECONFIG",
            plane.kubeconfig_of(test["spec"]["serviceAccountName"].as_str().unwrap()).unwrap(),
        );
        command
    };
    assert!(expect(1, helm_test(" --wait=0s")).contains("none holds the Lease"));

    let status = json!({"lastScheduleTime": "2026-01-02T00:00:00Z", "lastSuccessfulTime": "2026-01-01T00:00:00Z"});
    let job = "/apis/batch/v1/namespaces/catalog/cronjobs/catalog-catalog-backups/status";
    plane.api.patch(job, json!({"status": status})).unwrap().ok().unwrap();
    let manager = Manager::start(plane, binary(), &[]).unwrap();
    assert_eq!(expect(0, helm_test("")).matches(" ok ").count(), 3);
    wait_for_problem(plane, "the last run failed");
    let metric = "service_catalog_last_backup_timestamp_seconds";
    assert_eq!(manager.port.metric(metric, &[]).unwrap(), 1_767_225_600.0);

    // It is killed, and so cannot release its Lease.
    drop(manager);
    wait_for_problem(plane, "none holds the Lease");
    drop(pod);
    wait_for_problem(plane, "failed calling webhook");
    let pod = xtask::harness::Pod::start(plane, binary(), plane.webhook_port, &[]).unwrap();
    pod.wait_until_ready().unwrap();
    plane.api.delete(&format!("{MUTATING_CONFIGURATIONS}/{WEBHOOK}")).unwrap();
    wait_for_problem(plane, "the mutating webhook is not registered");
    plane.api.delete(VALIDATING_CONFIGURATIONS).unwrap();
    wait_for_problem(plane, "the validating webhook is not registered");
    plane.kubectl(&["delete", "crd", "serviceplans.servicecatalog.k8s.io"], "").unwrap();
    wait_for_problem(plane, "not Established: serviceplans");
}
