//! A model of the API server: objects with versions and finalizers, behind the webhook's rules.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use service_catalog::{
    admission::routes::Phase,
    api::{Concept, Key, Kind, Scope, StoredObject},
    reconcile::cache::{Secret, SecretName},
};
use time::{OffsetDateTime, format_description::well_known::Rfc3339};

use crate::world::{World, kind_of};

pub struct Cluster {
    pub rules: World,
    pub objects: BTreeMap<Key, Value>,
    pub secrets: BTreeMap<SecretName, Secret>,
    pub now: OffsetDateTime,
    pub is_being_removed: bool,
    /// When the newest CRD was created.
    pub crds_created: OffsetDateTime,
    /// The UIDs of the objects that were deleted only because their CRD was.
    pub deleted_with_crd: BTreeSet<String>,
    /// The changes that the controller's watches have yet to deliver.
    pub changes: Vec<(Key, Change)>,
    pub writes: usize,
}

/// What a watch, or a list, says of an object.
pub enum Change {
    Created(Value),
    Stored(Value),
    Gone,
}

/// What etcd holds at one moment.
#[derive(Clone)]
pub struct Snapshot {
    pub objects: BTreeMap<Key, Value>,
    secrets: BTreeMap<SecretName, Secret>,
    crds_created: OffsetDateTime,
    deleted_with_crd: BTreeSet<String>,
}

pub fn key_of(object: &Value) -> Key {
    Key::new(kind_of(object), "team", object["metadata"]["name"].as_str().unwrap())
}

pub fn stored(object: &Value) -> StoredObject {
    serde_json::from_str(&object.to_string()).unwrap()
}

pub fn to_value(object: &impl serde::Serialize) -> Value {
    serde_json::from_str(&serde_json::to_string(object).unwrap()).unwrap()
}

pub fn is_deleting(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}

pub fn start_of_time() -> OffsetDateTime {
    OffsetDateTime::from_unix_timestamp(1_800_000_000).unwrap()
}

impl Cluster {
    pub fn new(scope: Scope) -> Self {
        Self {
            rules: World { grants: vec!["*"], ..World::new(scope) },
            objects: BTreeMap::new(),
            secrets: BTreeMap::new(),
            now: start_of_time(),
            is_being_removed: false,
            crds_created: start_of_time() - time::Duration::DAY,
            deleted_with_crd: BTreeSet::new(),
            changes: Vec::new(),
            writes: 0,
        }
    }

    /// Stores an object that no rule has seen. One whose deletion has nothing left to wait for goes.
    pub fn put(&mut self, mut object: Value) -> Value {
        let key = key_of(&object);
        self.writes += 1;
        // The rules look classes and plans up. Other objects are hidden from them, as in a race.
        if matches!(key.kind.concept, Concept::Class | Concept::Plan) {
            self.rules.add(object.clone());
        }
        object["metadata"]["resourceVersion"] = self.writes.to_string().into();
        let has_finalizers =
            object["metadata"]["finalizers"].as_array().is_some_and(|all| !all.is_empty());
        if is_deleting(&object) && !has_finalizers {
            self.objects.remove(&key);
            self.secrets.retain(|_, secret| {
                secret.controller.as_ref().map(|owner| &*owner.uid)
                    != object["metadata"]["uid"].as_str()
            });
            self.changes.push((key, Change::Gone));
        } else {
            let is_new = self.objects.insert(key.clone(), object.clone()).is_none();
            let change = if is_new { Change::Created } else { Change::Stored };
            self.changes.push((key, change(object.clone())));
        }
        object
    }

    /// Creates or updates an object. An error is the denial.
    pub fn write(&mut self, object: Value) -> Result<Value, String> {
        let old = self.objects.get(&key_of(&object));
        let annotations = object["metadata"]["annotations"].as_object().into_iter().flatten();
        let sent: Value = annotations.map(|(key, _)| (format!("f:{key}"), json!({}))).collect();
        self.rules.random[..4].copy_from_slice(&(self.writes as u32).to_be_bytes());
        let mut written = self.rules.write(object, old);
        if written.response["allowed"] != true {
            return Err(written.message().into());
        }
        // The API server records what the request had, and not what a webhook has added.
        let created = json!({
            "uid": format!("uid-{}", self.writes),
            "creationTimestamp": self.timestamp(),
            "managedFields": [{"fieldsV1": {"f:metadata": {"f:annotations": sent}}}],
        });
        for (name, value) in created.as_object().unwrap() {
            written.object["metadata"][name] =
                old.map_or(value, |old| &old["metadata"][name]).clone();
        }
        if old.is_none() && kind_of(&written.object).has_finalizer() {
            written.object["status"] = json!({"observedGeneration": 0});
        }
        Ok(self.put(written.object))
    }

    pub fn write_status(&mut self, key: &Key, status: Value) -> Value {
        let old = &self.objects[key];
        let mut new = old.clone();
        new["status"] = status;
        if key.kind.has_finalizer() {
            new = self.rules.review(Phase::Status, &new, Some(old)).admitted();
        }
        self.put(new)
    }

    pub fn delete(&mut self, key: &Key) {
        if let Some(mut object) =
            self.objects.get(key).filter(|object| !is_deleting(object)).cloned()
        {
            object["metadata"]["deletionTimestamp"] = self.timestamp().into();
            object["metadata"]["generation"] =
                (object["metadata"]["generation"].as_i64().unwrap() + 1).into();
            self.put(object);
        }
    }

    fn timestamp(&self) -> String {
        self.now.truncate_to_second().format(&Rfc3339).unwrap()
    }

    /// Deletes the CRDs of instances and bindings, which deletes each of those.
    pub fn delete_crds(&mut self) {
        self.is_being_removed = true;
        for (key, object) in self.objects.clone() {
            if [Kind::INSTANCE, Kind::BINDING].contains(&key.kind) && !is_deleting(&object) {
                self.deleted_with_crd.insert(object["metadata"]["uid"].as_str().unwrap().into());
                self.delete(&key);
            }
        }
    }

    /// Strips the finalizers of those CRDs and installs them again. Their objects are back as they were.
    pub fn reinstall_crds(&mut self) {
        self.is_being_removed = false;
        self.crds_created = self.now;
    }

    pub fn snapshot(&self) -> Snapshot {
        Snapshot {
            objects: self.objects.clone(),
            secrets: self.secrets.clone(),
            crds_created: self.crds_created,
            deleted_with_crd: self.deleted_with_crd.clone(),
        }
    }

    pub fn roll_back(&mut self, to: Snapshot) {
        Snapshot {
            objects: self.objects,
            secrets: self.secrets,
            crds_created: self.crds_created,
            deleted_with_crd: self.deleted_with_crd,
        } = to;
    }

    /// The key of `broker`, `class`, `plan`, `instance` or `binding`, with a name after a slash if it
    /// is not the usual one.
    pub fn key(&self, what: &str) -> Key {
        let (what, name) =
            what.split_once('/').map_or((what, None), |(what, name)| (what, Some(name)));
        let of_scope = |concept| Kind { concept, scope: self.rules.scope };
        let (kind, usual) = match what {
            "broker" => (of_scope(Concept::Broker), "depot"),
            "class" => (of_scope(Concept::Class), "pg"),
            "plan" => (of_scope(Concept::Plan), "small"),
            "instance" => (Kind::INSTANCE, "db"),
            _ => (Kind::BINDING, "login"),
        };
        Key::new(kind, "team", name.unwrap_or(usual))
    }
}
