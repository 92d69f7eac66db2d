//! The commands of `docs/walkthrough.md`, as a tenant with the built-in `edit` role.

use std::{env, fs};

use anyhow::ensure;
use serde_json::json;
use xtask::harness::{Catalog, Manager, eventually, output, tools};

use super::Team;
use crate::fixture::binary;

#[test]
fn a_tenant_can_follow_it() {
    let values = json!({"userRoles": {"catalogReaders": ["system:authenticated"]}});
    let Catalog { mut plane, pod } = Catalog::start(binary(), values).unwrap();
    plane.start_controllers("clusterrole-aggregation").unwrap();
    let plane = &plane;
    let _manager = Manager::start(plane, binary(), &[]).unwrap();
    let team = Team::new(plane, "shop");
    let broker = team.example_broker("ClusterServiceBroker");
    pod.wait_for_cache("ClusterServicePlan", 3).unwrap();
    let kubeconfig = team.tenant("edit");
    let programs =
        [tools::KUBERNETES.program("kubectl").unwrap(), binary().into(), "/bin/sh".into()];
    let path = env::join_paths(programs.iter().map(|program| program.parent().unwrap())).unwrap();
    let run = |script: &str| {
        output(
            plane
                .isolated("/bin/sh")
                .args(["-ec", script])
                .env("PATH", &path)
                .env("KUBECONFIG", &kubeconfig),
            "",
        )
    };
    eventually("the role has its rules", || {
        ensure!(
            run(
                "kubectl auth can-i create deployments && kubectl auth can-i create servicebindings"
            )
            .is_ok()
        );
        Ok(())
    })
    .unwrap();

    let page = fs::read_to_string(xtask::repo("docs/walkthrough.md")).unwrap();
    let blocks = page.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let said: String = blocks.map(|block| run(&block.replace("15m", "1m")).unwrap()).collect();
    for words in [
        "postgres",
        "password:",
        "deployment.apps/shop env updated",
        "none is stuck in namespace shop",
    ] {
        assert!(said.contains(words), "{words}: {said}");
    }
    assert_eq!(["PUT", "PATCH", "DELETE"].map(|method| broker.calls(method).len()), [2, 1, 2]);
    assert_eq!(broker.held(), 0);
}
