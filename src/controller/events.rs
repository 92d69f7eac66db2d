//! Kubernetes events, which are also our log of what happens to each object.
//!
//! kube-runtime's recorder writes `events.k8s.io`, which the Go controller's RBAC does not allow.

use std::{collections::HashMap, time::Duration};

use k8s_openapi::api::core::v1 as core;
use serde::de::IgnoredAny;
use serde_json::json;
use time::format_description::well_known::Rfc3339;
use tokio::{sync::mpsc, time::timeout};
use tracing::{debug, info, warn};

use crate::{
    api::{API_VERSION, Key, Reason},
    k8s::{Client, Collection},
    reconcile::Event,
    syntax::digest,
};

const SOURCE: &str = "service-catalog-controller-manager";
/// Each object's events go through one of these writers, and so stay in order.
const WRITERS: usize = 4;
/// The events that one writer may have waiting. Further ones are only logged.
const BACKLOG: usize = 1024;
/// The events that one writer remembers, so that a repeat raises their count.
const REMEMBERED: usize = 1024;
const FLUSHING: Duration = Duration::from_secs(2);

pub struct Recorder([mpsc::Sender<Pending>; WRITERS]);

struct Pending {
    key: Key,
    uid: String,
    event: Event,
}

impl Recorder {
    pub fn start(client: &Client) -> Self {
        Self([(); WRITERS].map(|()| {
            let (sender, receiver) = mpsc::channel(BACKLOG);
            tokio::spawn(write_all(client.clone(), receiver));
            sender
        }))
    }

    pub fn record(&self, key: &Key, uid: String, event: Event) {
        let reason = event.reason.name();
        match event.reason {
            // The worker logs these itself.
            Reason::ErrorReconciling => {}
            _ if event.reason.is_warning() => warn!(object = %key, reason, detail = event.message),
            _ => info!(object = %key, reason, detail = event.message),
        }
        let writer = &self.0[digest(&uid) as usize % WRITERS];
        drop(writer.try_send(Pending { key: key.clone(), uid, event }));
    }

    /// Gives the events that are waiting a moment to be written.
    pub async fn flush(&self) {
        let emptied = async {
            for writer in &self.0 {
                drop(writer.reserve_many(BACKLOG).await);
            }
        };
        drop(timeout(FLUSHING, emptied).await);
    }
}

async fn write_all(client: Client, mut pending: mpsc::Receiver<Pending>) {
    // The name and the count of each event, by its object's UID and its reason.
    let mut written = HashMap::<(String, Reason), (String, u32)>::new();
    while let Some(Pending { key, uid, event }) = pending.recv().await {
        let events = Collection::namespaced::<core::Event>(if key.namespace.is_empty() {
            "default"
        } else {
            &key.namespace
        });
        let now = client.server_time().truncate_to_second().format(&Rfc3339).unwrap_or_default();
        let id = (uid, event.reason);
        if let Some((name, count)) = written.get_mut(&id) {
            *count = count.saturating_add(1);
            let patch = json!({"count": count, "lastTimestamp": now, "message": event.message});
            // It may have expired, and is then written anew.
            if client.call::<IgnoredAny>(&events.merge_patch(name, &patch)).await.is_ok() {
                continue;
            }
        }
        let prefix = key.name[..key.name.floor_char_boundary(200)].trim_end_matches(['.', '-']);
        let name = format!("{prefix}.{:016x}", rand::random::<u64>());
        let object = json!({
            "metadata": {"name": name},
            "involvedObject": {
                "apiVersion": API_VERSION, "kind": key.kind.name(),
                "namespace": *key.namespace, "name": *key.name, "uid": id.0,
            },
            "type": if event.reason.is_warning() { "Warning" } else { "Normal" },
            "reason": event.reason.name(),
            "message": event.message,
            "source": {"component": SOURCE},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        });
        if let Err(error) = client.call::<IgnoredAny>(&events.create(&object)).await {
            debug!(object = %key, %error, "cannot write an event");
        }
        if written.len() >= REMEMBERED {
            // Only those that have been repeated are likely to be again.
            written.retain(|_, (_, count)| *count > 1 && rand::random());
        }
        written.insert(id, (name, 1));
    }
}
